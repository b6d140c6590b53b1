"""Anthropic's Messages protocol."""

import json
import re
import uuid
from collections.abc import Collection, Iterator
from typing import Any

from proctor.core.conversation import (
    Finish,
    HourCacheUsage,
    Image,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    Sampling,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from proctor.core.text import storable
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs import accounting, sse
from proctor.gateway.codecs.base import Codec, Outgoing, StreamReader
from proctor.gateway.codecs.shared import (
    THINKING_BUDGETS,
    Losses,
    by_speaker,
    checked,
    cut_off,
    dump_arguments,
    function_tool,
    object_arguments,
    present,
    raise_error,
    split_data_url,
    split_system,
    text_parts,
    unknown_fields,
    user_turn,
    with_tools,
)
from proctor.gateway.errors import MalformedRequest

_TRANSLATED = "model messages system tools tool_choice stream max_tokens temperature top_p stop_sequences output_config"
_HINTS = "metadata thinking top_k service_tier context_management cache_control speed inference_geo diagnostics"
_FINISHES: dict[str, Finish] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "refusal": "refusal"}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}
_REDACTED = "messages/redacted"
_UNSIGNED = "unsigned"
"""The placeholder signature on reasoning from another protocol's model, since clients expect one."""
_BILLING_LINE = "x-anthropic-billing-header:"
_TAKES_A_BUDGET = re.compile(r"claude-3|claude-[a-z]+-4([-.][0-5])?(-\d{8}|@|$)|^(?!.*claude)")
_LACKS_XHIGH = re.compile(r"claude-[a-z]+-4[-.]6")
_BLOCK_FIELDS = ("type", "text", "thinking", "signature", "id", "name", "input", "partial_json")
_WITH_FIELDS = ("text", "thinking", "tool_use")
_FROM_THE_USER = ("image", "document", "search_result")
_STREAMED_FIELD = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Messages:
    name = "messages"

    def serves(self, path: str) -> bool:
        return path.endswith("/messages")

    def read_request(self, body: Json, path: str = "") -> Request:
        losses, choice, output = Losses(), body.get("tool_choice") or {}, body.get("output_config") or {}
        losses.sort_fields(body, _TRANSLATED, _HINTS)
        losses.sort_fields(output, "format", "effort task_budget")
        system = _read_blocks(body.get("system"), losses)
        messages = [Message(role="system", parts=system)] if system else []
        for wire in body["messages"]:
            parts = _read_blocks(wire["content"], losses)
            messages += user_turn(parts) if wire["role"] == "user" else [Message(role=wire["role"], parts=parts)]
        return Request(
            messages=tuple(messages),
            tools=tuple(_read_tool(tool, losses) for tool in body.get("tools") or ()),
            stream=bool(body.get("stream")),
            sampling=Sampling(
                temperature=body.get("temperature"),
                top_p=body.get("top_p"),
                max_output_tokens=body.get("max_tokens"),
                stop=body.get("stop_sequences") or (),
                tool_choice="required"
                if choice.get("type") == "any"
                else "none"
                if choice.get("type") == "none"
                else None,
                forced_tool=choice.get("name"),
                one_call=bool(choice.get("disable_parallel_tool_use")),
                json_schema=(output.get("format") or {}).get("schema"),
            ),
            wire=losses.wire(self.name, body),
        )

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        return with_tools(body, [tool for tool in body.get("tools") or () if tool.get("name") in allowed])

    def translate(self, request: Request, model: Model) -> Json:
        sampling, (system, rest) = request.sampling, split_system(request.messages)
        turns: list[Json] = [
            {"role": "assistant" if is_model else "user", "content": blocks}
            for is_model, parts in by_speaker(rest)
            if (blocks := [_write_block(part) for part in parts if _is_accepted(part)])
        ]
        body = present(
            system=[{"type": "text", "text": system}] if system else None,
            messages=turns,
            tools=[
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": {"type": "object"} | tool.parameters,
                }
                for tool in request.tools
            ],
            tool_choice=_write_choice(sampling) if request.tools else None,
            max_tokens=sampling.max_output_tokens or (4096 if "claude-3" in model.name else 32000),
            temperature=sampling.temperature,
            # Newer models refuse the two together.
            top_p=sampling.top_p if sampling.temperature is None and model.temperature is None else None,
            stop_sequences=list(sampling.stop),
        )
        if sampling.json_schema is not None:
            body["output_config"] = {
                "format": {"type": "json_schema", "schema": sampling.json_schema or {"type": "object"}}
            }
        # The system prompt is shared between trials. The mark before the last is where the previous call wrote.
        for marked in [body.get("system"), *[turn["content"] for turn in turns if turn["role"] == "user"][-2:]]:
            if marked:
                marked[-1]["cache_control"] = {"type": "ephemeral"}
        return body

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        body = body | present(model=model.name, max_tokens=model.max_output_tokens, stream=stream or None)
        body["messages"] = [_without_unsigned(turn) for turn in body.get("messages", ())]
        if model.thinking:
            body = _with_thinking(body, model.thinking, model.name)
        if any(str(tool.get("type")).startswith("advisor_") for tool in body.get("tools") or ()):
            raise MalformedRequest("the advisor tool calls another model, whose tokens cannot be counted")
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return Outgoing("/v1/messages", headers, body | present(temperature=model.temperature))

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise_error(body["error"])
        message = Message(role="assistant", parts=_read_blocks(body["content"], Losses()))
        finish = _FINISHES.get(body.get("stop_reason") or "", "tool_calls" if message.tool_calls else "stop")
        counts = body.get("usage") or {}
        reply = Reply(
            message=message,
            finish=finish,
            usage=_read_usage(counts),
            served_by=body.get("model"),
            billed_usd=accounting.billed_usd(counts),
            service_tier=accounting.service_tier(
                "fast" if counts.get("speed") == "fast" else counts.get("service_tier")
            ),
        )
        return checked(reply, announces_calls=body.get("stop_reason") == "tool_use")

    def write_reply(self, reply: Reply, request: Request) -> Json:
        # Clients cannot do without counts. The record still says that they are unknown.
        usage = reply.usage or Usage()
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": reply.served_by or "",
            "content": [
                _write_block(p) for p in reply.message.parts if _is_accepted(p) or (isinstance(p, Reasoning) and p.text)
            ],
            "stop_reason": _STOP_REASONS[reply.finish],
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": usage.output,
            },
        }

    def stream_reader(self) -> StreamReader:
        return _MessagesStreamReader()

    def write_stream(self, reply: Reply, request: Request) -> Iterator[bytes]:
        whole = self.write_reply(reply, request)
        yield _event("message_start", message=whole | {"content": [], "stop_reason": None})
        for index, block in enumerate(whole["content"]):
            pieces = {"partial_json": json.dumps(block["input"])} if "input" in block else block
            deltas = [{"type": kind, name: pieces[name]} for kind, name in _STREAMED_FIELD.items() if name in pieces]
            empty: Json = {
                k: {} if k == "input" else "" if k in _STREAMED_FIELD.values() else v for k, v in block.items()
            }
            yield _event("content_block_start", index=index, content_block=empty)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        yield _event(
            "message_delta", delta={"stop_reason": whole["stop_reason"], "stop_sequence": None}, usage=whole["usage"]
        )
        yield _event("message_stop")

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        # Claude Code compacts its conversation when it reads these words.
        message = f"prompt is too long: {message}" if overflow else message
        return {"type": "error", "error": {"type": kind, "message": message}}


