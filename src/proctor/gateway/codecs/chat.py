"""OpenAI's Chat Completions, as its many imitators speak it too."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from proctor.core.conversation import (
    Finish,
    Image,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    Wire,
)
from proctor.core.text import storable
from proctor.core.variant import Model
from proctor.gateway.codecs import sse
from proctor.gateway.codecs.base import Codec, Json, Outgoing, StreamReader
from proctor.gateway.errors import UpstreamError

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "refusal"}


class Chat:
    name = "chat"

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read_request(self, body: Json) -> Request:
        functions = (tool.get("function") or tool[tool["type"]] for tool in body.get("tools") or ())
        return Request(
            messages=tuple(map(_read_message, body["messages"])),
            tools=tuple(
                ToolSpec(name=f["name"], description=f.get("description") or "", parameters=f.get("parameters") or {})
                for f in functions
            ),
            stream=bool(body.get("stream")),
            wire=Wire(protocol=self.name, body=body),
        )

    def write_request(self, request: Request, model: Model, key: str | None, *, is_vendor: bool) -> Outgoing:
        if request.wire and request.wire.protocol == self.name:
            body = dict(request.wire.body)
        else:
            body = {"messages": [wire for message in request.messages for wire in _write_message(message)]}
            if request.tools:
                body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
        body["model"] = model.name
        if request.stream:
            body["stream"] = True
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        if model.temperature is not None:
            body["temperature"] = model.temperature
        if model.max_output_tokens:
            body.pop("max_tokens", None)
            body.pop("max_completion_tokens", None)
            # OpenAI's newer models refuse the old name, and many other servers know only that one.
            newer = is_vendor and model.provider == "openai"
            body["max_completion_tokens" if newer else "max_tokens"] = model.max_output_tokens
        if model.thinking:
            body["reasoning_effort"] = "none" if model.thinking == "off" else model.thinking
        return Outgoing("/chat/completions", {"Authorization": f"Bearer {key}"} if key else {}, body | model.extra)

    def read_reply(self, body: Json) -> Reply:
        _raise_error_in(body)
        choice = body["choices"][0]
        return _reply(choice["message"], choice.get("finish_reason"), body.get("usage"), body.get("model"))

    def write_reply(self, reply: Reply, request: Request) -> Json:
        choice = {"index": 0, "message": next(_write_message(reply.message)), "finish_reason": _finish(reply)}
        return _envelope("chat.completion", reply) | {"choices": [choice], "usage": _write_usage(reply.usage)}

    def stream_reader(self) -> StreamReader:
        return _StreamReader()

    def write_stream(self, reply: Reply, request: Request) -> Iterator[bytes]:
        envelope, delta = _envelope("chat.completion.chunk", reply), next(_write_message(reply.message))
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield sse.encode(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        last = {"index": 0, "delta": {}, "finish_reason": _finish(reply)}
        yield sse.encode(envelope | {"choices": [last], "usage": _write_usage(reply.usage)})
        yield b"data: [DONE]\n\n"

    def write_error(self, status: int, message: str) -> Json:
        return {"error": {"message": message, "type": "api_error" if status >= 500 else "invalid_request_error"}}


class _StreamReader:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}
        self._finish: str | None = None
        self._usage: Json | None = None
        self._model: str | None = None
        self.done = False

    def feed(self, event: sse.ServerEvent) -> None:
        if event.data.strip() == "[DONE]":
            self.done = True
            return
        chunk = json.loads(event.data)
        _raise_error_in(chunk)
        self._model = chunk.get("model") or self._model
        # Some servers follow the real counts with a chunk of zeros.
        if (usage := chunk.get("usage")) and (usage.get("prompt_tokens") or usage.get("completion_tokens")):
            self._usage = (self._usage or {}) | {name: value for name, value in usage.items() if value}
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                self._add(choice.get("delta") or {})

    def finish(self) -> Reply:
        if not self._finish and not (self.done and (self._texts or self._calls)):
            raise UpstreamError("outage", "the stream ended before the reply did", billed=True)
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        return _reply(message | {"tool_calls": self._calls}, self._finish, self._usage, self._model)

    def _add(self, delta: Json) -> None:
        for name in ("content", "refusal", *_REASONING_FIELDS):
            if delta.get(name):
                self._texts.setdefault(name, []).append(delta[name])
        for piece in delta.get("tool_calls") or ():
            call, function = self._call_at.get(piece.get("index")), piece.get("function") or {}
            # Some servers give every call the same index, or none, and only a new id tells them apart.
            if call is None or (piece.get("id") and piece["id"] != call["id"] and function.get("name")):
                call = {"id": piece.get("id"), "function": {"name": "", "arguments": ""}}
                self._call_at[piece.get("index")] = call
                self._calls.append(call)
            call["function"]["name"] = function.get("name") or call["function"]["name"]
            call["function"]["arguments"] += _arguments(function.get("arguments"))


def _raise_error_in(body: Json) -> None:
    """Some servers send a failure with status 200."""
    choices = body.get("choices") or [{}]
    error = body.get("error") or choices[0].get("error")
    if error or choices[0].get("finish_reason") == "error":
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
        raise UpstreamError.from_response(status, json.dumps({"error": error or "the reply failed"}).encode())


def _reply(wire: Json, finish: str | None, usage: Json | None, model: str | None) -> Reply:
    message = _read_message(wire | {"role": "assistant"})
    usual: Finish = "refusal" if wire.get("refusal") else "tool_calls" if message.tool_calls else "stop"
    return Reply(message=message, finish=_FINISHES.get(finish or "", usual), usage=_read_usage(usage), served_by=model)


def _read_message(wire: Json) -> Message:
    role = {"developer": "system", "function": "tool"}.get(wire["role"], wire["role"])
    content = _read_content(wire.get("content") or wire.get("refusal"))
    if role == "tool":
        return Message(role="tool", parts=(ToolResult(call_id=wire.get("tool_call_id") or "", content=content),))
    field = next((name for name in _REASONING_FIELDS if isinstance(wire.get(name), str) and wire[name]), None)
    parts: list[Part] = [Reasoning(text=storable(wire[field]), origin=field)] if field else []
    parts += content
    for index, call in enumerate(wire.get("tool_calls") or ()):
        function = call.get("function") or call["custom"]
        arguments = storable(_arguments(function.get("arguments", function.get("input"))))
        parts.append(
            ToolCall(id=call.get("id") or f"call_{index}", name=storable(function["name"]), arguments=arguments)
        )
    return Message(role=role, parts=tuple(parts))


def _arguments(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _read_content(content: Any) -> tuple[Text | Image, ...]:
    if not content or isinstance(content, str):
        return (Text(text=storable(content)),) if content else ()
    return tuple(
        Image(url=part["image_url"]["url"])
        if part["type"] == "image_url"
        else Text(text=storable(part.get("text", f"[{part['type']}]")))
        for part in content
    )


def _write_message(message: Message) -> Iterator[Json]:
    for result in message.tool_results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    if message.role == "tool":
        return
    wire: Json = {"role": message.role, "content": message.text}
    if any(isinstance(part, Image) for part in message.parts):
        wire["content"] = [
            {"type": "text", "text": p.text}
            if isinstance(p, Text)
            else {"type": "image_url", "image_url": {"url": p.url}}
            for p in message.parts
            if isinstance(p, Text | Image)
        ]
    wire |= {p.origin: p.text for p in message.parts if isinstance(p, Reasoning) and p.origin in _REASONING_FIELDS}
    if calls := message.tool_calls:
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    yield wire


def _read_usage(usage: Json | None) -> Usage | None:
    # A prompt always has tokens, so a server that says 0 has not counted.
    if not usage or not usage.get("prompt_tokens"):
        return None
    details = usage.get("prompt_tokens_details") or {}
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
    prompt, output = usage["prompt_tokens"], usage.get("completion_tokens") or 0
    # Some servers count reasoning in the total alone, and bill it as output all the same.
    output = max(output, (usage.get("total_tokens") or 0) - prompt)
    return Usage(input=max(prompt - read - written, 0), cache_read=read, cache_write=written, output=output)


def _write_usage(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    return {
        "prompt_tokens": usage.total - usage.output,
        "completion_tokens": usage.output,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
    }


def _finish(reply: Reply) -> str:
    return "content_filter" if reply.finish == "refusal" else reply.finish


def _envelope(kind: str, reply: Reply) -> Json:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": reply.served_by or "",
    }


CODEC: Codec = Chat()
