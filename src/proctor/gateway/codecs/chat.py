"""OpenAI's Chat Completions protocol, including the variations of compatible servers."""

import json
import time
import uuid
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

from proctor.core.conversation import (
    Finish,
    Image,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Sampling,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    once_per_message,
)
from proctor.core.text import storable
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway import servers
from proctor.gateway.codecs import accounting, openai, sse
from proctor.gateway.codecs.base import Codec, Outgoing, StreamReader
from proctor.gateway.codecs.shared import (
    Losses,
    accepted_arguments,
    checked,
    cut_off,
    freeform_tool,
    function_tool,
    json_arguments,
    present,
    raise_error,
    split_system,
    text_parts,
    unknown_fields,
    with_images_apart,
    with_tools,
)
from proctor.gateway.codecs.written import mended, written
from proctor.gateway.errors import UpstreamError

_TRANSLATED = """messages tools stream stream_options model temperature top_p max_tokens max_completion_tokens stop
    tool_choice parallel_tool_calls response_format"""
_HINTS = f"""{openai.HINTS} reasoning_effort verbosity seed frequency_penalty presence_penalty top_k min_p logprobs
    prediction thinking enable_thinking chat_template_kwargs usage provider return_token_ids"""
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_IN_CONTENT = "chat/content"
"""The origin of reasoning that came as a part of `content`, as Mistral's does."""
_MESSAGE_FIELDS = servers.NOT_FOR_HISTORY.union(
    _REASONING_FIELDS, ("role", "content", "refusal", "name", "index", "tool_calls", "reasoning_details")
)
_CALL_FIELDS = ("id", "type", "index", "function", "custom")
_FUNCTION_FIELDS = ("name", "arguments", "input")
_NO_REPLY = "(no reply)"
"""Replaces an empty assistant message, which some servers refuse."""
_GROWING_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_FINISHES: dict[str, Finish] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_PLAIN_FIELDS = frozenset({"role", "content", "tool_call_id"})
_PLAIN_MESSAGES: WeakValueDictionary[tuple[object, ...], Message] = WeakValueDictionary()
"""A cache of the plain-text messages that have been read. Each entry lasts as long as a trial holds its message."""
_FAILURES = ("error", "abort", "aborted", "insufficient_system_resource")
"""The finish reasons with which the server says that it gave up, so the text is not the model's whole reply."""


