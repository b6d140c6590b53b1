"""An attempt's model traffic, read back from its events."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from proctor.core.conversation import Message, ToolCall, ToolResult, ToolSpec
from proctor.core.journal import METERED, CallAsked, CallEnded, Event, MessageSeen, ToolsSeen, noted_facts
from proctor.core.profile import Profile
from proctor.core.records import UNKNOWN_SPEND, FailedEdit, Spend, ToolTally
from proctor.core.text import clip

_ANY = -1
"""Stands for any conversation, in place of a conversation's number."""
_NO_TURN = Message.model_construct(role="assistant", parts=())


@dataclass(frozen=True, slots=True)
class Call:
    """One model call, with its whole request and any reply."""

    asked: CallAsked
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    ended: CallEnded | None = None
    reply: Message | None = None
    conversation: int = 0
    """The number of the call's conversation. A sub-agent, a title request or a compacted history begins a new one."""

    @property
    def model(self) -> str | None:
        return self.ended.model if self.ended else None

    @property
    def spend(self) -> Spend:
        # The provider may have billed a call that was cut off.
        return self.ended.spend if self.ended else UNKNOWN_SPEND


@dataclass(frozen=True, slots=True)
class ToolUse:
    call: ToolCall
    turn: int
    """The number of the model call that asked for it."""
    result: ToolResult | None = None
    cut_short: bool = False
    """Whether the output limit left its arguments unfinished."""


@dataclass(frozen=True)
class Transcript:
    """An attempt's model calls in order, each with its whole request and its reply."""

    calls: tuple[Call, ...]

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Self:
        messages: dict[int, Message] = {}
        tools: dict[int, tuple[ToolSpec, ...]] = {}
        calls: dict[int, Call] = {}
        threads = _Threads()
        for event in events:
            match event:
                case MessageSeen():
                    messages[event.id] = event.message
                case ToolsSeen():
                    tools[event.id] = event.tools
                case CallAsked():
                    earlier = None if event.after is None else calls[event.after]
                    kept = (*earlier.messages, *filter(None, [earlier.reply]))[: event.keep] if earlier else ()
                    whole = kept + tuple(messages[number] for number in event.add)
                    conversation = threads.place(whole, earlier, event.keep)
                    calls[event.call] = Call(event, whole, tools[event.tools], conversation=conversation)
                case CallEnded():
                    reply = None if event.reply is None else messages[event.reply]
                    call = calls[event.call]
                    ended = _with_whole_prompt(event, calls.get(call.asked.after or 0))
                    calls[event.call] = replace(call, ended=ended, reply=reply)
                    threads.learn(calls[event.call])
        return cls(tuple(calls.values()))

    def of_step(self, step: int) -> "Transcript":
        return Transcript(tuple(call for call in self.calls if call.asked.step == step))

    def conversations(self) -> list["Transcript"]:
        """Return a transcript for each conversation, in the order in which they began."""
        grouped: dict[int, list[Call]] = {}
        for call in self.calls:
            grouped.setdefault(call.conversation, []).append(call)
        return [Transcript(tuple(calls)) for calls in grouped.values()]

    @property
    def spend(self) -> Spend:
        return Spend.total(call.spend for call in self.calls)

    @property
    def last_reply(self) -> str:
        return next((call.reply.text for call in reversed(self.calls) if call.reply and call.reply.text), "")

    def tool_uses(self) -> list[ToolUse]:
        """Return every tool call that a model made, with its result if a later request showed one."""
        uses: list[ToolUse] = []
        # Some servers use one id in every turn, so a result goes to the latest turn that awaits it.
        waiting: dict[tuple[int, str], list[int]] = {}
        latest: dict[int, list[int]] = {}
        for call in self.calls:
            echoed = {made.id: made for made in _last_turn(call.messages).tool_calls}
            for result in latest_results(call.messages):
                by_id = waiting.get((call.conversation, result.call_id)) or waiting.get((_ANY, result.call_id), [])
                open_calls = [index for index in by_id if uses[index].result is None]
                if not by_id and (echo := echoed.get(result.call_id)):
                    # Gemini gives calls no ids, so its clients make up their own.
                    unanswered = (index for index in latest.get(call.conversation, ()) if uses[index].result is None)
                    open_calls = [index for index in unanswered if uses[index].call.gist == echo.gist]
                if open_calls:
                    uses[open_calls[0]] = replace(uses[open_calls[0]], result=result)
            asked: dict[tuple[int, str], list[int]] = {}
            first = len(uses)
            for tool_call in call.reply.tool_calls if call.reply else ():
                for conversation in (call.conversation, _ANY):
                    asked.setdefault((conversation, tool_call.id), []).append(len(uses))
                cut_short = bool(call.ended and call.ended.finish == "length") and not tool_call.parsed()
                uses.append(ToolUse(tool_call, call.asked.call, cut_short=cut_short))
            waiting |= asked
            if asked:
                latest[call.conversation] = list(range(first, len(uses)))
        return uses


