"""Rare replies and model-bound settings, in the shapes that the providers' SDKs declare."""

import json

import pytest
from anthropic.types.beta import BetaUsage

from proctor.core.conversation import Message, Request, Usage
from proctor.core.variant import Model
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.sse import ServerEvent
from proctor.gateway.errors import MalformedRequest, UpstreamError

HELLO = Request(messages=(Message.of("user", "hi"),))


def streamed(protocol, *chunks):
    reader = CODECS.load(protocol).stream_reader()
    for chunk in chunks:
        reader.feed(ServerEvent("", json.dumps(chunk)))
    return reader.finish()


def sent(protocol, body=None, **model):
    codec, model = CODECS.load(protocol), Model(**model)
    return codec.address(body or codec.translate(HELLO, model), model, None, stream=False, is_vendor=True).body


def gemini_chunk(reason):
    return {"candidates": [{"content": {"parts": [{"text": "So"}]}, "finishReason": reason}]}


def test_a_compaction_on_the_server_is_counted():
    counts = {"input_tokens": 7, "output_tokens": 3, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    summary = counts | {"type": "compaction", "input_tokens": 150_000, "output_tokens": 2000}
    usage = counts | {"iterations": [summary, counts | {"type": "message", "model": "m"}]}
    BetaUsage.model_validate(usage)
    plain = CODECS.load("messages").read_reply({"content": [], "stop_reason": "end_turn", "usage": usage})
    start = {"type": "message_start", "message": {"usage": counts}}
    stream = streamed(
        "messages", start, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    )
    assert plain.usage == stream.usage == Usage(input=150_007, output=2003)


def test_a_tool_that_calls_another_model_is_refused():
    with pytest.raises(MalformedRequest, match="advisor"):
        sent("messages", {"tools": [{"type": "advisor_20260301", "name": "advisor"}]}, provider="anthropic", name="m")


@pytest.mark.parametrize(
    ("name", "effort"),
    [("claude-opus-4.5", None), ("claude-opus-4-6", "max"), ("claude-opus-4-7", "xhigh"), ("claude-opus-5", "xhigh")],
)
def test_xhigh_is_max_only_where_claude_lacks_it(name, effort):
    body = sent("messages", provider="anthropic", name=name, thinking="xhigh")
    assert body.get("output_config", {}).get("effort") == effort


@pytest.mark.parametrize(("name", "asked"), [("anthropic/claude-opus-5", True), ("openai/gpt-5", False)])
def test_claude_is_asked_to_cache_behind_openrouter(name, asked):
    assert ("cache_control" in sent("chat", provider="openrouter", name=name)) == asked


@pytest.mark.parametrize(
    ("protocol", "chunk", "trouble"),
    [
        ("chat", {"choices": [{"delta": {"content": "So"}, "finish_reason": "abort"}]}, "outage"),
        ("chat", {"choices": [{"delta": {}, "finish_reason": "insufficient_system_resource"}]}, "outage"),
        ("gemini", gemini_chunk("FINISH_REASON_UNSPECIFIED"), "outage"),
        ("gemini", gemini_chunk("MISSING_THOUGHT_SIGNATURE"), "rejected"),
        ("gemini", gemini_chunk("PUP_LIMITED_DISABLED"), "credentials"),
    ],
)
def test_a_reply_that_the_server_gave_up_is_not_the_models_last_word(protocol, chunk, trouble):
    with pytest.raises(UpstreamError) as raised:
        streamed(protocol, chunk)
    assert raised.value.trouble == trouble


@pytest.mark.parametrize(("reason", "finish"), [("CONTINUATION", "length"), ("MODEL_ARMOR", "refusal")])
def test_gemini_says_why_it_stopped_short(reason, finish):
    assert streamed("gemini", gemini_chunk(reason)).finish == finish


@pytest.mark.parametrize(
    ("status", "body", "trouble"),
    [
        (413, '{"error": {"type": "request_too_large"}}', "overflow"),
        (413, "Request too large for model m on tokens per minute (TPM): Limit 6000", "outage"),
        (413, "<html><title>413 Request Entity Too Large</title></html>", "outage"),
        (502, "Too many tokens, please wait before trying again.", "outage"),
    ],
)
def test_a_quota_or_a_proxys_cap_is_no_full_context(status, body, trouble):
    assert UpstreamError.from_response(status, body.encode()).trouble == trouble
