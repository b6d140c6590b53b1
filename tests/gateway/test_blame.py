"""Whose fault an error is, and what follows from that."""

import http.client
import json

import pytest

from proctor import api
from proctor.core.conversation import Message, Request, Text, ToolCall, ToolResult, ToolSpec, Usage
from proctor.core.errors import RunStopped
from proctor.core.journal import FACTS
from proctor.gateway.errors import Refused, UpstreamError
from proctor.gateway.guards import Budget

from support.canned import Paused, canned, events, said
from support.gateway import PROTOCOLS, gateway_to, greeting

HELLO = Request(messages=(Message.of("user", "hi"),), tools=(ToolSpec(name="read"),))
BOTCHED = {"error": {"code": "tool_use_failed", "message": "No path.", "failed_generation": "invalid_api_key"}}
TRAP = "invalid api key, out of credits, context length, model x not found, error parsing tool call"


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "trouble"),
    [
        (400, BOTCHED, "malformed_call"),
        (400, error("Provider returned error", metadata={"raw": json.dumps(BOTCHED)}), "malformed_call"),
        (500, error(f"litellm.APIError: GroqException - {json.dumps(BOTCHED)}"), "malformed_call"),
        (500, error(f"error parsing tool call: raw='{TRAP}', err=EOF"), "malformed_call"),
        (500, error(f"Failed to parse input at pos 8: {TRAP}"), "malformed_call"),
        (500, error("The model produced output that does not match the expected format"), "malformed_call"),
        (500, {"error": "XML syntax error on line 8: element <function> closed by </parameter>"}, "malformed_call"),
        (400, error(f"Invalid value: '{TRAP}'."), "rejected"),
        (400, error("Bad request.", input=TRAP), "rejected"),
        (422, {"detail": [{"msg": "Field required", "input": TRAP}]}, "rejected"),
        (500, error(f'Template error near "{TRAP}'), "outage"),
        (400, error("You have reached your specified API usage limits."), "no_credit"),
        (429, error(code="insufficient_quota"), "no_credit"),
        (429, [error("Your project has exceeded its monthly spending cap.")], "no_credit"),
        (403, error("Key limit exceeded (total limit)."), "no_credit"),
        (429, error("You exceeded your current quota, please check your plan and billing details."), "outage"),
        (403, error(metadata={"flagged_input": TRAP}), "rejected"),
        (403, {"error": "Content violates usage guidelines."}, "rejected"),
        (403, error("Forbidden"), "credentials"),
        (400, error("This model's maximum context length is 8192 tokens."), "overflow"),
        (400, error("The total length of all messages is too long."), "overflow"),
        (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096"}, "overflow"),
    ],
)
def test_an_error_is_classed_by_what_the_server_itself_says(status, body, trouble):
    assert UpstreamError.from_response(status, json.dumps(body).encode()).trouble == trouble


@pytest.mark.parametrize(
    ("code", "trouble"), [("bio_policy", "rejected"), ("invalid_image", "rejected"), ("server_error", "outage")]
)
def test_a_failed_response_is_sent_again_only_after_an_outage(code, trouble):
    failed = {"status": "failed", "output": []} | error(code=code)
    with canned(failed) as server, gateway_to(server, "responses", provider={"http_retries": 1}) as rig:
        with pytest.raises(UpstreamError) as raised:
            rig.wait(rig.gateway.call(HELLO))
        assert (raised.value.trouble, len(server.requests)) == (trouble, 2 if trouble == "outage" else 1)


@pytest.mark.parametrize("client", PROTOCOLS)
def test_the_model_is_told_of_a_malformed_call_and_has_spent_a_turn(client):
    with canned((400, BOTCHED), said()) as server, gateway_to(server, "chat") as rig:
        status, text = rig.ask(*greeting(client))
        assert (status, "Done." in text, rig.gateway.spent.calls) == (200, True, 2)
        assert [message["role"] for message in server.requests[1]["messages"]] == ["user", "assistant", "user"]
        assert "No path." in server.requests[1]["messages"][-1]["content"]
        assert [call.ended.trouble for call in rig.transcript.calls] == ["malformed_call", None]
        assert not rig.gateway.spent.complete


def stream_of_a_malformed_reply(rig, server, client):
    """All that a client gets, if the call fails after the client has read the text before it."""
    broken = Paused(events({"choices": [{"delta": {"content": "Hm."}}]}), events(BOTCHED))
    server.answers.insert(0, broken)
    with rig.open(*greeting(client, stream=True)) as response:
        while b"Hm." not in (line := response.readline()):
            assert line
        broken.until.set()
        return response.read().decode()


