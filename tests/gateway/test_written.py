"""A message is written for its provider once, and each request still has all that it should."""

import json
import weakref

import pytest

from proctor.core.conversation import Image, Message, Request, Text, ToolCall, ToolResult, once_per_message
from proctor.core.variant import Model, Provider
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.written import encoded
from proctor.gateway.providers import ProviderConnection
from proctor.gateway.translation import Originals, prepare

PICTURE = Image(url="data:image/png;base64,AAAA")
MESSAGES = (
    Message.of("system", "Be brief."),
    Message.of("user", 'Read "é".\n'),
    Message(
        role="assistant",
        parts=(ToolCall(id="a", name="read", arguments='{"path": "é"}'), ToolCall(id="b", name="read", arguments="{")),
    ),
    Message(role="tool", parts=(ToolResult(call_id="a", content=(Text(text="A picture."), PICTURE)),)),
    Message(role="tool", parts=(ToolResult(call_id="b", content=(Text(text="Error."),), is_error=True),)),
    Message(role="assistant", parts=()),
    Message.of("user", "Go on."),
)


def body_for(protocol, messages):
    connection = ProviderConnection("own", "http://127.0.0.1", protocol, Provider(), None, None, False)
    model = Model(provider="own", name="m", temperature=0.5)
    return prepare(Request(messages=messages), Originals(), model, CODECS.load(protocol), connection)[0].body


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_growing_conversation_is_sent_as_a_new_one_would_be(protocol):
    for length in range(1, len(MESSAGES) + 1):
        unseen = tuple(message.model_copy() for message in MESSAGES[:length])
        wanted = json.dumps(body_for(protocol, unseen), ensure_ascii=False, separators=(",", ":"))
        assert encoded(body_for(protocol, MESSAGES[:length])).decode() == wanted
    assert "invalid_json" in wanted


def test_a_chat_request_is_mended_each_time():
    for _ in range(2):
        sent = json.loads(encoded(body_for("chat", MESSAGES)))["messages"]
        assert [m["role"] for m in sent] == ["system", "user", "assistant", "tool", "tool", "user", "assistant", "user"]
        assert sent[2]["tool_calls"][1]["function"]["arguments"] == '{"invalid_json": "{"}'
        assert sent[5]["content"] == [{"type": "image_url", "image_url": {"url": PICTURE.url}}]
        assert sent[6]["content"] == "(no reply)"


def test_what_is_kept_for_a_message_goes_with_it():
    words = once_per_message(lambda message: set(message.text.split()))
    message = Message.of("user", "one two")
    kept = weakref.ref(words(message))
    assert words(message) is kept()
    del message
    assert kept() is None
    # New messages often get the address of one that is gone.
    assert [words(Message.of("user", word)) for word in "abc"] == [{"a"}, {"b"}, {"c"}]
