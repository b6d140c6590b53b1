"""An attempt's journal as the entries that a reader follows: what was said, each turn, and the notes between them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from proctor.core.conversation import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from proctor.core.journal import FACTS, CallAsked, CallEnded, Event, Noted, notes_on
from proctor.core.profile import Profile
from proctor.core.takeover import HANDOFF, ROUTED, Handoff, authors
from proctor.core.transcript import Call, ToolUse, Transcript
from proctor.core.values import Json
from proctor.reports.html.notes import note
from proctor.reports.html.texts import fields, shown, spent
from proctor.reports.numbers import seconds

_MAX_IMAGE_CHARACTERS = 2_000_000
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_REMINDER = re.compile(r"^<(system-reminder|environment_context|session_context)>", re.MULTILINE)
"""The tags in which Claude Code, Codex and Gemini CLI add text of their own to the user's messages."""


def timeline(events: Sequence[Event], profile: Profile, *, is_running: bool) -> Iterator[Json]:
    transcript = Transcript.from_events(events)
    calls = {call.asked.call: call for call in transcript.calls}
    turns = {call: turn for turn, call in enumerate(calls, 1)}
    written_by, withheld = authors(events), _withheld_call(events, transcript)
    uses: dict[int, list[ToolUse]] = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    answered = {use.result for of_turn in uses.values() for use in of_turn if use.result}
    seen: set[object] = set()
    for event in events:
        if isinstance(event, Noted) and event.topic not in (ROUTED, FACTS):
            yield note(event)
        elif isinstance(event, CallAsked | CallEnded):
            call, number = calls[event.call], event.call
            if isinstance(event, CallAsked):
                yield from _said(call, seen, answered)
            if isinstance(event, CallEnded) or not call.ended:
                seen.update(map(_gist, filter(None, [call.reply])))
                place = {"turn": turns[number], "author": written_by.get(number), "withheld": number == withheld}
                yield _turn(call, uses[number], profile, is_running) | place


def _withheld_call(events: Sequence[Event], transcript: Transcript) -> int | None:
    """Return the student's call whose reply never reached the agent, as the teacher got the same request."""
    handoff = next(map(Handoff.model_validate, notes_on(HANDOFF, events)), None)
    if not handoff or handoff.trigger.kind != "no_change":
        return None
    request = next((call.messages for call in transcript.calls if call.asked.call == handoff.call), None)
    twins = (call.asked.call for call in transcript.calls if call.reply and call.messages == request)
    return max((number for number in twins if number < handoff.call), default=None)


def _gist(message: Message) -> object:
    """Return what stays the same when an agent sends a reply back in a form of its own."""
    if message.role != "assistant":
        return message
    return message.text.strip(), tuple(call.name for call in message.tool_calls)


def _said(call: Call, seen: set[object], answered: set[ToolResult]) -> Iterator[Json]:
    """Yield what a request adds, without history that is only sent again, or results that are shown elsewhere."""
    added = call.messages[call.asked.keep :]
    history = max((place for place, message in enumerate(added) if message.role == "assistant"), default=-1)
    for place, message in enumerate(added):
        if place <= history and _gist(message) in seen:
            continue
        seen.add(_gist(message))
        if parts := _parts((part for part in message.parts if part not in answered), fold=message.role == "user"):
            yield {"kind": "message", "conversation": call.conversation, "role": message.role, "parts": parts}


def _turn(call: Call, uses: list[ToolUse], profile: Profile, is_running: bool) -> Json:
    ended, tools = call.ended, [_tool_use(use, profile) for use in uses]
    is_waiting = is_running and not ended
    problem = "" if is_waiting else _problem(ended)
    return {
        "kind": "turn",
        "step": call.asked.step,
        "conversation": call.conversation,
        "model": call.model,
        "spend": f"{spent(ended.spend)}, {seconds(ended.seconds)}" if ended else "",
        "waiting": is_waiting,
        "problem": shown(problem),
        "failed": bool(problem) or any(tool["failed"] for tool in tools),
        "parts": _parts(part for part in (call.reply.parts if call.reply else ()) if not isinstance(part, ToolCall)),
        "tools": tools,
    }


def _problem(ended: CallEnded | None) -> str:
    if ended is None:
        return "No reply to this call is stored."
    endings = {"length": "The reply was cut at the output limit.", "refusal": "The model refused."}
    return ended.error or endings.get(ended.finish or "", "")


def _tool_use(use: ToolUse, profile: Profile) -> Json:
    arguments = use.call.parsed()
    return {
        "name": shown(use.call.name),
        "edits": profile.tool(use.call.name).changes_files,
        "arguments": fields({"unparsed": use.call.arguments} if arguments is None else arguments),
        "result": use.result and _parts(use.result.content, fold=True),
        "failed": bool(use.result and profile.failed(use.result)),
    }


def _parts(parts: Iterable[Part], *, fold: bool = False) -> list[Json]:
    """Return the parts that have any text. With `fold`, each run of reminders becomes one part of its own."""
    found: list[Json] = []
    for part in map(_part, parts):
        for piece in _split_at_reminders(part["text"]) if fold and part["type"] == "text" else [part]:
            if found and found[-1]["type"] == piece["type"] == "reminder":
                found[-1]["text"] += f"\n{piece['text']}"
            elif piece["text"]:
                found.append(piece)
    return found


def _split_at_reminders(text: str) -> Iterator[Json]:
    done = 0
    while opening := _REMINDER.search(text, done):
        closing = f"</{opening[1]}>"
        if (end := text.find(closing, opening.end())) < 0:
            break
        yield {"type": "text", "text": text[done : opening.start()].strip("\n")}
        done = end + len(closing)
        yield {"type": "reminder", "text": text[opening.start() : done]}
    yield {"type": "text", "text": text[done:].strip("\n") if done else text}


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
