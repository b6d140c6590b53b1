"""What a server sends goes back to it as it came, and nothing goes to a server that would refuse it."""

import json

import pytest

from proctor.core.conversation import Message, Request, Usage
from proctor.core.variant import Model, Provider
from proctor.gateway.codecs import CODECS
from proctor.gateway.providers import ProviderConnection
from proctor.gateway.translation import Originals, prepare

from support.canned import canned, events, said
from support.gateway import gateway_to, greeting

HELLO = Request(messages=(Message.of("user", "hi"),))
MARK = {"vendor": {"mark": "abc"}}
CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}


def sent_back(protocol, answer):
    with canned(answer) as server, gateway_to(server, protocol) as rig:
        reply = rig.wait(rig.gateway.call(HELLO))
        assert rig.transcript.calls[0].reply == reply.message
        rig.wait(rig.gateway.call(Request(messages=(*HELLO.messages, reply.message))))
    return server.requests[1]


@pytest.mark.parametrize("stream", [False, True])
def test_chat_fields_go_back(stream):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    message = {"role": "assistant", "content": [thought], "tool_calls": [CALL | MARK], "opaque": "ab"}
    deltas = [{"content": [thought], "opaque": "a"}, {"opaque": "b", "tool_calls": [CALL]}, {"tool_calls": [MARK]}]
    chunks = [{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]} for delta in deltas]
    answer = events(*chunks) if stream else {"choices": [{"message": message}]}
    assert sent_back("chat", answer)["messages"][1] == message


def test_responses_fields_and_items_go_back():
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}", "namespace": "files"}
    search = {"type": "tool_search_output", "call_id": None, "tools": []}
    text = {"type": "message", "role": "assistant", "phase": "commentary"}
    output = [text | {"id": "msg_1", "content": [{"type": "output_text", "text": "So."}]}, search, call]
    assert sent_back("responses", {"output": output})["input"][1:] == [text | {"content": "So."}, search, call]


def test_messages_fields_and_blocks_go_back():
    blocks = [
        {"type": "compaction", "content": "So."},
        {"type": "tool_use", "id": "c", "name": "a", "input": {}} | MARK,
    ]
    assert sent_back("messages", {"content": blocks})["messages"][1]["content"] == blocks


def test_gemini_fields_and_parts_go_back():
    parts = [{"text": "So."} | MARK, {"executableCode": {"code": "1"}, "thoughtSignature": "s"}]
    answer = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    assert sent_back("gemini", answer)["contents"][1]["parts"] == parts


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ('{ "a":1}', '{ "a":1}'),
        ("", "{}"),
        ('{"a": "x\ny"}', '{"a": "x\\ny"}'),
        ("[1]", '{"invalid_json": "[1]"}'),
        ('{"a": NaN}', '{"invalid_json": "{\\"a\\": NaN}"}'),
    ],
)
def test_a_clients_history_holds_only_json_objects(written, sent):
    turn = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "read", "arguments": written}}]}
    with canned(said()) as server, gateway_to(server, "chat") as rig:
        rig.ask(*greeting("chat", messages=[turn]))
    assert server.requests[0]["messages"][0]["tool_calls"][0]["function"]["arguments"] == sent


def test_reasoning_goes_back_in_the_field_that_it_came_in():
    with canned(said(reasoning="Hm.")) as server, gateway_to(server, "chat") as rig:
        answer = json.loads(rig.ask(*greeting("messages"))[1])
        history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": answer["content"]}]
        rig.ask(*greeting("messages", messages=history))
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": "Done.", "reasoning": "Hm."}


@pytest.mark.parametrize(("name", "kept"), [("llama", {}), ("deepseek-v4", {"reasoning_content": "Hm."})])
def test_another_provider_gets_none_of_the_first_ones_fields(name, kept):
    codec, originals = CODECS.load("chat"), Originals()
    reply = codec.read_reply(said(reasoning="Hm.", **MARK)).message
    originals.keep(reply, HELLO, Model(provider="student", name="m"))
    connection = ProviderConnection("teacher", "http://127.0.0.1", "chat", Provider(), None, None, False)
    request = Request(messages=(*HELLO.messages, reply))
    call, _ = prepare(request, originals, Model(provider="teacher", name=name), codec, connection)
    assert call.body["messages"][1] == {"role": "assistant", "content": "Done."} | kept


@pytest.mark.parametrize(
    ("name", "system", "kept"),
    [("claude-fable-5-1", "One.", True), ("claude-fable-5-1", "Two.", False), ("claude-opus-4-5", "Two.", True)],
)
def test_bound_thinking_goes_back_only_behind_the_same_prefix(name, system, kept):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "bound"}
    answer = {"content": [thought, {"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
    with canned(answer) as server, gateway_to(server, "messages", name=name) as rig:
        ask = {"role": "user", "content": "hi"}
        rig.ask(*greeting("chat", messages=[{"role": "system", "content": "One."}, ask]))
        turn = {"role": "assistant", "tool_calls": [CALL]}
        rig.ask(*greeting("chat", messages=[{"role": "system", "content": system}, ask, turn]))
    assert (thought in server.requests[1]["messages"][1]["content"]) == kept


def test_a_thinking_level_keeps_the_clients_other_thinking_settings():
    with canned(said()) as server, gateway_to(server, "messages", name="claude-fable-5-1", thinking="high") as rig:
        rig.ask(*greeting("messages", thinking={"type": "enabled", "budget_tokens": 2000, "block_binding": MARK}))
    assert server.requests[0]["thinking"] == {"type": "adaptive", "block_binding": MARK}


@pytest.mark.parametrize("name", ["cached_tokens", "num_cached_tokens", "cache_read_input_tokens"])
@pytest.mark.parametrize("place", ["top", "x_groq", "choice"])
def test_usage_is_read_wherever_it_is(name, place):
    counts = {"usage": {"prompt_tokens": 30, "completion_tokens": 2, name: 12}}
    choice = {"delta": {"content": "So."}, "finish_reason": "stop"}
    chunk = {"top": counts, "x_groq": {"x_groq": counts}, "choice": {"choices": [choice | counts]}}[place]
    with canned(events({"choices": [choice]} | chunk)) as server, gateway_to(server, "chat") as rig:
        assert rig.wait(rig.gateway.call(HELLO)).usage == Usage(input=18, cache_read=12, output=2)


@pytest.mark.parametrize(
    ("counts", "billed"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5_000_000_000}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.75),
        ({"cost": 0.25, "is_byok": True}, None),
        ({"cost": -1}, None),
    ],
)
def test_the_billed_cost_and_the_tier_are_read(counts, billed):
    reply = CODECS.load("chat").read_reply(said() | {"usage": counts, "service_tier": "flex"})
    assert (reply.billed_usd, reply.service_tier) == (billed, "flex")