class _MessagesStreamReader:
    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self.done = False

    @property
    def usage(self) -> Usage | None:
        return _read_usage(self._usage)

    def feed(self, event: sse.ServerEvent) -> None:
        data = json.loads(event.data)
        match data.get("type") or event.name:
            case "error":
                raise_error(data.get("error"))
            case "message_start":
                self._message = data["message"]
                self._count(self._message.get("usage"))
            case "content_block_start":
                self._blocks[data["index"]] = data["content_block"]
            case "content_block_delta" if name := _STREAMED_FIELD.get(data["delta"]["type"]):
                self._pieces.setdefault((data["index"], name), []).append(data["delta"][name])
            case "content_block_delta" if data["delta"]["type"] == "compaction_delta":
                self._blocks[data["index"]] |= {name: value for name, value in data["delta"].items() if name != "type"}
            case "message_delta":
                self._message |= present(**data["delta"])
                self._count(data.get("usage"))
            case "message_stop":
                self.done = True

    def finish(self) -> Reply:
        if not self._message.get("stop_reason"):
            raise cut_off()
        for (index, name), pieces in self._pieces.items():
            self._blocks[index][name] = (self._blocks[index].get(name) or "") + "".join(pieces)
        return CODEC.read_reply(self._message | {"content": list(self._blocks.values()), "usage": self._usage})

    def _count(self, usage: Json | None) -> None:
        # Counts are running totals, and some servers send zeros for those that have not changed.
        self._usage |= {name: value for name, value in (usage or {}).items() if value}


