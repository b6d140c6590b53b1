"""Seeded damage to replies, streams and errors: each is read whole or refused in an expected way."""

import json
import random

import pytest

from proctor.core.conversation import Message, Reasoning, Reply, Request, Text, ToolCall, Usage
from proctor.core.variant import Model
from proctor.gateway.codecs import CODECS, sse
from proctor.gateway.codecs.base import SHAPE_ERRORS
from proctor.gateway.errors import UpstreamError

from support.gateway import PROTOCOLS

each_codec = pytest.mark.parametrize("codec", [CODECS.load(name) for name in PROTOCOLS], ids=PROTOCOLS)
ASKED, MODEL = Request(messages=()), Model(provider="local", name="m")
PARTS = (Reasoning(text="Hm."), Text(text="Sö."), ToolCall(id="c", name="read", arguments='{"path": "a"}'))
REPLY = Reply(message=Message(role="assistant", parts=PARTS), finish="tool_calls", usage=Usage(input=9, output=4))
ODD = [None, True, 0, -1, 1e999, 10**30, "", "x", "\ud800", "{", [], [None], [{}], {}, {"type": "x"}, {"error": 1}]


def mutated(value, chance):
    """Replace, remove or add one value somewhere."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    draw = chance.random()
    if draw < 0.1:
        del copy[key]
    elif draw < 0.2 and isinstance(copy, dict):
        copy[chance.choice(["new", "type", "error", "usage"])] = chance.choice(ODD)
    else:
        copy[key] = mutated(value[key], chance)
    return copy


def read_stream(codec, data):
    splitter, reader = sse.EventSplitter(), codec.stream_reader()
    try:
        for event in [*splitter.feed(data), *splitter.close()]:
            reader.feed(event)
        return reader.finish()
    except (UpstreamError, *SHAPE_ERRORS):
        return None


def check_usable(reply):
    """It can be stored, sent back to any provider, and given to any client."""
    assert Reply.model_validate_json(reply.model_dump_json()) == reply
    for codec in map(CODECS.load, PROTOCOLS):
        body = codec.translate(Request(messages=(reply.message,)), MODEL)
        json.dumps(codec.address(body, MODEL, None, stream=False, is_vendor=False).body)
        assert b"".join(codec.write_stream(reply, ASKED))


@each_codec
def test_a_cut_stream_never_gives_a_part_of_the_message(codec):
    whole = b"".join(codec.write_stream(REPLY, ASKED))
    message = read_stream(codec, whole).message
    for length in range(0, len(whole), 7):
        reply = read_stream(codec, whole[:length])
        assert reply is None or reply.message == message


@each_codec
def test_a_mutated_stream_is_refused_or_usable(codec):
    chance = random.Random(15)
    whole = list(sse.EventSplitter().feed(b"".join(codec.write_stream(REPLY, ASKED))))
    for _ in range(300):
        chunks = [json.loads(event.data) for event in whole if event.data != "[DONE]"]
        for _ in range(chance.randint(1, 3)):
            index = chance.randrange(len(chunks))
            damaged = [mutated(chunks[index], chance)]
            chunks[index : index + 1] = chance.choice([damaged, damaged, [chunks[index], *damaged]])
        if reply := read_stream(codec, b"".join(map(sse.encode, chunks))):
            check_usable(reply)


@each_codec
def test_a_mutated_reply_is_refused_or_usable(codec):
    chance, whole = random.Random(15), codec.write_reply(REPLY, ASKED)
    for _ in range(600):
        try:
            reply = codec.read_reply(mutated(whole, chance))
        except (UpstreamError, *SHAPE_ERRORS):
            continue
        check_usable(reply)


def test_any_error_gets_a_class_and_a_message_that_can_be_stored():
    chance = random.Random(15)
    whole = {"error": {"message": "a 'b", "code": 400, "details": [{"reason": "c"}], "metadata": {"raw": "{}"}}}
    bodies = [json.dumps(mutated(whole, chance)).encode() for _ in range(300)]
    for body in [*bodies, b"", b"\xff", b"[" * 100_000, b" '" * 100_000, b"a" * 1_000_000]:
        assert str(UpstreamError.from_response(400, body[: chance.choice([None, 30])])).encode()
