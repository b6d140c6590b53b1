"""An attempt's model traffic, read back from its events."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from proctor.core.conversation import Message, ToolCall, ToolResult, ToolSpec
from proctor.core.journal import CallAsked, CallEnded, Event, MessageSeen, ToolsSeen
from proctor.core.profile import Profile
from proctor.core.records import UNKNOWN_SPEND, FailedEdit, Spend, ToolTally
from proctor.core.text import clip


@dataclass(frozen=True, slots=True)
class Call:
    asked: CallAsked
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    ended: CallEnded | None = None
    reply: Message | None = None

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


@dataclass(frozen=True)
class Transcript:
    calls: tuple[Call, ...]

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Self:
        messages: dict[int, Message] = {}
        tools: dict[int, tuple[ToolSpec, ...]] = {}
        calls: dict[int, Call] = {}
        for event in events:
            match event:
                case MessageSeen():
                    messages[event.id] = event.message
                case ToolsSeen():
                    tools[event.id] = event.tools
                case CallAsked():
                    kept: tuple[Message, ...] = ()
                    if event.after is not None:
                        earlier = calls[event.after]
                        kept = (*earlier.messages, *filter(None, [earlier.reply]))[: event.keep]
                    added = tuple(messages[number] for number in event.add)
                    calls[event.call] = Call(event, kept + added, tools[event.tools])
                case CallEnded():
                    reply = None if event.reply is None else messages[event.reply]
                    calls[event.call] = replace(calls[event.call], ended=event, reply=reply)
        return cls(tuple(calls.values()))

    def of_step(self, step: int) -> "Transcript":
        return Transcript(tuple(call for call in self.calls if call.asked.step == step))

    @property
    def spend(self) -> Spend:
        return Spend.total(call.spend for call in self.calls)

    @property
    def last_reply(self) -> str:
        return next((call.reply.text for call in reversed(self.calls) if call.reply and call.reply.text), "")

    def tool_uses(self) -> list[ToolUse]:
        """Every tool call that a model made, with its result if a later request showed one."""
        uses: list[ToolUse] = []
        # Some servers use one id in every turn, so a result goes to the latest turn that awaits it.
        waiting: dict[str, list[int]] = {}
        for call in self.calls:
            for result in latest_results(call.messages):
                if waiting.get(result.call_id):
                    index = waiting[result.call_id].pop(0)
                    uses[index] = replace(uses[index], result=result)
            asked: dict[str, list[int]] = {}
            for tool_call in call.reply.tool_calls if call.reply else ():
                asked.setdefault(tool_call.id, []).append(len(uses))
                uses.append(ToolUse(tool_call, call.asked.call))
            waiting |= asked
        return uses


def latest_results(messages: tuple[Message, ...]) -> list[ToolResult]:
    """The tool results that follow the last assistant message."""
    results: list[ToolResult] = []
    for message in reversed(messages):
        if message.role == "assistant":
            break
        results[:0] = message.tool_results
    return results


def tally(uses: list[ToolUse], profile: Profile) -> tuple[ToolTally, ...]:
    counts: dict[str, Counter[str]] = {}
    for use in uses:
        counts.setdefault(use.call.name, Counter()).update(
            calls=1,
            errors=int(use.result is not None and profile.failed(use.result)),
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