class Chat:
    name = "chat"

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read_request(self, body: Json, path: str = "") -> Request:
        losses = Losses()
        losses.sort_fields({k: v for k, v in body.items() if (k, v) != ("n", 1)}, _TRANSLATED, _HINTS)
        stop, form = body.get("stop") or (), body.get("response_format") or {}
        return Request(
            messages=tuple(_recall_message(message, losses) for message in body["messages"]),
            tools=tuple(_read_tool(tool, losses) for tool in body.get("tools") or ()),
            stream=bool(body.get("stream")),
            sampling=Sampling(
                max_output_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
                stop=(stop,) if isinstance(stop, str) else stop,
                **openai.read_sampling(body, form | form.get("json_schema", {}), losses),
            ),
            wire=losses.wire(self.name, body),
        )

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        return with_tools(
            body, [tool for tool in body.get("tools") or () if _read_tool(tool, Losses()).name in allowed]
        )

    def translate(self, request: Request, model: Model) -> Json:
        sampling = request.sampling
        body = openai.write_sampling(request) | present(
            messages=_write_messages(request.messages),
            tools=[{"type": "function", "function": openai.write_function(tool)} for tool in request.tools],
            max_tokens=sampling.max_output_tokens,
            stop=list(sampling.stop),
        )
        if model.provider == "openrouter" and model.name.startswith("anthropic/"):
            # Claude caches only when asked.
            body["cache_control"] = {"type": "ephemeral"}
        if sampling.forced_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": sampling.forced_tool}}
        if schema := sampling.json_schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        elif schema is not None:
            body["response_format"] = {"type": "json_object"}
        return body

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        body = body | present(model=model.name, temperature=model.temperature)
        if "messages" in body:
            body["messages"] = mended(body["messages"], _as_accepted)
        if stream:
            body["stream"] = True
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        if model.max_output_tokens:
            body.pop("max_completion_tokens", None)
            body["max_tokens"] = model.max_output_tokens
        if is_vendor and model.provider == "openai" and "max_tokens" in body:
            # OpenAI's newer models refuse the old name, and many other servers know only that one.
            body["max_completion_tokens"] = body.pop("max_tokens")
        if model.thinking:
            body["reasoning_effort"] = openai.effort(model.thinking)
        return Outgoing("/chat/completions", openai.headers(key), body)

    def read_reply(self, body: Json) -> Reply:
        totals = _Totals()
        totals.add(body)
        _raise_error_in(body, totals)
        choice = body["choices"][0]
        totals.tokens.add(body, choice)
        return totals.reply(choice["message"], choice.get("finish_reason"))

    def write_reply(self, reply: Reply, request: Request) -> Json:
        choice = {"index": 0, "message": _write_answer(reply.message), "finish_reason": _finish(reply)}
        return _envelope("chat.completion", reply) | {"choices": [choice], "usage": _write_usage(reply.usage)}

    def stream_reader(self) -> StreamReader:
        return _ChatStreamReader()

    def write_stream(self, reply: Reply, request: Request) -> Iterator[bytes]:
        envelope, delta = _envelope("chat.completion.chunk", reply), _write_answer(reply.message)
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield sse.encode(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        last = {"index": 0, "delta": {}, "finish_reason": _finish(reply)}
        yield sse.encode(envelope | {"choices": [last], "usage": _write_usage(reply.usage)})
        yield b"data: [DONE]\n\n"

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json:
        return openai.error(status, message, overflow=overflow)


class _TokenReader:
    """Collects token ids and log-probabilities. vLLM sends ids beside the text, and llama.cpp with the latter."""

    def __init__(self) -> None:
        self._prompt: list[int] = []
        self._ids: list[int] = []
        self._logprobs: list[float] = []

    def add(self, body: Json, choice: Json) -> None:
        entries = (choice.get("logprobs") or {}).get("content") or ()
        self._prompt = body.get("prompt_token_ids") or choice.get("prompt_token_ids") or self._prompt
        self._ids += choice.get("token_ids") or [entry["id"] for entry in entries if "id" in entry]
        self._logprobs += [entry.get("logprob") for entry in entries]

    def finish(self) -> Tokens | None:
        # JSON has no infinity, so a server may send null in its place.
        logprobs = None if None in self._logprobs else self._logprobs
        found = present(prompt_ids=self._prompt, ids=self._ids, logprobs=logprobs)
        return Tokens(**found) if found else None


class _Totals:
    """Collects the usage, model and service tier of a reply, or of its chunks."""

    def __init__(self) -> None:
        self._counts: Json = {}
        self._model: str | None = None
        self._tier: str | None = None
        self.tokens = _TokenReader()

    @property
    def usage(self) -> Usage | None:
        return accounting.read_usage(self._counts)

    def add(self, body: Json) -> None:
        self._model = body.get("model") or self._model
        for path in servers.CHAT_USAGE:
            counts = accounting.at(body, path) or {}
            # Some servers follow the real counts with a chunk of zeros.
            self._counts |= {name: value for name, value in counts.items() if value or name not in self._counts}
        self._tier = accounting.service_tier(body.get("service_tier"), self._counts.get("service_tier"), self._tier)

    def reply(self, wire: Json, finish: str | None) -> Reply:
        message = _read_message(wire | {"role": "assistant"}, Losses())
        usual: Finish = "refusal" if wire.get("refusal") else "tool_calls" if message.tool_calls else "stop"
        reply = Reply(
            message=message,
            finish=_FINISHES.get(finish or "", usual),
            usage=self.usage,
            served_by=self._model,
            tokens=self.tokens.finish(),
            billed_usd=accounting.billed_usd(self._counts),
            service_tier=self._tier,
        )
        return checked(reply, announces_calls=finish == "tool_calls")


class _ChatStreamReader:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}
        self._unknown: Json = {}
        self._finish: str | None = None
        self._totals = _Totals()
        self.done = False

    @property
    def usage(self) -> Usage | None:
        return self._totals.usage

    def feed(self, event: sse.ServerEvent) -> None:
        if event.data.strip() == "[DONE]":
            self.done = True
            return
        chunk = json.loads(event.data)
        self._totals.add(chunk)
        # OpenRouter may follow a reply that has reached its output limit with an error which says so.
        if self._finish != "length":
            _raise_error_in(chunk, self._totals)
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                self._add(choice.get("delta") or {})
                self._totals.tokens.add(chunk, choice)

    def finish(self) -> Reply:
        if not self._finish and not (self.done and (self._texts or self._calls)):
            raise cut_off()
        message: Json = self._unknown | {name: "".join(pieces) for name, pieces in self._texts.items()}
        if thought := message.pop(_IN_CONTENT, None):
            message["content"] = [_thinking_part(thought), {"type": "text", "text": message.get("content")}]
        message |= {"tool_calls": self._calls, "reasoning_details": self._details}
        return self._totals.reply(message, self._finish)

    def _add(self, delta: Json) -> None:
        for name in ("content", "refusal", *_REASONING_FIELDS):
            if isinstance(delta.get(name), list):
                for part in _read_content(delta[name], Losses()):
                    if not isinstance(part, Image):
                        self._texts.setdefault(name if part.type == "text" else _IN_CONTENT, []).append(part.text)
            elif delta.get(name):
                self._texts.setdefault(name, []).append(delta[name])
        _add_unknown(self._unknown, delta, _MESSAGE_FIELDS)
        for piece in delta.get("reasoning_details") or ():
            _add_detail(self._details, piece)
        for piece in delta.get("tool_calls") or ():
            call, function = self._call_at.get(piece.get("index")), piece.get("function") or piece.get("custom") or {}
            # Some servers give every call the same index, or none, and only a new id tells them apart.
            if call is None or (piece.get("id") and piece["id"] != call["id"] and function.get("name")):
                kind = "custom" if piece.get("custom") and not piece.get("function") else "function"
                call = {"id": piece.get("id"), kind: {"name": "", "arguments": ""}}
                self._call_at[piece.get("index")] = call
                self._calls.append(call)
            so_far = call.get("custom") or call["function"]
            so_far["name"] = function.get("name") or so_far["name"]
            so_far["arguments"] += _arguments(function)
            _add_unknown(call, piece, _CALL_FIELDS)
            _add_unknown(so_far, function, _FUNCTION_FIELDS)


