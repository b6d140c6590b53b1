"""Writing a stream in a client's protocol: text and reasoning as they come, and the rest when the reply is whole."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from proctor.core.conversation import Message, Reasoning, Reply, Request, Text
from proctor.core.values import Json
from proctor.gateway.codecs import sse
from proctor.gateway.codecs.base import Codec
from proctor.gateway.streaming.events import Delta, Kind

_EMPTY = Reply(message=Message(role="assistant", parts=()))
_COMMENT = b": keep-alive\n\n"
_CODEX_PATIENCE = 240
"""Seconds, somewhat under the five minutes after which Codex gives up on a stream without events."""


class StreamWriter(ABC):
    """Writes one streamed reply. Each method returns the bytes to send.

    The codec writes the stream's end, which is then adjusted to follow what has already been sent.
    """

    def __init__(self, codec: Codec, request: Request) -> None:
        self._codec = codec
        self._request = request
        self._has_begun = False
        self._blocks: list[tuple[Kind, list[str]]] = []
        self._blank = ""

    def add(self, delta: Delta) -> bytes:
        written = self._begin_once()
        if self._blocks and self._blocks[-1][0] == delta.kind:
            text = delta.text
        elif not delta.text.strip():
            # Anthropic refuses a history in which a block is blank.
            self._blank += delta.text if delta.kind == "text" else ""
            return written
        else:
            written += self._close_block() if self._blocks else b""
            self._blocks.append((delta.kind, []))
            written += self._open_block(delta.kind)
            text = delta.text
            if delta.kind == "text":
                text, self._blank = self._blank + text, ""
        self._blocks[-1][1].append(text)
        return written + self._delta(delta.kind, text)

    def finish(self, reply: Reply) -> bytes:
        if not self._has_begun:
            return b"".join(self._codec.write_stream(reply, self._request))
        written, parts = b"", reply.message.parts
        if self._sent("reasoning"):
            parts = tuple(part for part in parts if not isinstance(part, Reasoning))
        if sent := self._sent("text"):
            whole, self._blank = "".join(part.text for part in parts if isinstance(part, Text)), ""
            if whole.startswith(sent) and whole != sent:
                written += self.add(Delta("text", whole.removeprefix(sent)))
            parts = tuple(part for part in parts if not isinstance(part, Text))
        written += self._close_block() if self._blocks else b""
        rest = reply.model_copy(update={"message": reply.message.model_copy(update={"parts": parts})})
        return written + b"".join(map(self._fitted, self._events_of(rest)))

    @abstractmethod
    def keep_alive(self, *, is_first: bool) -> bytes:
        """Return bytes that this protocol's clients ignore. `is_first` says that nothing of the reply has been sent."""

    def error(self, body: Json) -> bytes:
        return sse.encode(body)

    def _begin_once(self) -> bytes:
        written = b"" if self._has_begun else self._begin()
        self._has_begun = True
        return written

    def _sent(self, kind: Kind) -> str:
        return "".join(piece for own, pieces in self._blocks if own == kind for piece in pieces)

    def _events_of(self, reply: Reply) -> Iterator[sse.ServerEvent]:
        return sse.EventSplitter().feed(b"".join(self._codec.write_stream(reply, self._request)))

    def _begin(self) -> bytes:
        return b""

    def _open_block(self, kind: Kind) -> bytes:
        return b""

    def _close_block(self) -> bytes:
        return b""

    @abstractmethod
    def _delta(self, kind: Kind, text: str) -> bytes: ...

    @abstractmethod
    def _fitted(self, event: sse.ServerEvent) -> bytes:
        """Return an event of the codec's whole stream as it must be after what has been sent."""


class _ChatWriter(StreamWriter):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._identity = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}

    def keep_alive(self, *, is_first: bool) -> bytes:
        return _COMMENT

    def _begin(self) -> bytes:
        return self._chunk({"role": "assistant"})

    def _delta(self, kind: Kind, text: str) -> bytes:
        return self._chunk({"content" if kind == "text" else "reasoning_content": text})

    def _chunk(self, delta: Json) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": None}
        return sse.encode(self._identity | {"object": "chat.completion.chunk", "model": "", "choices": [choice]})

    def _fitted(self, event: sse.ServerEvent) -> bytes:
        if event.data == "[DONE]":
            return as_bytes(event)
        chunk = json.loads(event.data)
        # Clients join the pieces of every field, the role's too.
        chunk["choices"][0]["delta"].pop("role", None)
        return sse.encode(chunk | self._identity)


class _GeminiWriter(StreamWriter):
    def keep_alive(self, *, is_first: bool) -> bytes:
        # Google's Python SDK takes a comment for an error.
        return b"\n\n"

    def _delta(self, kind: Kind, text: str) -> bytes:
        part = {"text": text} if kind == "text" else {"text": text, "thought": True}
        return sse.encode({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]})

    def _fitted(self, event: sse.ServerEvent) -> bytes:
        return as_bytes(event)


