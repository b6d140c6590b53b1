"""How a scored trial's attempt goes on from the earlier ones: with their folder, and with their journal's numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from proctor.core.errors import Fault
from proctor.core.journal import CallAsked, CallEnded, Event, Journal, MessageSeen, Noted, ToolsSeen
from proctor.core.scored import submissions_in
from proctor.core.transcript import Transcript
from proctor.scored.state import PersistentState

_KEPT = "kept"


def kept_note(folder: Path) -> Noted:
    return Noted(topic=_KEPT, data={"folder": str(folder)})


def kept_in(events: Sequence[Event]) -> PersistentState | None:
    """None unless the task is scored."""
    folders = [event.data["folder"] for event in events if isinstance(event, Noted) and event.topic == _KEPT]
    return PersistentState(Path(str(folders[-1]))) if folders else None


def ready_kept(events: Sequence[Event]) -> PersistentState | None:
    """With its folders made. A trial that has begun never goes on in new ones."""
    if kept := kept_in(events):
        if has_begun(events) and not kept.load():
            raise Fault(f"{kept.root} is not on this machine, so the trial cannot go on. Put it back", retry=False)
        kept.make()
    return kept


def has_begun(events: Sequence[Event]) -> bool:
    return bool(submissions_in(events) or Transcript.from_events(events).calls)


def numbered_on(journal: Journal) -> Journal:
    """For a new gateway, which counts its calls and messages from the start."""
    return cast(Journal, _NumberedOn(journal)) if any(isinstance(e, CallAsked) for e in journal.events()) else journal


class _NumberedOn:
    def __init__(self, journal: Journal) -> None:
        self._journal, events = journal, journal.events()
        self._calls = max(event.call for event in events if isinstance(event, CallAsked))
        self._messages = max((event.id + 1 for event in events if isinstance(event, MessageSeen)), default=0)
        self._tools = max(event.id + 1 for event in events if isinstance(event, ToolsSeen))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)

    def append(self, event: Event) -> None:
        self._journal.append(event.model_copy(update=self._shifted(event)))

    def _shifted(self, event: Event) -> dict[str, object]:
        match event:
            case MessageSeen():
                return {"id": event.id + self._messages}
            case ToolsSeen():
                return {"id": event.id + self._tools}
            case CallAsked():
                return {
                    "call": event.call + self._calls,
                    "after": event.after and event.after + self._calls,
                    "add": tuple(number + self._messages for number in event.add),
                    "tools": event.tools + self._tools,
                }
            case CallEnded():
                reply = None if event.reply is None else event.reply + self._messages
                return {"call": event.call + self._calls, "reply": reply}
        return {}
