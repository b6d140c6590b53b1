"""Vendors' real replies, through the gateway. The expected counts are read here, without the codecs."""

import json
import re

import pytest

from proctor.core.conversation import Message, Request, Text, ToolResult
from proctor.core.errors import RunStopped
from proctor.gateway.errors import UpstreamError

from support import needs
from support.canned import canned, said
from support.gateway import gateway_to

HELLO = Request(messages=(Message.of("user", "hi"),))
OPAQUE = re.compile(r"opaque[0-9a-f]+")
STOPS = {"refused the key": "credentials", "does not serve the model": "unknown_model"}


def recordings():
    found = sorted(needs.sample("providers").glob("*.json"))
    assert len(found) > 30
    return {path.stem: json.loads(path.read_text()) for path in found}


def chunks_of(body):
    if not isinstance(body, str):
        return [body]
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: {")]


def counts_of(body):
    counts = {}
    for chunk in chunks_of(body):
        holder = chunk.get("response") or chunk.get("message") or chunk
        given = holder.get("usage") or holder.get("usageMetadata") or holder.get("x_groq", {}).get("usage") or {}
        counts |= {name: value for name, value in given.items() if value}
    return counts


def totals_of(counts):
    """All tokens, and those read from a cache."""
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    cached = details.get("cached_tokens") or counts.get("num_cached_tokens") or counts.get("cachedContentTokenCount")
    if total := counts.get("total_tokens") or counts.get("totalTokenCount"):
        return total, cached or 0
    rounds = counts.get("iterations") or [counts]
    total = sum(value for one in rounds for name, value in one.items() if name.endswith("_tokens"))
    return total, sum(one.get("cache_read_input_tokens", 0) for one in rounds)


def marks_of(exchange):
    """The signatures and phases that must go back. A Responses stream's last event has the final ones."""
    chunks = chunks_of(exchange["body"])
    text = json.dumps(chunks[-1]["response"]["output"] if "response" in chunks[-1] else chunks)
    return {*OPAQUE.findall(text), *re.findall(r'"phase": "\w+"', text)}


def test_every_recorded_reply_is_read_counted_and_sent_back():
    for name, recording in recordings().items():
        for exchange in recording["exchanges"] if name != "errors" else ():
            answer = exchange["status"], exchange["body"]
            if "tool_use_failed" in json.dumps(exchange["body"]):
                with canned(answer, said()) as server, gateway_to(server, "chat") as rig:
                    rig.wait(rig.gateway.call(HELLO))
                assert [call.ended.trouble for call in rig.transcript.calls] == ["malformed_call", None], name
                continue
            with canned(answer) as server, gateway_to(server, exchange["protocol"]) as rig:
                reply = rig.wait(rig.gateway.call(HELLO))
                calls = reply.message.tool_calls
                results = [ToolResult(call_id=call.id, content=(Text(text="ok"),)) for call in calls]
                answers = [Message(role="tool", parts=(result,)) for result in results]
                rig.wait(rig.gateway.call(Request(messages=(*HELLO.messages, reply.message, *answers))))
            counts, sent = counts_of(exchange["body"]), json.dumps(server.requests[1])
            assert (reply.usage.total, reply.usage.cache_read) == totals_of(counts), name
            assert reply.billed_usd == counts["cost"] if "cost" in counts else True, name
            assert [mark for mark in marks_of(exchange) if mark not in sent] == [], name
            assert all(call.parsed() is not None and sent.count(call.id) >= 2 for call in calls), name
            assert not re.search(r'"\[(thinking|compaction|tool_search\w+)\]', sent), name


def expected_class(refusal):
    text = json.dumps(refusal["body"]).lower()
    if refusal["status"] == 429:
        return "outage"
    if refusal["status"] == 401 or "api key" in text:
        return "credentials"
    if refusal["status"] == 404 or "model_not_found" in text:
        return "unknown_model"
    return "overflow" if re.search("too long|context|token count", text) else "rejected"


def test_every_recorded_refusal_gets_its_class():
    for refusal in recordings()["errors"]:
        with (
            canned((refusal["status"], refusal["body"])) as server,
            gateway_to(server, refusal["protocol"]) as rig,
            pytest.raises((UpstreamError, RunStopped)) as raised,
        ):
            rig.wait(rig.gateway.call(HELLO))
        stopped = [trouble for words, trouble in STOPS.items() if words in str(raised.value)]
        assert (stopped or [raised.value.trouble]) == [expected_class(refusal)], refusal["body"]