def _event(kind: str, **fields: Any) -> bytes:
    return sse.encode({"type": kind, **fields}, kind)


def _read_tool(tool: Json, losses: Losses) -> ToolSpec:
    if "input_schema" in tool:
        return function_tool(tool, tool["input_schema"], losses)
    return losses.foreign_tool(tool.get("name") or tool["type"])


def _read_blocks(content: Any, losses: Losses) -> tuple[Any, ...]:
    if not content or isinstance(content, str):
        return text_parts(content)
    return tuple(part for block in content for part in _read_block(block, losses))


def _read_block(block: Json, losses: Losses) -> Iterator[Part]:
    if block.get("cache_control"):
        losses.hints.append("cache_control")
    unknown = unknown_fields(Messages.name, block, _BLOCK_FIELDS) if block["type"] in _WITH_FIELDS else None
    match block["type"]:
        case "text" if block["text"].startswith(_BILLING_LINE) and "\n" not in block["text"].strip():
            # It differs in each request, so it would defeat another server's prompt cache.
            losses.hints.append(_BILLING_LINE.rstrip(":"))
        case "text":
            yield from text_parts(block["text"], unknown)
        case "image" if (source := block["source"])["type"] in ("base64", "url"):
            yield Image(url=source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
        case "thinking" if block.get("signature") == _UNSIGNED:
            yield Reasoning(text=storable(block["thinking"]))
        case "thinking":
            signature = block.get("signature") or None
            yield Reasoning(
                text=storable(block["thinking"]),
                origin="messages",
                signature=signature,
                summary=bool(signature),
                unknown=unknown,
            )
        case "redacted_thinking":
            yield Reasoning(text="", origin=_REDACTED, signature=block["data"])
        case "tool_use":
            call = ToolCall(
                id=block["id"],
                name=storable(block["name"]),
                arguments=storable(block.get("partial_json") or dump_arguments(block.get("input"))),
                unknown=unknown,
            )
            # Spelled one way, so that a streamed call, a plain one and the client's copy are one message.
            yield (
                call.model_copy(update={"arguments": dump_arguments(call.parsed())})
                if call.parsed() is not None
                else call
            )
        case "tool_result":
            content = _read_blocks(block.get("content"), losses)
            yield ToolResult(call_id=block["tool_use_id"], content=content, is_error=bool(block.get("is_error")))
        case "tool_reference":
            yield Text(text=f"The tool {block['tool_name']} is now available.")
        case kind if kind in _FROM_THE_USER:
            yield losses.foreign_content(kind)
        case kind:
            whole = {name: value for name, value in block.items() if name != "partial_json"}
            if streamed := block.get("partial_json"):
                whole["input"] = object_arguments(ToolCall(id="", name="", arguments=storable(streamed)))
            yield losses.foreign_content(kind, unknown_fields(Messages.name, whole))


def _is_accepted(part: Part) -> bool:
    if isinstance(part, Reasoning):
        return part.origin in ("messages", _REDACTED) and bool(part.signature or part.text)
    return not isinstance(part, Text) or bool(part.text.strip())


def _write_block(part: Part) -> Json:
    unknown = part.unknown_in(Messages.name) if isinstance(part, Text | Reasoning | ToolCall) else {}
    # With a type, it is a whole block of which the text is only a placeholder.
    return unknown if "type" in unknown else _write_known(part) | unknown


def _write_known(part: Part) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            inline = split_data_url(part)
            source = (
                {"type": "base64", "media_type": inline[0], "data": inline[1]}
                if inline
                else {"type": "url", "url": part.url}
            )
            return {"type": "image", "source": source}
        case Reasoning() if part.origin == _REDACTED:
            return {"type": "redacted_thinking", "data": part.signature}
        case Reasoning():
            signature = (part.signature or "") if part.origin == "messages" else _UNSIGNED
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case ToolCall():
            return {"type": "tool_use", "id": _legal_id(part.id), "name": part.name, "input": object_arguments(part)}
        case ToolResult():
            content = [_write_block(inner) for inner in part.content if _is_accepted(inner)]
            return {"type": "tool_result", "tool_use_id": _legal_id(part.call_id)} | present(
                content=content, is_error=part.is_error or None
            )


def _legal_id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _without_unsigned(turn: Json) -> Json:
    """Drop reasoning with the placeholder signature.

    Clients send it back after a change of model, and Anthropic refuses it.
    """
    if isinstance(turn["content"], str):
        return turn
    return turn | {"content": [block for block in turn["content"] if block.get("signature") != _UNSIGNED]}


def _write_choice(sampling: Sampling) -> Json | None:
    if sampling.tool_choice == "none":
        return {"type": "none"}
    kind = "tool" if sampling.forced_tool else "any" if sampling.tool_choice else "auto"
    choice = present(type=kind, name=sampling.forced_tool, disable_parallel_tool_use=sampling.one_call or None)
    return None if choice == {"type": "auto"} else choice


def _with_thinking(body: Json, level: str, name: str) -> Json:
    if level == "off":
        # An edit that clears thinking is refused when there is none.
        edits = (body.get("context_management") or {}).get("edits") or ()
        kept = [edit for edit in edits if not edit["type"].startswith("clear_thinking")]
        return body | {"thinking": {"type": "disabled"}} | ({"context_management": {"edits": kept}} if edits else {})
    budget, room = THINKING_BUDGETS[level], body.get("max_tokens", 0) - 1
    if room < THINKING_BUDGETS["minimal"] or (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
        # Anthropic allows no thinking in so short a reply, or with a forced call.
        return body
    body = {key: value for key, value in body.items() if key not in ("temperature", "top_p", "top_k")}
    # The level replaces only the client's own depth, and not such settings as `block_binding`.
    others = {key: value for key, value in (body.get("thinking") or {}).items() if key != "budget_tokens"}
    if _TAKES_A_BUDGET.search(name):
        return body | {"thinking": others | {"type": "enabled", "budget_tokens": min(budget, room)}}
    efforts = {"minimal": "low", "xhigh": "max" if _LACKS_XHIGH.search(name) else "xhigh"}
    output = (body.get("output_config") or {}) | {"effort": efforts.get(level, level)}
    return body | {"thinking": others | {"type": "adaptive"}, "output_config": output}


def _read_usage(usage: Json | None) -> Usage | None:
    counts = usage or {}
    # The server's own summaries are billed, but left out of the totals.
    billed = [counts, *(entry for entry in counts.get("iterations") or () if entry.get("type") == "compaction")]
    read = sum(map(_read_counts, billed), Usage())
    for_an_hour = sum((entry.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0 for entry in billed)
    if for_an_hour:
        read = HourCacheUsage(**dict(read), hour_cache_write=min(for_an_hour, read.cache_write))
    return read if read.total > read.output else None


def _read_counts(counts: Json) -> Usage:
    return Usage(
        input=counts.get("input_tokens") or 0,
        cache_read=counts.get("cache_read_input_tokens") or 0,
        cache_write=counts.get("cache_creation_input_tokens") or 0,
        output=counts.get("output_tokens") or 0,
    )


CODEC: Codec = Messages()