class _Threads:
    """Finds the conversation that a request continues, even if its client has rewritten the earlier messages."""

    def __init__(self) -> None:
        self._count = 0
        self._by_reply: dict[Hashable, int] = {}
        # A reply's gist is slow to work out, and most requests plainly continue the one before.
        self._without_gists: list[tuple[Message, int]] = []

    def place(self, messages: tuple[Message, ...], earlier: Call | None, shared: int) -> int:
        if earlier and (shared >= len(earlier.messages) or _last_turn(messages[:shared]).parts):
            return earlier.conversation
        self._by_reply |= {_gist(reply): number for reply, number in self._without_gists}
        self._without_gists.clear()
        if self._by_reply and (known := self._by_reply.get(_gist(_last_turn(messages)))) is not None:
            return known
        self._count += 1
        return self._count - 1

    def learn(self, call: Call) -> None:
        if call.reply and (call.reply.text or call.reply.tool_calls):
            self._without_gists.append((call.reply, call.conversation))


def _gist(message: Message) -> Hashable:
    return tuple(call.gist for call in message.tool_calls) or "".join(message.text.split())


def _last_turn(messages: tuple[Message, ...]) -> Message:
    return next((m for m in reversed(messages) if m.role == "assistant"), _NO_TURN)


def _with_whole_prompt(ended: CallEnded, earlier: Call | None) -> CallEnded:
    if not (ended.prompt_ids_kept and ended.tokens and earlier and earlier.ended and earlier.ended.tokens):
        return ended
    ids = (earlier.ended.tokens.prompt_ids or ())[: ended.prompt_ids_kept] + (ended.tokens.prompt_ids or ())
    return ended.model_copy(
        update={"tokens": ended.tokens.model_copy(update={"prompt_ids": ids}), "prompt_ids_kept": 0}
    )


def spend_in(events: Sequence[Event]) -> Spend:
    """Return the spend of an attempt that was cut short. It reads no messages, so it works on a damaged journal."""
    spends = {event.call: UNKNOWN_SPEND for event in events if isinstance(event, CallAsked)}
    spends |= {event.call: event.spend for event in events if isinstance(event, CallEnded)}
    return Spend.total(spends.values()) if noted_facts(events).get(METERED, True) else UNKNOWN_SPEND


def latest_results(messages: tuple[Message, ...]) -> list[ToolResult]:
    """Return the tool results that follow the last assistant message."""
    results: list[ToolResult] = []
    for message in reversed(messages):
        if message.role == "assistant":
            break
        results[:0] = message.tool_results
    return results


def tally(uses: list[ToolUse], profile: Profile) -> tuple[ToolTally, ...]:
    """Count the calls, errors and unanswered calls of each tool."""
    counts: dict[str, Counter[str]] = {}
    for use in uses:
        failed = use.result is not None and profile.failed(use.result)
        counts.setdefault(use.call.name, Counter()).update(
            calls=1,
            errors=int(failed),
            cut_short=int(failed and use.cut_short),
            unanswered=int(use.result is None),
            argument_characters=len(use.call.arguments),
        )
    return tuple(ToolTally(name=name, kind=profile.tool(name).kind, **of) for name, of in counts.items())


def failed_edits(uses: list[ToolUse], profile: Profile) -> tuple[FailedEdit, ...]:
    return tuple(
        FailedEdit(tool=use.call.name, arguments=clip(use.call.arguments, 2000), error=clip(use.result.text, 2000))
        for use in uses
        if use.result and profile.tool(use.call.name).changes_files and profile.failed(use.result)
    )
