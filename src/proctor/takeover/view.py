"""A request in the one form that is counted, hashed and exported, whichever protocol it came in."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from proctor.core.conversation import Message, ToolSpec
from proctor.core.values import Json
from proctor.gateway.codecs.shared import json_arguments


class View(TypedDict):
    """A request in the shape of Chat Completions, which chat templates and trainers take. Images are left out."""

    messages: list[Json]
    tools: list[Json]


def digest(value: object) -> str:
    return text_digest(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def view_of(messages: Iterable[Message], tools: Sequence[ToolSpec] = ()) -> View:
    functions = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools)
    return View(
        messages=[plain for message in messages for plain in _plain(message)],
        tools=[{"type": "function", "function": function} for function in functions],
    )


def with_parsed_arguments(message: Json) -> Json:
    """Return a message with its calls' arguments parsed, as chat templates need. Invalid JSON stays as text."""

    def parsed(call: Json) -> Json:
        try:
            arguments = json.loads(call["function"]["arguments"].strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return call
        return call | {"function": call["function"] | {"arguments": arguments}}

    return message | {"tool_calls": list(map(parsed, message["tool_calls"]))} if "tool_calls" in message else message


def without_reasoning(message: Json) -> Json:
    return {key: value for key, value in message.items() if key != "reasoning_content"}


def _plain(message: Message) -> Iterator[Json]:
    for result in message.tool_results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    if message.role == "tool" or (message.tool_results and not message.text):
        return
    plain: Json = {"role": message.role, "content": message.text}
    if message.raw_reasoning:
        plain["reasoning_content"] = message.raw_reasoning
    if message.tool_calls:
        plain["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_arguments(call)}}
            for call in message.tool_calls
        ]
    yield plain
