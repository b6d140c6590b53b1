"""OpenAI's Responses protocol."""

import json
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from typing import Any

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
from proctor.gateway.codecs import accounting, openai, sse
from proctor.gateway.codecs.base import Codec, Outgoing, StreamReader
from proctor.gateway.codecs.shared import (
    Losses,
    accepted_arguments,
    checked,
    cut_off,
    dump_arguments,
    freeform_tool,
    function_tool,
    json_arguments,
    object_arguments,
    present,
    raise_error,
    text_parts,
    unknown_fields,
    with_tools,
)
from proctor.gateway.codecs.written import mended, written
from proctor.gateway.errors import MalformedRequest

_TRANSLATED = (
    "model input instructions tools tool_choice parallel_tool_calls stream temperature top_p max_output_tokens text"
)
_HINTS = f"{openai.HINTS} include truncation client_metadata stream_options max_tool_calls context_management"
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
_TOOL_SEARCH = "tool_search"
_HOLD_TOOLS = ("additional_tools", "tool_search_output")
_ITEM_FIELDS = frozenset(
    [
        "type",
        "id",
        "status",
        "role",
        "content",
        "summary",
        "encrypted_content",
        "call_id",
        "name",
        "arguments",
        "input",
        "item_id",
        "output_index",
    ]
)
"""The known fields of an item. They include `id`, which must not be sent back, as the provider stores nothing."""
_STREAMED_FIELD = {"function_call": "arguments", "custom_tool_call": "input"}


class Responses:
    name = "responses"

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def read_request(self, body: Json, path: str = "") -> Request:
        if body.get("background"):
            raise MalformedRequest("a background response cannot be recorded or counted")
        losses, text = Losses(), body.get("text") or {}
        losses.sort_fields(body, f"{_TRANSLATED} background", _HINTS)
        losses.sort_fields(text, "format", "verbosity")
        messages = [Message.of("system", storable(body["instructions"]))] if body.get("instructions") else []
        for item in _items(body):
            if item.get("type") != "additional_tools":
                _append(messages, _read_item(item, losses))
        offered = list(_offered(body))
        homes: dict[str, str | None] = {}
        for namespace, tool in offered:
            if homes.setdefault(_name_of(tool), namespace) != namespace:
                losses.untranslatable.append(f"two tools named {_name_of(tool)}")
        return Request(
            messages=tuple(messages),
            tools=tuple({_name_of(tool): _read_tool(tool, losses) for _, tool in offered}.values()),
            stream=bool(body.get("stream")),
            sampling=Sampling(
                max_output_tokens=body.get("max_output_tokens"),
                **openai.read_sampling(body, text.get("format") or {}, losses),
            ),
            wire=losses.wire(self.name, body),
        )

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        items = [i | {"tools": _kept(i["tools"], allowed)} if i.get("type") in _HOLD_TOOLS else i for i in _items(body)]
        body = body | {"input": items}
        return with_tools(body, _kept(body["tools"], allowed)) if body.get("tools") else body

    def translate(self, request: Request, model: Model) -> Json:
        sampling = request.sampling
        if sampling.stop:
            raise MalformedRequest("stop sequences cannot be translated to responses")
        body = openai.write_sampling(request) | present(
            input=[item for message in request.messages for item in _written(message)],
            # Unless told otherwise, this protocol makes every parameter required.
            tools=[{"type": "function", "strict": False} | openai.write_function(tool) for tool in request.tools],
            max_output_tokens=sampling.max_output_tokens,
            store=False,
        )
        if not model.name.startswith(("gpt-3", "gpt-4")):
            # Nothing is stored, so this is how reasoning reaches the next turn. Models with none refuse it.
            body["include"] = ["reasoning.encrypted_content"]
        if sampling.forced_tool:
            body["tool_choice"] = {"type": "function", "name": sampling.forced_tool}
        if (schema := sampling.json_schema) is not None:
            form = {"type": "json_schema", "name": "reply", "schema": schema, "strict": False}
            body["text"] = {"format": form if schema else {"type": "json_object"}}
        return body

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        body = body | present(
            model=model.name,
            temperature=model.temperature,
            max_output_tokens=model.max_output_tokens,
            stream=stream or None,
        )
        if isinstance(body.get("input"), list):
            body["input"] = mended(body["input"], _as_accepted)
        if model.thinking:
            body["reasoning"] = (body.get("reasoning") or {}) | {"effort": openai.effort(model.thinking)}
        return Outgoing("/responses", openai.headers(key), body)

    def read_reply(self, body: Json) -> Reply:
        if body.get("error") or body.get("status") in ("failed", "cancelled"):
            raise_error(body.get("error"), accounting.read_usage(body.get("usage")))
        message = Message(
            role="assistant", parts=tuple(p for item in body["output"] for p in _read_item(item, Losses()).parts)
        )
        content = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
        finish: Finish = "tool_calls" if message.tool_calls else "stop"
        if (body.get("incomplete_details") or {}).get("reason") == "content_filter" or any(
            p.get("refusal") for p in content
        ):
            finish = "refusal"
        elif body.get("status") == "incomplete":
            finish = "length"
        logprobs = tuple(entry["logprob"] for part in content for entry in part.get("logprobs") or ())
        tokens = Tokens(logprobs=logprobs) if logprobs else None
        reply = Reply(
            message=message,
            finish=finish,
            usage=accounting.read_usage(body.get("usage")),
            served_by=body.get("model"),
            tokens=tokens,
            billed_usd=accounting.billed_usd(body.get("usage")),
            service_tier=accounting.service_tier(body.get("service_tier")),
        )
        return checked(reply)

    def write_reply(self, reply: Reply, request: Request) -> Json:
        offered = {_name_of(tool): (home, tool) for home, tool in _offered(request.wire.body if request.wire else {})}
        reason = _INCOMPLETE.get(reply.finish)
        return {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": reply.served_by or "",
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": [item for part in reply.message.parts for item in _write_output(part, offered)],
            "parallel_tool_calls": not request.sampling.one_call,
            "tool_choice": "auto",
            "tools": [],
            "usage": _write_usage(reply.usage),
        }

    def stream_reader(self) -> StreamReader:
        return _ResponsesStreamReader()

    def write_stream(self, reply: Reply, request: Request) -> Iterator[bytes]:
        for number, (kind, fields) in enumerate(_events(self.write_reply(reply, request))):
            yield sse.encode({"type": f"response.{kind}", "sequence_number": number} | fields, f"response.{kind}")

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json:
        return openai.error(status, message, overflow=overflow)


