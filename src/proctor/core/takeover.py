"""What a takeover leaves in an attempt's journal and facts, for reports and exports to read."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import JsonValue

from proctor.core.journal import Event, notes_on
from proctor.core.records import NO_SPEND, Spend
from proctor.core.values import Value

Phase = Literal["student", "teacher"]

FACT = "takeover"
"""The key of `TakeoverProgress` in an attempt's facts."""
HANDOFF = "handoff"
"""The topic of the note that holds a `Handoff`."""
ROUTED = "routed"
"""The topic of the notes that say whether the student or the teacher got each call."""
FORCED = "forced_smoke"
PREFIX_LIMIT = "student_prefix_limit"


class Trigger(Value):
    kind: str
    natural: bool = True
    """False if a setting forced the handoff, and not anything that the student did."""
    evidence: dict[str, JsonValue]


class Handoff(Value):
    call: int
    """The first model call that the teacher was given, as the journal numbers it."""
    request_index: int
    trigger: Trigger
    other_triggers: tuple[str, ...] = ()


class TakeoverProgress(Value):
    """How far an attempt got, and what each phase spent."""

    handoff: Handoff | None = None
    fired: tuple[str, ...] = ()
    """Every kind of trigger that fired, whether or not it handed off."""
    student: Spend = NO_SPEND
    teacher: Spend = NO_SPEND

    @classmethod
    def of(cls, facts: Mapping[str, JsonValue]) -> "TakeoverProgress | None":
        return cls.model_validate(facts[FACT]) if FACT in facts else None


class Routed(Value):
    call: int
    author: Phase


def authors(events: Iterable[Event]) -> dict[int, Phase]:
    """Return, by call number, whether the student or the teacher answered.

    The model's name does not tell, as both phases may use one model with different settings.
    """
    notes = map(Routed.model_validate, notes_on(ROUTED, events))
    return {note.call: note.author for note in notes}
