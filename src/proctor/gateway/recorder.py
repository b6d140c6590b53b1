"""Recording calls in the journal, with each message stored once and not again for every request that repeats it."""

from collections import deque
from collections.abc import Sequence

from proctor.core.conversation import Message, Reply, Request, ToolSpec, Trouble
from proctor.core.journal import CallAsked, CallEnded, Event, Journal, MessageSeen, ToolsSeen
from proctor.core.records import Spend

# Enough to find the conversation that a call continues while sub-agents run beside it.
_RECENT_CALLS = 32


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._messages: dict[Message, int] = {}
        self._tools: list[tuple[ToolSpec, ...]] = []
        self._recent: deque[tuple[int, list[int]]] = deque(maxlen=_RECENT_CALLS)
        self._prompts: dict[int, tuple[int, ...]] = {}
        self._after: dict[int, int] = {}
        self._last_request: tuple[tuple[Message, ...], list[int]] = (), []
        self._calls = self._first_message = self._first_tools = 0

    def continue_after(self, events: Sequence[Event]) -> None:
        """Make the ids of new calls, messages and tools follow those of an earlier attempt."""
        self._calls = max((event.call for event in events if isinstance(event, CallAsked)), default=0)
        self._first_message = max((event.id + 1 for event in events if isinstance(event, MessageSeen)), default=0)
        self._first_tools = max((event.id + 1 for event in events if isinstance(event, ToolsSeen)), default=0)

    def asked(self, request: Request, step: int) -> int:
        self._calls += 1
        ids = self._ids_of(request.messages)
        keep, after = self._continued(ids)
        self._journal.append(
            CallAsked(
                call=self._calls,
                step=step,
                after=after if keep else None,
                keep=keep,
                add=tuple(ids[keep:]),
                tools=self._id_of_tools(request.tools),
            )
        )
        self._recent.append((self._calls, ids))
        self._prompts.pop(self._calls - _RECENT_CALLS - 1, None)
        if keep:
            self._after[self._calls] = after
        return self._calls

    def answered(self, call: int, model: str, reply: Reply, spend: Spend, seconds: float) -> None:
        reply_id = self._id_of(reply.message)
        for number, ids in self._recent:
            if number == call:
                ids.append(reply_id)
        tokens, kept = reply.tokens, 0
        if tokens and tokens.prompt_ids:
            kept = _shared(tokens.prompt_ids, self._prompts.get(self._after.get(call, 0), ()))
            self._prompts[call] = tokens.prompt_ids
            tokens = tokens.model_copy(update={"prompt_ids": tokens.prompt_ids[kept:]})
        self._journal.append(
            CallEnded(
                call=call,
                model=model,
                reply=reply_id,
                finish=reply.finish,
                served_by=reply.served_by,
                spend=spend,
                seconds=seconds,
                tokens=tokens,
                prompt_ids_kept=kept,
            )
        )

    def failed(
        self, call: int, model: str | None, error: str, spend: Spend, seconds: float, trouble: Trouble | None = None
    ) -> None:
        ended = CallEnded(call=call, model=model, error=error, trouble=trouble, spend=spend, seconds=seconds)
        self._journal.append(ended)

    def _continued(self, ids: list[int]) -> tuple[int, int]:
        """Return the length of the longest prefix shared with a recent call, and the latest call that shares it."""
        keep = after = 0
        for call, earlier in reversed(self._recent):
            if (
                keep < len(earlier)
                and ids[keep : keep + 1] == [earlier[keep]]
                and (shared := _shared(ids, earlier)) > keep
            ):
                keep, after = shared, call
        return keep, after

    def _ids_of(self, messages: tuple[Message, ...]) -> list[int]:
        """Return the messages' ids, hashing only those that are not the same objects as in the last request."""
        earlier, known = self._last_request
        pairs = zip(messages, earlier, known, strict=False)
        ids = [number if message is before else self._id_of(message) for message, before, number in pairs]
        ids += map(self._id_of, messages[len(ids) :])
        self._last_request = messages, ids
        return ids.copy()

    def _id_of(self, message: Message) -> int:
        number = self._messages.get(message)
        if number is None:
            number = self._messages[message] = self._first_message + len(self._messages)
            self._journal.append(MessageSeen(id=number, message=message))
        return number

    def _id_of_tools(self, tools: tuple[ToolSpec, ...]) -> int:
        if tools not in self._tools:
            self._journal.append(ToolsSeen(id=self._first_tools + len(self._tools), tools=tools))
            self._tools.append(tools)
        return self._first_tools + self._tools.index(tools)


def _shared(ids: Sequence[int], earlier: Sequence[int]) -> int:
    if ids[: len(earlier)] == earlier:
        return len(earlier)
    return next((index for index, (a, b) in enumerate(zip(ids, earlier, strict=False)) if a != b), len(ids))
