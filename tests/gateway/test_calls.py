"""Model calls from end to end, against a scripted Chat Completions server."""

import json
import time

import pytest

from proctor.core.conversation import Usage
from proctor.core.variant import Model
from proctor.gateway import prices
from proctor.gateway.transport import proxy_for

from support import needs
from support.agents import SOLVE, client, command
from support.cli import statuses
from support.model import FIX, KEY, Fail, Say, in_turn
from support.suites import write_files, write_suite


@pytest.mark.parametrize("stream", [False, True])
def test_a_keyless_provider_gets_the_models_settings_and_price(proctor, model, suite, tmp_path, stream):
    experiment = f"""
        suite = "suite"
        model = "local/m"
        [providers.local]
        base_url = "{model.url}"
        [models."local/m"]
        stream = {json.dumps(stream)}
        temperature = 0
        max_output_tokens = 99
        extra = {{ top_k = 5 }}
        price = {{ input = 2, cache_read = 0.5, output = 10 }}
    """
    write_files(tmp_path, {"local.toml": experiment})
    (trial,) = proctor.run("local.toml")["trials"]
    sent, tokens = model.requests[0], model.tokens
    assert (sent["model"], sent["temperature"], sent["max_tokens"], sent["top_k"]) == ("m", 0, 99, 5)
    assert sent.get("stream", False) == stream
    assert "Authorization" not in model.headers[0]
    assert (trial["status"], trial["usage"]) == ("passed", tokens)
    dollars = (2 * tokens["input"] + 0.5 * tokens["cache_read"] + 10 * tokens["output"]) / 1e6
    assert trial["cost_usd"] == pytest.approx(dollars)


def test_list_prices_charge_cached_tokens_once_and_unknown_models_have_none():
    usage = Usage(input=1000, cache_read=2000, output=100)
    dollars = (1000 * 0.15 + 2000 * 0.075 + 100 * 0.6) / 1e6
    assert prices.cost(Model(provider="openai", name="gpt-4o-mini"), usage) == pytest.approx(dollars)
    assert prices.cost(Model(provider="openai", name="m"), usage) is None
    assert prices.cost(Model(provider="local", name="gpt-4o-mini"), usage) is None


def test_retry_after_is_honoured(proctor, model, suite):
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        return Fail(429, headers={"Retry-After": "1"}) if len(arrivals) == 1 else in_turn(FIX)(request)

    model.script = script
    (trial,) = proctor.run(suite, "--model", "openai/m")["trials"]
    assert arrivals[1] - arrivals[0] >= 1
    assert (trial["status"], trial["attempts"], trial["usage"]) == ("passed", 1, model.tokens)


@pytest.mark.parametrize(
    ("failure", "message"),
    [(Fail(401, f"Incorrect API key: {KEY}"), "refused the key"), (Fail(404, "no such model"), "does not serve")],
    ids=["bad key", "unknown model"],
)
def test_a_hopeless_call_stops_the_run_with_one_message(proctor, model, tmp_path, failure, message):
    model.script = lambda _: failure
    suite = write_suite(tmp_path / "suite", 10)
    result = proctor("run", suite, "--model", "openai/m", "--jobs", 2, "--out", "out", expect=3)
    said = " ".join((result.stdout + result.stderr).split())
    assert said.count(message) == 1 and KEY not in said
    assert len(model.requests) <= 2
    assert statuses(proctor.report()) == ["pending"] * 10


def test_a_command_agent_calls_the_model_through_its_endpoint(proctor, model, suite):
    needs.bubblewrap()
    model.script = lambda _: Say("hello", lingers=True)
    agent = client(
        "assert ask(key='wrong')[0] == 401\n"
        "assert json.loads(ask(seed=3)[1])['choices'][0]['message']['content'] == 'hello'\n"
        "assert ask(stream=True)[1].endswith('data: [DONE]\\n\\n')"
    )
    (trial,) = proctor.run(suite, *command(f"{agent} && {SOLVE}"), "--model", "openai/m")["trials"]
    assert (trial["status"], trial["usage"]) == ("passed", model.tokens)
    assert [(sent["model"], sent.get("seed")) for sent in model.requests] == [("m", 3), ("m", None)]
    assert model.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_an_agent_that_speaks_an_unknown_protocol_is_an_error(proctor, model, suite):
    agent = client("import urllib.request\nurllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/elsewhere', b'{}')")
    report = proctor.run(suite, *command(agent), "--model", "openai/m", "--sandbox", "none", expect=3)
    assert (statuses(report), model.requests) == (["error"], [])


def test_the_turn_limit_stops_a_command_agent(proctor, model, suite):
    agent = command(f"{SOLVE}; " + client("while True: ask()"))
    (trial,) = proctor.run(suite, *agent, "--model", "openai/m", "--max-turns", 3, "--sandbox", "none")["trials"]
    assert (trial["status"], trial["stop_reason"], len(model.requests)) == ("passed", "turn_limit", 3)


def test_a_limit_that_cannot_be_kept_stops_the_run(proctor, model, suite):
    model.script = lambda _: Say("hello", usage=False)
    flags = ("--model", "openai/m", "--set", "max_trial_tokens=1000", "--sandbox", "none", "--out", "out")
    result = proctor("run", suite, *command(client("ask()")), *flags, expect=3)
    assert "reports no token usage" in " ".join((result.stdout + result.stderr).split())


def test_the_proxy_variables_hold_for_all_but_local_servers(monkeypatch):
    for name, value in {"https_proxy": "proxy.test:3128", "no_proxy": "inside.test"}.items():
        monkeypatch.setenv(name, value)
    assert proxy_for("https://models.test/v1") == "http://proxy.test:3128"
    assert proxy_for("https://inside.test/v1") is None
    assert proxy_for("https://localhost:8000/v1") is None
