"""What is carried between protocols, what is dropped, and what is refused."""

import gzip
import json
import sys
import zlib

import pytest

from proctor.core.conversation import Message, Request
from proctor.core.errors import Fault
from proctor.core.variant import Provider
from proctor.gateway import providers
from proctor.gateway.codecs import CODECS

from support.gateway import PROTOCOLS, SCHEMA, gateway_to, greeting
from support.model import Fail, Say, in_turn

PATCH = "*** Begin Patch\n*** Add File: a\n+é\n*** End Patch"
APPLY_PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
}
HELLO = {"role": "user", "content": "hi"}


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_freeform_call_reaches_codex_as_text_and_goes_back(model, provider):
    model.script = in_turn(Say(calls=[("apply_patch", {"input": PATCH} if provider == "chat" else PATCH)]))
    history = [
        {"type": "additional_tools", "tools": [{"type": "namespace", "name": "edits", "tools": [APPLY_PATCH]}]},
        HELLO,
    ]
    with gateway_to(model, provider) as rig:
        (call,) = json.loads(rig.ask("/v1/responses", {"input": history})[1])["output"]
        result = {
            "type": "custom_tool_call_output",
            "call_id": call["call_id"],
            "output": [{"type": "input_text", "text": "ok"}],
        }
        assert rig.ask("/v1/responses", {"input": [*history, call, result]})[0] == 200
    assert (call["type"], call["input"]) == ("custom_tool_call", PATCH)
    assert provider == "responses" or call["namespace"] == "edits"
    assert "start: X" in json.dumps(model.requests[0]) and "Add File" in json.dumps(model.requests[1])
    (use,) = rig.transcript.tool_uses()
    assert (use.call.arguments, use.result.text) == (PATCH, "ok")


@pytest.mark.parametrize(
    ("client", "fields", "named"),
    [
        ("messages", {"messages": [{"role": "user", "content": [{"type": "document", "source": {}}]}]}, "document"),
        ("messages", {"mcp_servers": [{"name": "x"}]}, "mcp_servers"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "input_file"),
        ("gemini", {"generationConfig": {"candidateCount": 2}}, "candidateCount"),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name_and_yet_passes_through(model, client, fields, named):
    with gateway_to(model, "messages" if client == "chat" else "chat") as rig:
        status, body = rig.ask(*greeting(client, **fields))
    assert (status, named in body, model.requests, rig.transcript.spend.cost_usd) == (400, True, [], 0)
    with pytest.raises(Fault, match=named):
        rig.conclude("crashed")
    with gateway_to(model, client) as rig:
        assert rig.ask(*greeting(client, **fields))[0] == 200


def test_hints_and_foreign_signatures_are_dropped_and_noted_once(model):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "SEAL"}
    later = {"role": "system", "content": [{"type": "text", "text": "Note.", "cache_control": {"type": "ephemeral"}}]}
    history = [HELLO, {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes?"}]}, later]
    with gateway_to(model, "chat") as rig:
        for _ in range(2):
            rig.ask(*greeting("messages", messages=history, metadata={"user_id": "u"}))
    assert rig.notes("translation") == [
        {
            "from": "messages",
            "to": "chat",
            "dropped": ["cache_control", "foreign reasoning", "foreign signature", "metadata"],
        }
    ]
    answer = {"role": "assistant", "content": "Yes?"}
    assert model.requests[0]["messages"] == [HELLO, answer, {"role": "user", "content": "Note."}]


@pytest.mark.parametrize("provider", ["chat", "responses", "gemini"])
def test_an_image_in_a_tool_result_is_carried(model, provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElD"}}
    history = [
        HELLO,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image]}]},
    ]
    with gateway_to(model, provider) as rig:
        assert rig.ask(*greeting("messages", messages=history))[0] == 200
    assert "UElD" in json.dumps(model.requests[0])


