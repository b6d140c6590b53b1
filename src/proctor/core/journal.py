"""The events of an attempt, and the journal that stores them as they happen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Annotated, Literal, Protocol, cast

from pydantic import Field, JsonValue

from proctor.core.conversation import Finish, Message, Tokens, ToolSpec, Trouble
from proctor.core.records import Attempt, Spend
from proctor.core.trees import Blob, Change
from proctor.core.values import Value, now
from proctor.core.work import Work


class MessageSeen(Value):
    """A message's first appearance. Each distinct message is stored once, and calls refer to it by `id`."""

    event: Literal["message"] = "message"
    id: int
    message: Message


class ToolsSeen(Value):
    event: Literal["tools"] = "tools"
    id: int
    tools: tuple[ToolSpec, ...]


class CallAsked(Value):
    """A request: the first `keep` messages of call `after` (its reply included), then `add`."""

    event: Literal["asked"] = "asked"
    call: int
    at: datetime = Field(default_factory=now)
    step: int = 0
    after: int | None = None
    keep: int = 0
    add: tuple[int, ...]
    tools: int


class CallEnded(Value):
    """A call's reply, or why there is none. A call that was asked and never ended was cut off."""

    event: Literal["ended"] = "ended"
    call: int
    model: str | None = None
    """None when a guard refused the call before a model was chosen."""
    reply: int | None = None
    finish: Finish | None = None
    served_by: str | None = None
    spend: Spend
    seconds: float = 0.0
    error: str | None = None
    trouble: Trouble | None = Field(default=None, exclude_if=lambda trouble: trouble is None)
    """The class of the error, if it was the provider's."""
    tokens: Tokens | None = None
    prompt_ids_kept: int = 0
    """How many leading prompt ids are left out because call `after` has them. A `Transcript` puts them back."""


class Noted(Value):
    """Any other event, by topic, such as a retry, a blocked connection or a submission."""

    event: Literal["note"] = "note"
    at: datetime = Field(default_factory=now)
    topic: str
    data: dict[str, JsonValue] = {}


class AttemptEnded(Value):
    event: Literal["attempt"] = "attempt"
    attempt: Attempt


Event = Annotated[MessageSeen | ToolsSeen | CallAsked | CallEnded | Noted | AttemptEnded, Field(discriminator="event")]


JUDGE_LOG = "judge.jsonl"
"""The log with the events of a judge's calls. In the attempt's journal, they would count as the agent's."""

FACTS = "facts"
"""The topic of notes whose data goes into the attempt's `facts`. A later value replaces an earlier one."""
CAVEAT = "caveat"
"""The topic of notes whose `text` goes into the attempt's `caveats`."""
CONTINUED = "continued"
"""The topic of the note that follows the events copied from the attempt before."""
MCP_TOOLS = "mcp_tools"
"""The topic of the note that lists the tools of each MCP server."""
METERED = "metered"
"""A fact, which is false once an agent starts whose model calls do not cross the gateway."""
SERVED_BY = "served_by"
"""A fact: for each model that was asked, the names under which the server answered."""
CALLS_AS_TEXT = "calls_as_text"
"""A fact: the model that wrote a tool call which its server left in the text."""
REPLY_CUT = "reply_cut"
"""A fact: the model that reached its output limit in a turn in which it had tools."""
PROMPT_CUT = "prompt_cut"
"""A fact: the model whose server counted too few tokens for the prompt that it was sent."""


def dangling(lines: Iterable[tuple[int, Event]]) -> Iterator[str]:
    """Describe each numbered event that refers to a message, tool list, call or reply that no earlier event holds."""
    stored: set[tuple[str, int | None]] = set()
    lengths: dict[int, int] = {}
    for number, event in lines:
        needed: list[tuple[str, int | None]] = []
        match event:
            case MessageSeen() | ToolsSeen():
                stored.add((event.event, event.id))
            case CallAsked():
                needed = [("call", event.after), ("tools", event.tools), *(("message", n) for n in event.add)]
                if event.after and event.keep > lengths.get(event.after, 0):
                    needed.append(("the reply to call", event.after))
                stored.add(("call", event.call))
                lengths[event.call] = event.keep + len(event.add)
            case CallEnded():
                needed = [("call", event.call), ("message", event.reply)]
                if event.reply is not None:
                    lengths[event.call] = lengths.get(event.call, 0) + 1
        for kind, name in needed:
            if name is not None and (kind, name) not in stored:
                yield f"line {number}: it refers to {kind} {name}, which is missing"


def ended_attempt(events: Sequence[Event]) -> Attempt | None:
    return next((event.attempt for event in events if isinstance(event, AttemptEnded)), None)


def notes_on(topic: str, events: Iterable[Event]) -> list[dict[str, JsonValue]]:
    """Return the data of each note with this topic, in order."""
    return [event.data for event in events if isinstance(event, Noted) and event.topic == topic]


def is_continued(events: Sequence[Event]) -> bool:
    return bool(notes_on(CONTINUED, events))


def noted_facts(events: Sequence[Event]) -> dict[str, JsonValue]:
    return {key: value for note in notes_on(FACTS, events) for key, value in note.items()}


def noted_mcp_tools(events: Sequence[Event]) -> dict[str, list[str]]:
    """Return the names of each MCP server's tools."""
    notes = notes_on(MCP_TOOLS, events)
    return {server: cast(list[str], tools) for note in notes for server, tools in note.items()}


def noted_caveats(events: Sequence[Event]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(note["text"]) for note in notes_on(CAVEAT, events)))


class Log(Protocol):
    def write(self, data: bytes) -> None: ...


class Journal(Protocol):
    """A trial's only way to store anything. Known secrets are scrubbed from all of it."""

    def append(self, event: Event) -> None: ...

    def events(self) -> Sequence[Event]:
        """Return the events that have been appended to this attempt so far."""

    def log(self, name: str) -> AbstractContextManager[Log]:
        """Open a log file for appending. Output past its size limit is dropped, which the file and the journal say."""

    def read_log(self, name: str) -> bytes:
        """Return a log's content, which is empty if nothing was written to it."""

    def save(self, name: str, data: bytes) -> None:
        """Write one of the attempt's files, atomically."""

    def save_work(self, step: int, work: Work) -> None: ...

    def load_work(self, step: int) -> Work: ...

    def load_changes(self, step: int) -> tuple[Change, ...]:
        """Return only the agent's edits from a step's stored work."""

    def save_artifacts(self, step: int, artifacts: Mapping[str, Blob]) -> None:
        """Store files from outside the workspace, by their absolute paths."""

    def load_artifacts(self, step: int) -> dict[str, Blob]: ...

    def stored_size(self, step: int) -> int:
        """Return the bytes that a step's changes and artifacts take."""
