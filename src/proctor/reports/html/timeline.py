"""An attempt's journal as the entries that a reader follows: what was said, each turn, and the notes between them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from proctor.core.conversation import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from proctor.core.journal import FACTS, CallAsked, CallEnded, Event, Noted
from proctor.core.profile import Profile
from proctor.core.records import Spend
from proctor.core.takeover import ROUTED
from proctor.core.text import clip, printable
from proctor.core.transcript import Call, ToolUse, Transcript
from proctor.core.values import Json
from proctor.reports.numbers import dollars, number, seconds

MAX_CHARACTERS = 200_000
_MAX_IMAGE_CHARACTERS = 2_000_000
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")


def shown(text: str) -> str:
    """Control characters are spelled out, since a browser would hide them or reorder the text around them."""
    return printable(clip(text, MAX_CHARACTERS))


def fields(data: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (shown(key), shown(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))
        for key, value in data.items()
    ]


def spent(spend: Spend) -> str:
    if spend.usage is None:
        return "usage unknown"
    tokens = f"{number(spend.usage.total - spend.usage.output)} in, {number(spend.usage.output)} out"
    cost = "cost unknown" if spend.cost_usd is None else dollars(spend.cost_usd)
    return f"{'' if spend.complete else 'at least '}{tokens}, {cost}"


def timeline(events: Sequence[Event], profile: Profile) -> Iterator[Json]:
    transcript = Transcript.from_events(events)
    calls = {call.asked.call: call for call in transcript.calls}
    turns = {call: turn for turn, call in enumerate(calls, 1)}
    uses: dict[int, list[ToolUse]] = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    answered = {use.result for of_turn in uses.values() for use in of_turn if use.result}
    seen: set[object] = set()
    for event in events:
        if isinstance(event, Noted) and event.topic not in (ROUTED, FACTS):
            yield {"kind": "note", "topic": shown(event.topic), "fields": fields(event.data)}
        elif isinstance(event, CallAsked | CallEnded):
            call = calls[event.call]
            if isinstance(event, CallAsked):
                yield from _said(call, seen, answered)
            if isinstance(event, CallEnded) or not call.ended:
                seen.update(map(_gist, filter(None, [call.reply])))
                yield _turn(call, uses[event.call], profile) | {"turn": turns[event.call]}


def _gist(message: Message) -> object:
    """What stays the same when an agent sends a reply back in a form of its own."""
    if message.role != "assistant":
        return message
    return message.text.strip(), tuple(call.name for call in message.tool_calls)


def _said(call: Call, seen: set[object], answered: set[ToolResult]) -> Iterator[Json]:
    """What a request adds, without history that is only sent again, or results that are shown with their calls."""
    added = call.messages[call.asked.keep :]
    history = max((place for place, message in enumerate(added) if message.role == "assistant"), default=-1)
    for place, message in enumerate(added):
        if place <= history and _gist(message) in seen:
            continue
        seen.add(_gist(message))
        if parts := _parts(part for part in message.parts if part not in answered):
            yield {"kind": "message", "conversation": call.conversation, "role": message.role, "parts": parts}


def _turn(call: Call, uses: list[ToolUse], profile: Profile) -> Json:
    ended = call.ended
    return {
        "kind": "turn",
        "step": call.asked.step,
        "conversation": call.conversation,
        "model": call.model,
        "spend": f"{spent(ended.spend)}, {seconds(ended.seconds)}" if ended else "",
        "problem": shown(_problem(ended)),
        "parts": _parts(part for part in (call.reply.parts if call.reply else ()) if not isinstance(part, ToolCall)),
        "tools": [_tool_use(use, profile) for use in uses],
    }


def _problem(ended: CallEnded | None) -> str:
    if ended is None:
        return "No reply: the call is still open, or was cut off."
    endings = {"length": "The reply was cut at the output limit.", "refusal": "The model refused."}
    return ended.error or endings.get(ended.finish or "", "")


def _tool_use(use: ToolUse, profile: Profile) -> Json:
    arguments = use.call.parsed()
    return {
        "name": shown(use.call.name),
        "edits": profile.tool(use.call.name).changes_files,
        "arguments": fields({"unparsed": use.call.arguments} if arguments is None else arguments),
        "result": use.result and _parts(use.result.content),
        "failed": bool(use.result and profile.failed(use.result)),
    }


def _parts(parts: Iterable[Part]) -> list[Json]:
    return [drawn for part in parts if (drawn := _part(part))["text"]]


def _part(part: Part) -> Json:
    match part:
        case Image() if _INLINE_IMAGE.match(part.url) and len(part.url) <= _MAX_IMAGE_CHARACTERS:
            return {"type": "image", "text": part.url}
        case Image():
            return {"type": "text", "text": f"[image not shown: {shown(part.url[:200])}]"}
        case ToolCall():
            return {"type": "text", "text": shown(f"{part.name} {part.arguments}")}
        case Reasoning():
            return {"type": "reasoning", "text": shown(part.text)}
        case Text() | ToolResult():
            return {"type": "text", "text": shown(part.text)}