def _add_unknown(whole: Json, piece: Json, known: Collection[str] = ()) -> None:
    """Join streamed fields as SDKs do: texts and lists grow, and objects merge. A repeated value is kept once."""
    for name, value in piece.items():
        if name in known or value is None or value == (so_far := whole.get(name)):
            continue
        if isinstance(value, dict) and isinstance(so_far, dict):
            _add_unknown(so_far, value)
        elif isinstance(value, str | list) and type(value) is type(so_far):
            whole[name] += value
        else:
            whole[name] = value


def _add_detail(details: list[Json], piece: Json) -> None:
    """Add a streamed piece of `reasoning_details`.

    Text and summaries come in pieces, and a signature ends the block that it signs. Other kinds come whole.
    """
    last, field = details[-1] if details else {}, _GROWING_DETAILS.get(piece.get("type", ""))
    same_block = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if field and same_block and not (last.get("signature") and piece.get(field)):
        last |= present(**piece) | {field: (last.get(field) or "") + (piece.get(field) or "")}
    else:
        details.append(dict(piece))


def _raise_error_in(body: Json, totals: _Totals) -> None:
    choice = (body.get("choices") or [{}])[0]
    error, reason = body.get("error") or choice.get("error"), choice.get("finish_reason")
    if not error and not reason:
        return
    # A proxy passes on the vendor's own reason, which may say more.
    cause = choice.get("native_finish_reason") or reason
    ending = {"code": cause, "message": f"the reply ended with {cause}"}
    is_usual = cause in ("stop", "length", "tool_calls")
    if cause and not is_usual and UpstreamError.from_reply(ending).trouble == "malformed_call":
        raise_error(ending, totals.usage)
    if error or reason in _FAILURES:
        raise_error(error or ending, totals.usage)


def _read_tool(tool: Json, losses: Losses) -> ToolSpec:
    if custom := tool.get("custom"):
        return freeform_tool(custom, (custom.get("format") or {}).get("grammar") or {})
    if function := tool.get("function"):
        return function_tool(function, function.get("parameters"), losses)
    return losses.foreign_tool(tool["type"])


def _recall_message(wire: Json, losses: Losses) -> Message:
    """Read a message, from the cache if it is plain text, since each request repeats the conversation."""
    key = (wire["role"], wire.get("content"), wire.get("tool_call_id"))
    if not (isinstance(key[1], str) and _PLAIN_FIELDS.issuperset(wire)):
        return _read_message(wire, losses)
    if (message := _PLAIN_MESSAGES.get(key)) is None:
        message = _PLAIN_MESSAGES[key] = _read_message(wire, losses)
    return message


def _read_message(wire: Json, losses: Losses) -> Message:
    role = {"developer": "system", "function": "tool"}.get(wire["role"], wire["role"])
    content = _read_content(wire.get("content") or wire.get("refusal"), losses)
    losses.untranslatable += [f"a message's {name}" for name in ("audio", "function_call") if wire.get(name)]
    losses.hints += [name for name in ("name", "reasoning_details") if wire.get(name)]
    if role == "tool":
        shown = tuple(part for part in content if not isinstance(part, Reasoning))
        return Message(role="tool", parts=(ToolResult(call_id=wire.get("tool_call_id") or "", content=shown),))
    field = next((name for name in _REASONING_FIELDS if isinstance(wire.get(name), str) and wire[name]), None)
    parts: list[Part] = [Reasoning(text=storable(wire[field]), origin=field)] if field else []
    if details := wire.get("reasoning_details"):
        # OpenRouter's signed reasoning, which it needs back unchanged for the model to go on after a tool call.
        parts.append(Reasoning(text="", origin=Chat.name, signature=json.dumps(details)))
    parts += content
    parts += (_read_call(call, index) for index, call in enumerate(wire.get("tool_calls") or ()))
    unknown = unknown_fields(Chat.name, wire, _MESSAGE_FIELDS) if role == "assistant" else None
    return Message(role=role, parts=tuple(parts), unknown=unknown)


