"""Whatever one codec writes, it reads back; and whatever it is given, it fails only in the expected ways."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from proctor.core.conversation import (
    Image,
    Message,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from proctor.core.variant import Model, Provider
from proctor.gateway.codecs import CODECS, sse
from proctor.gateway.codecs.base import SHAPE_ERRORS
from proctor.gateway.errors import MalformedRequest, UpstreamError
from proctor.gateway.providers import ProviderConnection
from proctor.gateway.translation import Originals, prepare

from support.gateway import PROTOCOLS, SCHEMA

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
each_codec = pytest.mark.parametrize("codec", [CODECS.load(name) for name in PROTOCOLS], ids=PROTOCOLS)
MODEL = Model(provider="local", name="m")
CONNECTION = ProviderConnection("local", "http://127.0.0.1", "chat", Provider(), None, None, False)

texts = st.text(min_size=1, max_size=12).filter(str.strip)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
counts = st.integers(1, 10**6)


@st.composite
def turns(draw, number=0):
    arguments = draw(st.lists(st.dictionaries(texts, values, max_size=2), max_size=3))
    calls = [ToolCall(id=f"c{number}_{i}", name="read", arguments=json.dumps(one)) for i, one in enumerate(arguments)]
    return Message(role="assistant", parts=(Text(text=draw(texts)), *calls))


@st.composite
def conversations(draw):
    messages = [
        Message.of("system", draw(texts)),
        Message(role="user", parts=(Text(text=draw(texts)), Image(url="data:image/png;base64,AA+/"))),
    ]
    for number in range(draw(st.integers(0, 3))):
        messages.append(turn := draw(turns(number)))
        results = [ToolResult(call_id=call.id, content=(Text(text=draw(texts)),)) for call in turn.tool_calls]
        messages += [Message(role="tool", parts=(r,)) for r in results] or [Message.of("user", draw(texts))]
    return Request(messages=tuple(messages), tools=(ToolSpec(name="read", description=draw(texts), parameters=SCHEMA),))


def meaning(message):
    return message.role, [
        (p.id, p.gist) if isinstance(p, ToolCall) else p.text if isinstance(p, Reasoning) else p for p in message.parts
    ]


def split(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    splitter = sse.EventSplitter()
    return [event for a, b in pairwise(edges) for event in splitter.feed(data[a:b])] + list(splitter.close())


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["", "named"]), values)),
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.lists(counts),
)
def test_events_survive_any_line_end_and_any_split(events, line_end, cuts):
    data = b"".join(b": comment\n" + sse.encode(value, name) for name, value in events).replace(b"\n", line_end)
    for places in (cuts, range(len(data))):
        assert [(event.name, json.loads(event.data)) for event in split(data, places)] == events


@each_codec
@seeded
@given(conversations())
def test_a_request_survives_translation(codec, request_):
    read = codec.read_request(json.loads(json.dumps(codec.translate(request_, MODEL))))
    assert list(map(meaning, read.messages)) == list(map(meaning, request_.messages))
    assert (read.tools, read.wire.untranslatable) == (request_.tools, ())


@each_codec
@seeded
@given(
    turns(),
    texts,
    st.sampled_from([None, "length", "refusal"]),
    st.builds(Usage, input=counts, cache_read=counts, output=counts),
    st.lists(counts),
)
def test_a_reply_survives_translation_streamed_or_not(codec, turn, thought, finish, usage, cuts):
    message = Message(role="assistant", parts=(Reasoning(text=thought, origin="reasoning"), *turn.parts))
    reply = Reply(
        message=message, finish=finish or ("tool_calls" if turn.tool_calls else "stop"), usage=usage, served_by="m"
    )
    asked, reader = Request(messages=()), codec.stream_reader()
    for event in split(b"".join(codec.write_stream(reply, asked)), cuts):
        reader.feed(event)
    plain = codec.read_reply(codec.write_reply(reply, asked))
    assert reader.finish() == plain
    assert (meaning(plain.message), plain.finish, plain.usage) == (meaning(message), reply.finish, usage)


def spoil(body, route, value):
    """Put `value` somewhere in `body`, at a place that the numbers in `route` choose."""
    if not route or not body or not isinstance(body, dict | list):
        return value
    key = list(body if isinstance(body, dict) else range(len(body)))[route[0] % len(body)]
    copy = body.copy()
    copy[key] = spoil(body[key], route[1:], value)
    return copy


@each_codec
@seeded
@given(conversations(), st.lists(counts, min_size=1, max_size=6), values)
@example(Request(messages=(Message.of("user", "hi"),)), [0], [1])
def test_a_spoilt_request_is_refused_or_can_be_sent_anywhere(codec, request_, route, value):
    streaming = {"stream_options": {}, "stream": True} if codec.name == "chat" else {}
    try:
        request = codec.read_request(spoil(streaming | codec.translate(request_, MODEL), route, value))
    except SHAPE_ERRORS:
        return
    for other in map(CODECS.load, PROTOCOLS):
        with suppress(MalformedRequest):
            assert prepare(request, Originals(), MODEL, other, CONNECTION)[0].path.startswith("/")


@each_codec
@seeded
@given(turns(), st.lists(counts, min_size=1, max_size=6), values)
def test_a_spoilt_reply_is_an_error_or_can_be_stored(codec, turn, route, value):
    body = codec.write_reply(Reply(message=turn, usage=Usage(input=1)), Request(messages=()))
    try:
        reply = codec.read_reply(spoil(body, route, value))
    except (UpstreamError, *SHAPE_ERRORS):
        return
    assert Reply.model_validate_json(reply.model_dump_json()) == reply
