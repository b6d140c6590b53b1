"""What providers add to a reply, and that must be priced or sent back."""

import json

import pytest

from proctor.core.conversation import Message, Request
from proctor.core.records import Spend
from proctor.core.variant import Model
from proctor.gateway import prices
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.sse import ServerEvent


def replies(protocol, body, *chunks):
    """The same reply, whole and streamed."""
    codec = CODECS.load(protocol)
    reader = codec.stream_reader()
    for chunk in chunks:
        reader.feed(ServerEvent("", json.dumps(chunk)))
    return codec.read_reply(body), reader.finish()


def test_an_hour_in_the_cache_costs_twice_the_input_price_and_adds_no_count():
    counts = {"input_tokens": 1000, "output_tokens": 1, "cache_creation_input_tokens": 30_000}
    usage = counts | {"cache_creation": {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000}}
    start = {"type": "message_start", "message": {"usage": usage}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts}
    for reply in replies("messages", {"content": [], "stop_reason": "end_turn", "usage": usage}, start, end):
        cost = prices.cost(Model(provider="anthropic", name="claude-sonnet-4-5"), reply.usage)
        assert cost == pytest.approx((3 * (1000 + 1.25 * 10_000 + 2 * 20_000) + 15) / 1e6)
        stored = json.loads(Spend(usage=reply.usage).model_dump_json())["usage"]
        assert stored == {"input": 1000, "cache_read": 0, "cache_write": 30_000, "output": 1}


def test_openrouters_signed_reasoning_goes_back_whole():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0}
    whole = [sealed | {"data": "a"}, sealed | {"data": "b"}]
    details = [text | {"text": "Let me see.", "signature": "s"}, *whole]
    pieces = [text | {"text": "Let me", "signature": None}, text | {"text": " see."}, text | {"signature": "s"}, *whole]
    body = {"choices": [{"message": {"content": "So.", "reasoning_details": details}, "finish_reason": "stop"}]}
    chunks = [{"choices": [{"delta": {"reasoning_details": [piece]}}]} for piece in pieces]
    for reply in replies("chat", body, *chunks, {"choices": [{"delta": {"content": "So."}, "finish_reason": "stop"}]}):
        request = Request(messages=(Message.of("user", "hi"), reply.message))
        model = Model(provider="openrouter", name="a/b")
        assert CODECS.load("chat").translate(request, model)["messages"][1]["reasoning_details"] == details
        for other in ("messages", "responses", "gemini"):
            assert "reasoning.text" not in json.dumps(CODECS.load(other).translate(request, model))