class _MessagesWriter(StreamWriter):
    def keep_alive(self, *, is_first: bool) -> bytes:
        return self._event("ping")

    def error(self, body: Json) -> bytes:
        return sse.encode(body, "error")

    def _begin(self) -> bytes:
        return as_bytes(next(self._events_of(_EMPTY)))

    def _open_block(self, kind: Kind) -> bytes:
        block = (
            {"type": "text", "text": ""} if kind == "text" else {"type": "thinking", "thinking": "", "signature": ""}
        )
        return self._in_block("content_block_start", content_block=block)

    def _delta(self, kind: Kind, text: str) -> bytes:
        field = "text" if kind == "text" else "thinking"
        return self._in_block("content_block_delta", delta={"type": f"{field}_delta", field: text})

    def _close_block(self) -> bytes:
        stop = self._in_block("content_block_stop")
        if self._blocks[-1][0] == "text":
            return stop
        (block,) = self._codec.write_reply(_reply_of("reasoning", "."), self._request)["content"]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return self._in_block("content_block_delta", delta=signature) + stop

    def _fitted(self, event: sse.ServerEvent) -> bytes:
        data = json.loads(event.data)
        if "index" in data:
            data["index"] += len(self._blocks)
        return b"" if event.name == "message_start" else sse.encode(data, event.name)

    def _in_block(self, name: str, **fields: Any) -> bytes:
        return self._event(name, index=len(self._blocks) - 1, **fields)

    def _event(self, name: str, **fields: Any) -> bytes:
        return sse.encode({"type": name, **fields}, name)


class _ResponsesWriter(StreamWriter):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self._id = f"resp_{uuid.uuid4().hex}"
        self._items: list[Json] = []
        self._number = -1
        self._comments_until = time.monotonic() + _CODEX_PATIENCE

    def keep_alive(self, *, is_first: bool) -> bytes:
        # OpenAI's SDK takes no event before the opening one, but Codex does not count a comment as a sign of life.
        if is_first and time.monotonic() < self._comments_until:
            return _COMMENT
        return self._event("keepalive")

    def error(self, body: Json) -> bytes:
        error = body["error"] | {"code": body["error"].get("code") or "invalid_prompt"}
        return self._begin_once() + self._event("response.failed", response=self._response("failed") | {"error": error})

    def _begin(self) -> bytes:
        return self._event("response.created", response=self._response("in_progress"))

    def _response(self, status: str) -> Json:
        return self._codec.write_reply(_EMPTY, self._request) | {"id": self._id, "status": status}

    def _open_block(self, kind: Kind) -> bytes:
        item = self._item(kind, ".")
        self._items.append(item)
        added = self._event(
            "response.output_item.added", output_index=len(self._items) - 1, item=item | {"content": []}
        )
        return added + self._in_item("response.content_part.added", part=item["content"][0] | {"text": ""})

    def _delta(self, kind: Kind, text: str) -> bytes:
        if kind == "reasoning":
            return self._in_item("response.reasoning_text.delta", delta=text)
        return self._in_item("response.output_text.delta", delta=text, logprobs=[])

    def _close_block(self) -> bytes:
        (kind, pieces), index = self._blocks[-1], len(self._items) - 1
        item = self._items[index] = self._item(kind, "".join(pieces)) | {"id": self._items[index]["id"]}
        (part,) = item["content"]
        return (
            self._in_item(f"response.{part['type']}.done", text=part["text"], logprobs=[])
            + self._in_item("response.content_part.done", part=part)
            + self._event("response.output_item.done", output_index=index, item=item)
        )

    def _fitted(self, event: sse.ServerEvent) -> bytes:
        if event.name == "response.created":
            return b""
        data = json.loads(event.data)
        if "output_index" in data:
            data["output_index"] += len(self._items)
        if "response" in data:
            data["response"] |= {"id": self._id, "output": self._items + data["response"]["output"]}
        return self._event(event.name, **data)

    def _item(self, kind: Kind, text: str) -> Json:
        item: Json = self._codec.write_reply(_reply_of(kind, text), self._request)["output"][0]
        return item

    def _in_item(self, name: str, **fields: Any) -> bytes:
        at = {"output_index": len(self._items) - 1, "item_id": self._items[-1]["id"], "content_index": 0}
        return self._event(name, **at, **fields)

    def _event(self, name: str, /, **fields: Any) -> bytes:
        self._number += 1
        return sse.encode(fields | {"type": name, "sequence_number": self._number}, name)


_WRITERS: dict[str, type[StreamWriter]] = {
    "chat": _ChatWriter,
    "gemini": _GeminiWriter,
    "messages": _MessagesWriter,
    "responses": _ResponsesWriter,
}


def writer_for(codec: Codec, request: Request) -> StreamWriter | None:
    """Return a protocol's stream writer, or None for a plugin's protocol, whose translated replies are sent whole."""
    return _WRITERS[codec.name](codec, request) if codec.name in _WRITERS else None


def as_bytes(event: sse.ServerEvent) -> bytes:
    lines = [f"event: {event.name}"] if event.name else []
    lines += (f"data: {line}" for line in event.data.split("\n"))
    return "\n".join([*lines, "", ""]).encode()


def _reply_of(kind: Kind, text: str) -> Reply:
    part = Text(text=text) if kind == "text" else Reasoning(text=text)
    return Reply(message=Message(role="assistant", parts=(part,)))
