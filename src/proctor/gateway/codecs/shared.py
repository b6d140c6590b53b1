"""What every codec needs to read a request into the neutral conversation, and to write one from it."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any, NoReturn

from pydantic_core import from_json

from proctor.core.conversation import (
    Image,
    Message,
    Part,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    ToolSpec,
    Unknown,
    Usage,
    Wire,
    once_per_message,
)
from proctor.core.text import storable
from proctor.core.values import Json
from proctor.gateway.errors import UpstreamError

THINKING_BUDGETS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576}
"""The thinking tokens for each level, for the models that take a budget."""


@dataclass
class Losses:
    """Collects what a request holds that the neutral conversation cannot. It matters only for a translation."""

    hints: list[str] = field(default_factory=list)
    untranslatable: list[str] = field(default_factory=list)

    def sort_fields(self, body: Json, translated: str, hints: str) -> None:
        """Record each field that is not in `translated`: as a hint if it is in `hints`, or else as untranslatable."""
        for name in present(**body).keys() - translated.split():
            if name in hints.split():
                self.hints.append(name)
            else:
                self.untranslatable.append(f"the field {name}")

    def foreign_content(self, kind: str, whole: Unknown | None = None) -> Text:
        """Return a text placeholder for content of an unknown type. With `whole`, it can be sent back to its server."""
        self.untranslatable.append(f"content of type {kind}")
        return Text(text=storable(f"[{kind}]"), unknown=whole)

    def foreign_tool(self, name: str) -> ToolSpec:
        self.untranslatable.append(f"the provider's own tool {name}")
        return ToolSpec(name=storable(name))

    def wire(self, protocol: str, body: Json) -> Wire:
        hints, untranslatable = (
            tuple(sorted(set(map(storable, names)))) for names in (self.hints, self.untranslatable)
        )
        return Wire(protocol=protocol, body=body, hints=hints, untranslatable=untranslatable)


def present(**fields: Any) -> Json:
    """Return the fields that are not None or empty. Zero and False are kept."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def unknown_fields(protocol: str, wire: Json, known: Collection[str] = ()) -> Unknown | None:
    # Cache marks move from one request to the next, and are no part of a message.
    others = {name: value for name, value in wire.items() if name not in known and name != "cache_control"}
    fields = present(**others) if known else others
    return Unknown(protocol=protocol, fields=json.dumps(fields, sort_keys=True)) if fields else None


def text_parts(text: str | None, unknown: Unknown | None = None) -> tuple[Text, ...]:
    return (Text(text=storable(text), unknown=unknown),) if text else ()


def function_tool(tool: Json, schema: Json | None, losses: Losses) -> ToolSpec:
    losses.hints += [name for name in ("strict", "defer_loading", "cache_control") if tool.get(name)]
    return ToolSpec(name=tool["name"], description=storable(tool.get("description") or ""), parameters=schema or {})


def freeform_tool(tool: Json, grammar: Json) -> ToolSpec:
    about = "The tool's whole input, as plain text."
    if grammar.get("definition"):
        about += f" It must follow this {grammar.get('syntax')} grammar:\n{grammar['definition']}"
    schema: Json = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return ToolSpec(name=tool["name"], description=tool.get("description") or "", parameters=schema, freeform=True)


def with_tools(body: Json, tools: list[Json]) -> Json:
    """Return the body with these tools. With none, drop the fields about tools too, as providers would refuse them."""
    if tools:
        return body | {"tools": tools}
    return {k: v for k, v in body.items() if k not in ("tools", "tool_choice", "parallel_tool_calls", "toolConfig")}


def dump_arguments(arguments: Any) -> str:
    return storable(json.dumps(arguments or {}, ensure_ascii=False))


def json_arguments(call: ToolCall) -> str:
    return dump_arguments(call.parsed()) if call.freeform else call.arguments


def object_arguments(call: ToolCall) -> Json:
    """Return a call's arguments as an object, for the protocols that need one.

    Invalid JSON is wrapped in an object, which the tool then refuses, as it would have refused the original.
    """
    parsed = call.parsed()
    return {"invalid_json": call.arguments} if parsed is None else parsed


def accepted_arguments(arguments: Any) -> Any:
    """Return an earlier call's arguments as a strict JSON object. Many servers parse them, and refuse anything else."""
    if not isinstance(arguments, str) or _is_strict_object(arguments):
        return arguments
    mended = dump_arguments(object_arguments(ToolCall(id="", name="", arguments=storable(arguments))))
    return mended if _is_strict_object(mended) else dump_arguments({"invalid_json": arguments})


def _is_strict_object(text: str) -> bool:
    try:
        return isinstance(from_json(text, allow_inf_nan=False), dict)
    except (ValueError, TypeError):
        return False


def split_data_url(image: Image) -> tuple[str, str] | None:
    """Return an image's media type and base64 data, or None if its URL is not a `data:` URL."""
    head, found, data = image.url.partition(";base64,")
    return (head.removeprefix("data:"), data) if found and head.startswith("data:") else None


def split_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    """Return the opening system text and the other messages. A later system message becomes a user message."""
    opening = list(takewhile(lambda message: message.role == "system", messages))
    rest = [Message(role="user", parts=m.parts) if m.role == "system" else m for m in messages[len(opening) :]]
    return "\n\n".join(message.text for message in opening), rest


def with_images_apart(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield the messages, with the images of tool results added after those results as a user message.

    This is for the protocols in which a tool result can only be text.
    """
    images: list[Image] = []
    for message in messages:
        if message.role == "tool":
            images += _images_in_results(message)
        elif images:
            yield Message(role="user", parts=tuple(images))
            images = []
        yield message
    if images:
        yield Message(role="user", parts=tuple(images))


@once_per_message
def _images_in_results(message: Message) -> list[Image]:
    return [part for result in message.tool_results for part in result.content if part.type == "image"]


def by_speaker(messages: Iterable[Message]) -> Iterator[tuple[bool, list[Part]]]:
    """Yield each turn as whether it is the model's, and all its parts, for protocols in which two sides alternate."""
    for is_model, run in groupby(messages, lambda message: message.role == "assistant"):
        yield is_model, [part for message in run for part in message.parts]


def user_turn(parts: Iterable[Part]) -> Iterator[Message]:
    """Split a user's turn into messages, with each tool result as a message of its own."""
    for is_result, run in groupby(parts, lambda part: part.type == "tool_result"):
        if is_result:
            yield from (Message(role="tool", parts=(result,)) for result in run)
        else:
            yield Message(role="user", parts=tuple(run))


def raise_error(error: Any, usage: Usage | None = None) -> NoReturn:
    """Raise the `UpstreamError` for a failure that was sent with status 200."""
    failure = UpstreamError.from_reply(error)
    failure.usage = usage
    raise failure


def checked(reply: Reply, *, announces_calls: bool = False) -> Reply:
    """Return the reply, or raise `UpstreamError` if it is empty or lacks the tool call that it announces."""
    message = reply.message
    if reply.finish != "stop":
        return reply
    has_words = message.text.strip() or any(isinstance(part, Reasoning) and part.text for part in message.parts)
    has_image = any(isinstance(part, Image) for part in message.parts)
    if not (has_words or has_image or (reply.usage and reply.usage.output)):
        raise UpstreamError("outage", "the reply is empty, and no output was counted")
    if announces_calls and not message.text.strip():
        raise_error(
            {"code": "malformed_tool_call", "message": "the reply ended in a call, and holds none"}, reply.usage
        )
    return reply


def cut_off() -> UpstreamError:
    return UpstreamError("outage", "the stream ended before the reply did")
