"""What one event of a provider's stream says, before the reply is whole."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from proctor.core.values import Json
from proctor.gateway.codecs.base import SHAPE_ERRORS
from proctor.gateway.codecs.sse import ServerEvent

Kind = Literal["text", "reasoning"]

_RESPONSES_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_RESPONSES_PROSE = ("response.output_text.", "response.reasoning", "response.content_part.", "keepalive")
_THOUGHT_BLOCKS = ("thinking", "redacted_thinking", "reasoning")


class Delta(NamedTuple):
    kind: Kind
    text: str


def deltas(protocol: str, event: ServerEvent) -> list[Delta]:
    """Return the text and reasoning that an event adds. What it cannot read is sent when the reply is whole."""
    with suppress(*SHAPE_ERRORS):
        pieces = _pieces(protocol, json.loads(event.data))
        return [Delta(kind, text) for kind, text in pieces if text and isinstance(text, str)]
    return []


def is_prose(protocol: str, event: ServerEvent) -> bool:
    """Return whether an event is known to neither begin a tool call nor end the reply."""
    with suppress(*SHAPE_ERRORS):
        return _is_prose(protocol, json.loads(event.data))
    return False


def is_keep_alive(event: ServerEvent) -> bool:
    return event.name in ("ping", "keepalive")


def begins_thought(event: ServerEvent) -> bool:
    """Return whether an event opens a block of reasoning, whose text the provider may keep to itself."""
    with suppress(*SHAPE_ERRORS):
        data = json.loads(event.data)
        if data["type"] in ("content_block_start", "response.output_item.added"):
            return (data.get("content_block") or data["item"])["type"] in _THOUGHT_BLOCKS
    return False


def _pieces(protocol: str, data: Json) -> Iterator[tuple[Kind, Any]]:
    match protocol:
        case "chat":
            for delta in (choice["delta"] for choice in data["choices"] if not choice.get("index")):
                yield "reasoning", delta.get("reasoning_content") or delta.get("reasoning")
                content = delta.get("content")
                for part in content if isinstance(content, list) else [{"text": content}]:
                    yield "text", part.get("text")
        case "messages":
            block = data.get("content_block") or data["delta"]
            yield "reasoning", block.get("thinking")
            yield "text", block.get("text")
        case "responses":
            yield _RESPONSES_DELTAS[data["type"]], data["delta"]
        case "gemini":
            for part in data["candidates"][0]["content"]["parts"]:
                yield "reasoning" if part.get("thought") else "text", part.get("text")


def _is_prose(protocol: str, data: Json) -> bool:
    match protocol, data.get("type"):
        case "chat", _:
            return not any(map(_calls_or_ends, data["choices"]))
        case "messages", "message_start":
            return not data["message"].get("content")
        case "messages", "content_block_start":
            return data["content_block"]["type"] in ("text", *_THOUGHT_BLOCKS)
        case "messages", kind:
            return kind in ("ping", "content_block_delta", "content_block_stop")
        case "responses", "response.created" | "response.in_progress":
            return not data["response"].get("output")
        case "responses", "response.output_item.added" | "response.output_item.done":
            return data["item"]["type"] in ("message", "reasoning")
        case "responses", str(kind):
            return kind.startswith(_RESPONSES_PROSE)
        case "gemini", _:
            (candidate,) = data["candidates"]
            parts = candidate["content"]["parts"]
            is_text = all(part.keys() <= {"text", "thought", "thoughtSignature"} for part in parts)
            return is_text and not candidate.get("finishReason")
    return False


def _calls_or_ends(choice: Json) -> bool:
    delta = choice["delta"]
    return any(
        [delta.get("tool_calls"), delta.get("function_call"), choice.get("message"), choice.get("finish_reason")]
    )
