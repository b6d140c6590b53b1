"""What the gateway enforces, whatever the agent does."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proctor.core.clock import Clock
from proctor.core.errors import Fault
from proctor.core.variant import Price, Variant
from proctor.gateway.codecs import CODECS
from proctor.gateway.errors import UpstreamError
from proctor.gateway.guards import Budget, TrialLimits
from proctor.gateway.throttle import Throttle

from support.cli import wait_until
from support.gateway import PROTOCOLS, gateway_to, greeting
from support.model import Say, call


def limits(**settings):
    return TrialLimits(Variant(name="v", agent="command", **settings))


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_tool_outside_the_list_is_neither_offered_nor_run(model, client, provider):
    asked = greeting(client, stream=True, tools=("read", "shell"))
    with gateway_to(model, provider, allowed=["read"]) as rig:
        model.script = lambda _: call("read", path="a")
        fair = rig.ask(*asked)[1]
        model.script = lambda _: call("shell", path="a")
        forbidden = rig.ask(*asked)[1]
    assert '"read"' in json.dumps(model.requests[0]) and "shell" not in json.dumps(model.requests[0])
    assert '"read"' in fair and (client != provider or fair == model.sent[0])
    assert '"not_allowed__shell"' in forbidden and '"shell"' not in forbidden
    assert rig.notes("tools_removed") == rig.notes("tools_blocked") == [{"tools": ["shell"]}]


def test_a_removed_tool_of_the_providers_own_does_not_forbid_translation(model):
    path, body = greeting("messages")
    body["tools"].append({"type": "web_search_20250305", "name": "web_search"})
    for allowed, status in ((None, 400), (["read"], 200)):
        with gateway_to(model, "chat", allowed=allowed) as rig:
            assert rig.ask(path, body)[0] == status


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("chat", {"functions": [{"name": "shell"}]}),
        ("chat", {"n": 2}),
        ("gemini", {"generationConfig": {"candidateCount": 2}}),
        ("messages", {"mcp_servers": [{"name": "shell"}]}),
    ],
)
def test_a_request_that_would_get_around_the_list_is_refused(model, protocol, fields):
    with gateway_to(model, protocol, allowed=["read"]) as rig:
        assert rig.ask(*greeting(protocol, **fields))[0] == 400 and not model.requests
    with pytest.raises(Fault, match="tool list"):
        rig.conclude()
    with gateway_to(model, protocol) as rig:
        assert rig.ask(*greeting(protocol, **fields))[0] == 200


def test_a_client_cannot_name_a_second_model(model):
    with gateway_to(model, "chat") as rig:
        rig.ask(*greeting("chat", models=["dear"]))
    assert "dear" not in json.dumps(model.requests) and rig.notes("translation")[0]["dropped"] == ["models"]


def test_each_step_has_its_own_turns(model):
    with gateway_to(model, "chat", guards=[limits(max_turns=2)]) as rig:
        for step in range(2):
            rig.gateway.step = step
            assert [rig.ask(*greeting("messages"))[0] for _ in range(3)] == [200, 200, 400]
            assert rig.conclude().reason == "turn_limit"
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("guard", "reason"),
    [
        (limits(max_trial_tokens=5), "token_limit"),
        (limits(max_trial_cost=1e-6), "cost_limit"),
        (Budget(1e-6), "run_cost_limit"),
    ],
)
def test_tokens_and_dollars_are_limited_across_steps(model, guard, reason):
    with gateway_to(model, "gemini", guards=[guard], price=Price(input=1, output=1)) as rig:
        assert rig.ask(*greeting("responses"))[0] == 200
        rig.gateway.step = 1
        assert rig.ask(*greeting("responses"))[0] == 400
    assert (rig.conclude().reason, len(model.requests)) == (reason, 1)


def test_a_provider_gets_no_more_calls_at_a_time_than_it_allows(model):
    go = threading.Event()
    model.script = lambda _: go.wait() and Say("ok")
    with gateway_to(model, "chat", provider={"concurrency": 2}) as rig, ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(rig.ask, *greeting("chat")) for _ in range(6)]
        wait_until(lambda: len(rig.transcript.calls) == 6 and len(model.requests) >= 2)
        time.sleep(0.1)
        at_once = len(model.requests)
        go.set()
        assert [answer.result()[0] for answer in answers] == [200] * 6
    assert at_once == 2


def test_a_wave_of_429s_halves_the_calls_once_and_replies_restore_them():
    async def wave(throttle, status=None):
        active, seen = set(), []

        async def one(number):
            async with throttle.slot(Clock()):
                active.add(number)
                await asyncio.sleep(0)
                seen.append(len(active))
                active.remove(number)
                if status:
                    raise UpstreamError("outage", "busy", status=status)

        await asyncio.gather(*map(one, range(8)), return_exceptions=True)
        return seen[0]

    async def waves():
        throttle = Throttle(None)
        return [await wave(throttle, status) for status in (500, 429, *[None] * 5)]

    widths = asyncio.run(waves())
    assert widths[:3] == [8, 8, 4] and widths[-1] == 8


def test_googles_wait_is_read_from_the_body():
    body = json.dumps({"error": {"message": "quota", "details": [{"retryDelay": "37.5s"}]}}).encode()
    assert UpstreamError.from_response(429, body).retry_after == 37.5


def test_the_list_holds_when_the_reply_is_not_relayed(model):
    model.script = lambda _: call("shell")
    request = CODECS.load("chat").read_request(greeting("chat", tools=("shell",))[1])
    with gateway_to(model, "chat", allowed=["read"]) as rig:
        reply = rig.wait(rig.gateway.call(request))
    assert reply.message.tool_calls[0].name == "not_allowed__shell" and "tools" not in model.requests[0]