def _read_call(call: Json, index: int) -> ToolCall:
    function = call.get("function") or call["custom"]
    others = {name: value for name, value in call.items() if name not in _CALL_FIELDS}
    others["function"] = present(**{name: value for name, value in function.items() if name not in _FUNCTION_FIELDS})
    return ToolCall(
        id=call.get("id") or f"call_{index}",
        name=storable(function.get("name") or ""),
        arguments=storable(_arguments(function)),
        freeform=not call.get("function"),
        unknown=unknown_fields(Chat.name, present(**others)),
    )


def _arguments(function: Json) -> str:
    value = function.get("arguments", function.get("input"))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _read_content(content: Any, losses: Losses) -> tuple[Text | Image | Reasoning, ...]:
    if not content or isinstance(content, str):
        return text_parts(content)
    parts: list[Text | Image | Reasoning] = []
    for part in content:
        if part["type"] == "image_url":
            parts.append(Image(url=part["image_url"]["url"]))
        elif part["type"] in ("text", "refusal"):
            parts += text_parts(part[part["type"]])
        elif part["type"] == "thinking":
            pieces = _read_content(part["thinking"], Losses())
            parts.append(Reasoning(text="".join(p.text for p in pieces if isinstance(p, Text)), origin=_IN_CONTENT))
        else:
            parts.append(losses.foreign_content(part["type"]))
    return tuple(parts)


def _thinking_part(text: str) -> Json:
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def _as_accepted(message: Json) -> Json:
    """Return a message with what servers refuse in a history repaired: invalid tool calls, and an empty reply."""
    if message.get("role") != "assistant":
        return message
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [_call_as_accepted(call) for call in calls]}
    is_empty = not any(message.get(name) for name in ("content", "refusal", "audio", "function_call"))
    return message | {"content": _NO_REPLY} if is_empty else message


def _call_as_accepted(call: Json) -> Json:
    if not (function := call.get("function")):
        return call
    mended = {"name": function.get("name") or "unnamed", "arguments": accepted_arguments(function.get("arguments", ""))}
    return call | {"function": function | mended}


def _write_messages(messages: tuple[Message, ...]) -> list[Json]:
    # Many chat templates take one system message, and only at the start.
    system, rest = split_system(messages)
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, *chain.from_iterable(map(_written, with_images_apart(rest)))]


@once_per_message
def _written(message: Message) -> list[Json]:
    return written(_write_message(message), _as_accepted)


def _write_answer(message: Message) -> Json:
    wire = next(_write_message(message))
    for call, sent in zip(message.tool_calls, wire.get("tool_calls", ()), strict=True):
        if call.freeform:
            del sent["function"]
            sent |= {"type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return wire


def _write_message(message: Message) -> Iterator[Json]:
    for result in message.tool_results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    if message.role == "tool":
        return
    wire: Json = message.unknown_in(Chat.name) | {"role": message.role, "content": message.text}
    if any(isinstance(part, Image) for part in message.parts):
        wire["content"] = [
            {"type": "text", "text": p.text}
            if isinstance(p, Text)
            else {"type": "image_url", "image_url": {"url": p.url}}
            for p in message.parts
            if isinstance(p, Text | Image)
        ]
    if thoughts := [part for part in message.parts if isinstance(part, Reasoning) and part.text]:
        origin, thought = thoughts[0].origin, "\n".join(thought.text for thought in thoughts)
        if origin == _IN_CONTENT:
            said = [{"type": "text", "text": message.text}] if message.text else []
            wire["content"] = [_thinking_part(thought), *said]
        else:
            wire[origin if origin in _REASONING_FIELDS else _REASONING_FIELDS[0]] = thought
    for part in message.parts:
        if isinstance(part, Reasoning) and part.origin == Chat.name and part.signature:
            wire["reasoning_details"] = json.loads(part.signature)
    if calls := message.tool_calls:
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [_write_call(call) for call in calls]
    yield wire


def _write_call(call: ToolCall) -> Json:
    unknown = call.unknown_in(Chat.name)
    function = unknown.get("function", {}) | {"name": call.name, "arguments": json_arguments(call)}
    return unknown | {"id": call.id, "type": "function", "function": function}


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
