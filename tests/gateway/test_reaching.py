"""A provider's own headers and query, dotted keys, the default of streaming, and `doctor --model`."""

import json

import pytest

from proctor.core.errors import BadInput
from proctor.core.variant import Provider
from proctor.gateway import providers
from proctor.planning.settings import RunSettings, layers_of, make_request, merge

from support.cli import statuses
from support.model import Fail, Say, call, in_turn
from support.raw import RawServer

SECRET = "team-secret-0123456789"


def test_headers_and_query_are_sent_and_their_secrets_are_never_stored(proctor, suite):
    with RawServer(lambda request: (400, {"error": f"no {request.path} {request.headers['X-Key']}"}, {})) as server:
        own = 'headers = { X-Key = "Team ${TEAM}" }\nquery = { sig = "${TEAM}" }'
        text = f'suite = "suite"\nmodel = "own/m"\n[providers.own]\nbase_url = "{server.url}?a=1"\n{own}'
        (proctor.folder / "e.toml").write_text(text)
        assert "TEAM is not set" in proctor("run", "e.toml", expect=2).stderr
        dotted = ("--set", "providers.own.headers.X-Title=mine", "--set", "providers.own.query.api-version=2025-01-01")
        proctor.run("e.toml", *dotted, env={"TEAM": SECRET}, expect=3)
    (request,) = server.requests
    assert request.path == f"/v1/chat/completions?a=1&sig={SECRET}&api-version=2025-01-01"
    assert (request.headers["X-Key"], request.headers["X-Title"]) == (f"Team {SECRET}", "mine")
    assert not any(SECRET.encode() in path.read_bytes() for path in proctor.folder.glob("out/**/*") if path.is_file())
    assert providers.variable_names("own", {"own": Provider(query={"sig": "${TEAM}"})}) == {"TEAM"}


@pytest.mark.parametrize("key", ["providers.own.headers.Authorization", "providers.own.query.key", "providers..a"])
def test_a_secret_in_the_settings_or_a_broken_key_is_refused(key):
    with pytest.raises(BadInput) as refusal:
        merge(RunSettings, layers_of(make_request(None, {key: SECRET})))
    assert SECRET not in str(refusal.value)


def test_a_dotted_key_changes_one_value_and_a_whole_table_replaces(tmp_path):
    file = tmp_path / "e.toml"
    file.write_text('[models."a/b.5"]\nthinking = "low"\ntemperature = 1')

    def settings(flags):
        return merge(RunSettings, layers_of(make_request(file, flags))).models["a/b.5"].model_dump(exclude_unset=True)

    assert settings({'models."a/b.5".temperature': 0}) == {"thinking": "low", "temperature": 0}
    assert settings({"models": {"a/b.5": {"temperature": 0}}}) == {"temperature": 0}


def test_a_new_run_streams_and_one_from_before_that_default_goes_on_without(proctor, model, suite):
    script, model.script = model.script, lambda _: Fail(401)
    proctor("run", suite, "--model", "openai/m", "--out", "old", expect=3)
    assert model.requests[0]["stream"]
    path = proctor.folder / "old" / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["order"]["agent_defaults"]
    manifest["variants"][0]["variant"]["model"]["stream"] = False
    del manifest["variants"][0]["variant"]["options"]["read_agents_md"]
    path.write_text(json.dumps(manifest))
    model.script = script
    proctor("resume", "old")
    assert "stream" not in model.requests[-1] and statuses(proctor.report("old")) == ["passed"]


def test_doctor_tries_a_model_with_anthropics_token_and_says_what_it_cost(proctor, model):
    del proctor.env["ANTHROPIC_API_KEY"]
    model.script = in_turn(call("read", path="word.txt"), Say("It is marigold."))
    price = ("--set", "price.input=1000000", "--set", "price.output=1000000")
    said = proctor("doctor", "--model", "anthropic/m", *price, env={"ANTHROPIC_AUTH_TOKEN": SECRET}).stdout
    assert said.count("  ok ") == 4 and f"${model.tokens.total()}.000000" in said
    assert [(sent["Authorization"], "x-api-key" in sent) for sent in model.headers] == [(f"Bearer {SECRET}", False)] * 2
    assert not providers.connect("anthropic", {}, {"ANTHROPIC_AUTH_TOKEN": SECRET}).lacks_key


@pytest.mark.parametrize(("reply", "fix"), [(Say("<tool_call>"), "--jinja"), (Fail(401), "Check OPENAI_API_KEY.")])
def test_doctor_says_what_to_change(proctor, model, reply, fix):
    model.script = lambda _: reply
    assert fix in proctor("doctor", "--model", "openai/m", expect=1).stdout