@pytest.mark.parametrize("provider", ["responses", "messages", "gemini"])
def test_sampling_settings_are_carried(model, provider):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    forced = {"type": "function", "function": {"name": "read"}}
    with gateway_to(model, provider) as rig:
        rig.ask(*greeting("chat", temperature=0, max_tokens=77, response_format=form, tool_choice=forced))
    read = CODECS.load(provider).read_request(model.requests[0]).sampling
    assert (read.temperature, read.max_output_tokens, read.json_schema, read.forced_tool) == (0, 77, SCHEMA, "read")


@pytest.mark.parametrize(
    ("protocol", "name", "expected"),
    [
        ("chat", "m", {"reasoning_effort": "high"}),
        (
            "responses",
            "gpt-5",
            {"reasoning": {"effort": "high"}, "store": False, "include": ["reasoning.encrypted_content"]},
        ),
        ("messages", "claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 16384}}),
        ("messages", "claude-sonnet-4-6", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
        (
            "gemini",
            "gemini-2.5-pro",
            {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingBudget": 16384}}},
        ),
        (
            "gemini",
            "gemini-3-pro",
            {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "high"}}},
        ),
    ],
)
def test_the_builtin_agents_request_has_the_thinking_level_and_cache_marks(model, protocol, name, expected):
    with gateway_to(model, protocol, name=name, thinking="high") as rig:
        rig.wait(rig.gateway.call(Request(messages=(Message.of("system", "s"), Message.of("user", "hi")))))
    assert {field: model.requests[0][field] for field in expected} == expected
    assert json.dumps(model.requests[0]).count("cache_control") == 2 * (protocol == "messages")


def test_openai_is_spoken_to_in_responses_only_at_its_own_address(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert providers.connect("openai", {}).protocol == "responses"
    assert providers.connect("openai", {"openai": Provider(base_url="http://127.0.0.1:1/v1")}).protocol == "chat"


@pytest.mark.parametrize(
    ("served", "software", "spoken"),
    [(PROTOCOLS, "any", "responses"), (["chat"], "any", "chat"), (PROTOCOLS, "llama.cpp", "chat")],
)
def test_a_responses_client_is_passed_through_if_the_server_speaks_it(model, served, software, spoken):
    model.protocols, model.software = served, software
    with gateway_to(model, None) as rig:
        assert [rig.ask(*greeting("responses", stream=True))[0] for _ in range(2)] == [200, 200]
    assert model.spoken == [spoken] * 2 and len(rig.notes("protocol_refused")) == (spoken == "chat")
    assert rig.transcript.spend.complete and rig.transcript.spend.usage.model_dump() == model.tokens


def test_a_server_that_has_spoken_responses_is_not_left_for_one_bad_request(model):
    with gateway_to(model, None) as rig:
        rig.ask(*greeting("responses"))
        model.script = lambda _: Fail(400, "bad request")
        assert rig.ask(*greeting("responses")) == (400, '{"error": {"message": "bad request"}}')
    assert model.spoken == ["responses"] * 2


def test_packed_requests_are_read_and_codexs_websocket_is_turned_away(model):
    zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    path, body = greeting("responses")
    data = json.dumps(body).encode()
    packed = {"gzip": gzip.compress(data), "deflate": zlib.compress(data), "zstd": zstd.compress(data)}
    with gateway_to(model, "chat") as rig:
        assert rig.ask(path, None, {"Upgrade": "websocket"})[0] == 426
        for encoding, content in packed.items():
            assert rig.ask(path, content, {"Content-Encoding": encoding})[0] == 200
            status, said = rig.ask(path, b"not packed", {"Content-Encoding": encoding})
            assert (status, f"not valid {encoding}" in said) == (400, True)
        bomb = zstd.compress(bytes(65 << 20)) * 50
        assert "over the limit" in rig.ask(path, bomb, {"Content-Encoding": "zstd"})[1]
        assert len(rig.notes("malformed_request")) == 4