class _ResponsesStreamReader:
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json = {}
        self.done = False

    @property
    def usage(self) -> Usage | None:
        return accounting.read_usage(self._response.get("usage"))

    def feed(self, event: sse.ServerEvent) -> None:
        data = {} if event.data.strip() == "[DONE]" else json.loads(event.data)
        match data.get("type") or event.name:
            case "response.output_item.done":
                self._items.append(data["item"])
            case "response.completed" | "response.incomplete":
                self._response, self.done = data["response"], True
            case "response.failed":
                self._response = data["response"]
                raise_error(self._response.get("error"), self.usage)
            case kind if kind == "error" or data.get("error"):
                raise_error(data.get("error") or data)

    def finish(self) -> Reply:
        if not self.done:
            raise cut_off()
        # Some servers do not repeat the items in the last event.
        return CODEC.read_reply(self._response | {"output": self._response.get("output") or self._items})


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at, field = {"output_index": index, "item_id": item["id"]}, _STREAMED_FIELD.get(item["type"])
        empty: Json = {field: ""} if field else {name: [] for name in ("content", "summary") if name in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if field:
            yield f"{item['type']}_{field}.delta", at | {"delta": item[field]}
            yield f"{item['type']}_{field}.done", at | {field: item[field], "name": item["name"]}
        elif item["type"] == "message":
            (part,), at = item["content"], at | {"content_index": 0}
            yield "content_part.added", at | {"part": part | {"text": ""}}
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield whole["status"], {"response": whole}


def _items(body: Json) -> list[Json]:
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _offered(body: Json) -> Iterator[tuple[str | None, Json]]:
    """Yield each offered tool with its namespace, including those that Codex sends among the input items."""
    for holder in [body, *(item for item in _items(body) if item.get("type") in _HOLD_TOOLS)]:
        for tool in holder.get("tools") or ():
            if tool["type"] == "namespace":
                yield from ((tool["name"], inner) for inner in tool["tools"])
            else:
                yield None, tool


def _name_of(tool: Json) -> str:
    return str(tool.get("name") or tool["type"])


def _kept(tools: Iterable[Json], allowed: Collection[str]) -> list[Json]:
    pruned = (
        tool | {"tools": _kept(tool["tools"], allowed)} if tool["type"] == "namespace" else tool for tool in tools
    )
    return [tool for tool in pruned if (tool["tools"] if tool["type"] == "namespace" else _name_of(tool) in allowed)]


def _read_tool(tool: Json, losses: Losses) -> ToolSpec:
    if tool["type"] == "custom":
        return freeform_tool(tool, tool.get("format") or {})
    if tool["type"] == "function" or (tool["type"], tool.get("execution")) == (_TOOL_SEARCH, "client"):
        return function_tool(tool | {"name": _name_of(tool)}, tool.get("parameters"), losses)
    return losses.foreign_tool(_name_of(tool))


def _append(messages: list[Message], message: Message) -> None:
    """Append a message, or merge it into the last one if both are the model's, whose turn arrives as several items."""
    if message.role == "assistant" and messages and messages[-1].role == "assistant":
        message = Message(role="assistant", parts=messages.pop().parts + message.parts)
    messages.append(message)


def _read_item(item: Json, losses: Losses) -> Message:
    part: Part
    unknown = unknown_fields(Responses.name, item, _ITEM_FIELDS)
    match kind := item.get("type") or "message":
        case "message":
            role = "system" if item["role"] == "developer" else item["role"]
            parts = _read_content(item["content"], losses)
            if unknown and role == "assistant":
                parts = tuple(p.model_copy(update={"unknown": unknown}) if isinstance(p, Text) else p for p in parts)
            return Message(role=role, parts=parts)
        case "function_call_output" | "custom_tool_call_output" | "tool_search_output" if item.get("call_id"):
            output = item["output"] if "output" in item else json.dumps(item["tools"])
            return Message(
                role="tool", parts=(ToolResult(call_id=item["call_id"], content=_read_content(output, losses)),)
            )
        case "function_call" | "custom_tool_call":
            arguments = storable(item[_STREAMED_FIELD[kind]])
            part = ToolCall(
                id=item["call_id"],
                name=storable(item["name"]),
                arguments=arguments,
                freeform=kind != "function_call",
                unknown=unknown,
            )
        case "tool_search_call" if item.get("call_id"):
            part = ToolCall(id=item["call_id"], name=_TOOL_SEARCH, arguments=dump_arguments(item["arguments"]))
        case "reasoning":
            raw, summary = ("\n\n".join(p["text"] for p in item.get(name) or ()) for name in ("content", "summary"))
            part = Reasoning(
                text=storable(raw or summary),
                origin="responses",
                signature=item.get("encrypted_content"),
                summary=not raw,
                unknown=unknown,
            )
        case _:
            part = losses.foreign_content(kind, unknown_fields(Responses.name, item))
    return Message(role="assistant", parts=(part,))


def _read_content(content: Any, losses: Losses) -> tuple[Text | Image, ...]:
    if not content or isinstance(content, str):
        return text_parts(content)
    parts: list[Text | Image] = []
    for part in content:
        if part["type"] == "input_image" and part.get("image_url"):
            parts.append(Image(url=part["image_url"]))
        elif part["type"] in ("input_text", "output_text", "text", "refusal"):
            parts += text_parts(part.get("text") or part.get("refusal"))
        else:
            parts.append(losses.foreign_content(part["type"]))
    return tuple(parts)


def _write_content(parts: Iterable[Part]) -> list[Json]:
    return [
        {"type": "input_text", "text": p.text}
        if isinstance(p, Text)
        else {"type": "input_image", "image_url": p.url, "detail": "auto"}
        for p in parts
        if isinstance(p, Text | Image)
    ]


@once_per_message
def _written(message: Message) -> list[Json]:
    return written(_write_input(message), _as_accepted)


def _write_input(message: Message) -> Iterator[Json]:
    if message.role in ("system", "user"):
        yield {"type": "message", "role": message.role, "content": _write_content(message.parts)}
        return
    for part in message.parts:
        match part:
            case Text():
                unknown = part.unknown_in(Responses.name)
                # With a type, it is a whole item of which the text is only a placeholder.
                said = {"type": "message", "role": "assistant", "content": part.text}
                yield unknown if "type" in unknown else unknown | said
            case Reasoning(origin="responses") if part.signature or not part.summary:
                yield part.unknown_in(Responses.name) | _write_reasoning(part)
            case ToolCall():
                yield part.unknown_in(Responses.name) | {
                    "type": "function_call",
                    "call_id": part.id,
                    "name": part.name,
                    "arguments": json_arguments(part),
                }
            case ToolResult():
                has_image = any(isinstance(inner, Image) for inner in part.content)
                output = _write_content(part.content) if has_image else part.text
                yield {"type": "function_call_output", "call_id": part.call_id, "output": output}


def _write_reasoning(part: Reasoning) -> Json:
    name, kind = ("summary", "summary_text") if part.summary else ("content", "reasoning_text")
    signature = part.signature if part.origin == "responses" else None
    text = [{"type": kind, "text": part.text}] if part.text else []
    return {"type": "reasoning", "summary": []} | present(encrypted_content=signature, **{name: text})


def _write_output(part: Part, offered: dict[str, tuple[str | None, Json]]) -> Iterator[Json]:
    unique, done = uuid.uuid4().hex, {"status": "completed"}
    match part:
        case Text():
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            said = {"type": "message", "id": f"msg_{unique}", "role": "assistant", "content": content}
            unknown = part.unknown_in(Responses.name)
            yield ({} if "type" in unknown else unknown) | said | done
        case Reasoning() if part.text or part.origin == "responses":
            yield _write_reasoning(part) | {"id": f"rs_{unique}"}
        case ToolCall():
            namespace, tool = offered.get(part.name, (None, {}))
            call = {"id": f"fc_{unique}", "call_id": part.id} | done
            if tool.get("type") == _TOOL_SEARCH:
                yield call | {"type": "tool_search_call", "execution": "client", "arguments": object_arguments(part)}
            else:
                kind = "custom_tool_call" if part.freeform else "function_call"
                yield (
                    call
                    | {"type": kind, "name": part.name, _STREAMED_FIELD[kind]: part.arguments}
                    | present(namespace=namespace)
                )


def _as_accepted(item: Json) -> Json:
    if item.get("type") != "function_call":
        return item
    return item | {"arguments": accepted_arguments(item.get("arguments", ""))}


def _write_usage(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    return {
        "input_tokens": usage.total - usage.output,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total,
    }


CODEC: Codec = Responses()