def test_a_translated_stream_goes_on_after_a_malformed_call():
    again = events({"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]})
    with canned(again) as server, gateway_to(server, "chat") as rig:
        rest = stream_of_a_malformed_reply(rig, server, "messages")
        assert ("Done." in rest, rest.count("event: message_stop"), "message_start" in rest) == (True, 1, False)


def test_a_client_whose_stream_broke_at_a_malformed_call_may_ask_again_or_give_up():
    with canned(said()) as server, gateway_to(server, "chat") as rig:
        with pytest.raises(http.client.IncompleteRead):
            stream_of_a_malformed_reply(rig, server, "chat")
        assert rig.conclude("crashed").reason == "malformed_calls"
        assert rig.ask(*greeting("chat", stream=True))[0] == 200
        assert "No path." in server.requests[1]["messages"][-1]["content"]


def test_geminis_malformed_call_is_counted_in_full():
    counts = {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 1}}
    good = {"candidates": [{"content": {"parts": [{"text": "Done."}]}, "finishReason": "STOP"}]}
    bad = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": TRAP}]}
    with canned(bad | counts, good | counts) as server, gateway_to(server, "gemini") as rig:
        assert rig.ask(*greeting("gemini"))[0] == 200
        assert [turn["role"] for turn in server.requests[1]["contents"]] == ["user", "model", "user"]
        assert (rig.gateway.spent.usage, rig.gateway.spent.complete) == (Usage(input=14, output=2), True)


def test_a_model_that_never_makes_a_whole_call_is_stopped_under_a_cost_cap_too():
    with canned((400, BOTCHED)) as server, gateway_to(server, "chat", guards=[Budget(1.0)]) as rig:
        with pytest.raises(Refused):
            rig.wait(rig.gateway.call(HELLO))
        assert (len(server.requests), rig.conclude().reason) == (10, "malformed_calls")


@pytest.mark.parametrize(("prompt", "output", "calls"), [(0, 0, 2), (9, 0, 2), (9, 1, 1)])
def test_an_empty_reply_is_the_servers_unless_tokens_were_counted(prompt, output, calls):
    empty = said(None, prompt=prompt, output=output)
    with canned(empty, said()) as server, gateway_to(server, "chat", provider={"http_retries": 1}) as rig:
        rig.wait(rig.gateway.call(HELLO))
        assert len(server.requests) == calls


def test_a_spend_limit_stops_the_run_even_after_good_calls():
    with canned(said(), (403, error("Key limit exceeded"))) as server, gateway_to(server, "chat") as rig:
        rig.wait(rig.gateway.call(HELLO))
        with pytest.raises(RunStopped, match="raise the limit"):
            rig.wait(rig.gateway.call(HELLO))


@pytest.mark.parametrize(("counts", "cut"), [((600, 1900), False), ((600, 700), True), ((20, 20), False)])
def test_a_prompt_count_that_stops_growing_is_noted(counts, cut):
    turn = Message(role="assistant", parts=(ToolCall(id="c", name="read", arguments="{}"),))
    result = Message(role="tool", parts=(ToolResult(call_id="c", content=(Text(text="a line " * 400),)),))
    with canned(*(said(prompt=count) for count in counts)) as server, gateway_to(server, "chat") as rig:
        rig.wait(rig.gateway.call(HELLO))
        rig.wait(rig.gateway.call(HELLO.model_copy(update={"messages": (*HELLO.messages, turn, result)})))
        assert any("prompt_cut" in facts for facts in rig.notes(FACTS)) == cut


@pytest.fixture
def run_on(tmp_path):
    for name, text in {"prompt.md": "Mend it.", "input/a.txt": "old\n", "expected/a.txt": "new\n"}.items():
        (tmp_path / "suite/t" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "suite/t" / name).write_text(text)

    def run(server, model="local/m", out="out", **settings):
        source = tmp_path / "e.toml"
        source.write_text(f'suite = "suite"\n[providers.local]\nbase_url = "{server.url}"\n')
        return api.run(source, model=model, out=tmp_path / out, jobs=1, retries=0, **settings)

    return run


def test_malformed_calls_give_a_verdict(run_on):
    with canned((500, error("error parsing tool call: raw='{'"))) as server:
        run = run_on(server)
        replayed = run_on(server, out="again", replay=run.path)
    for [row] in (run.trials, replayed.trials):
        assert (row.status, row.cause, row.last_attempt.calls) == ("failed", "malformed_calls", 10)
    assert len(server.requests) == 10


def test_a_call_that_was_cut_short_is_answered_and_goes_back_as_json(run_on):
    cut = {"id": "c", "function": {"name": "read", "arguments": '{"path": "a.t'}}
    with canned(said(None, "length", tool_calls=[cut]), said()) as server:
        [row] = run_on(server).trials
    *_, turn, result = server.requests[1]["messages"]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"invalid_json": '{"path": "a.t'}
    assert ("output limit" in result["content"], row.status) == (True, "failed")


@pytest.mark.parametrize(
    ("model", "replies", "note"),
    [
        ("m", [said("<function=read><parameter=path>a.txt</parameter></function>")], "tool parser"),
        ("m", [said("I have read it.")], None),
        ("gpt-5", [said(model="gpt-5-mini-2025-08-07")], "says that gpt-5-mini-2025-08-07 (2 trials) answered"),
        ("anthropic/claude-sonnet-4.5", [said(model="anthropic/claude-4.5-sonnet-20250929")], None),
        ("m", [said(model="m"), said(model="large")], "more than one model answered: m (1 trial), large (1 trial)"),
    ],
)
def test_the_report_says_what_is_wrong_with_the_server(run_on, model, replies, note):
    with canned(*replies) as server:
        notes = run_on(server, f"local/{model}", repeats=2).report.notes
    assert [note in found for found in notes] == [True] if note else not notes
