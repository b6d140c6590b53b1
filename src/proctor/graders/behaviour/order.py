"""Whether the agent edited its work after a given command, from its actions and the times of the stored files."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from proctor.core.transcript import Transcript
from proctor.core.work import Work
from proctor.graders.behaviour.actions import Action
from proctor.sandboxes.ignore import with_parents

_SECOND_NS = 10**9
# The kernel stamps files from a clock that lags by up to a tick.
_TICK_NS = 10_000_000


class Period(NamedTuple):
    """A span of time, with both ends in nanoseconds."""

    start: float
    end: float

    def overlaps(self, other: "Period") -> bool:
        return self.start < other.end and other.start < self.end


class LateEdit(NamedTuple):
    path: str
    action: Action
    is_certain: bool


@dataclass(frozen=True)
class _File:
    path: str
    is_new: bool
    is_gone: bool
    is_changed: bool
    """Whether its content differs from the start. A file can be written and stay the same."""
    written: Period | None
    """When it was last written, or None if its modification time does not show that."""


class EditOrder:
    """Works out which of the agent's actions made each edit in the stored work."""

    def __init__(self, actions: Sequence[Action], transcript: Transcript, work: Work) -> None:
        self._actions = actions
        self._turns = _turns(transcript)
        self._files = list(_files(work))

    def edit_after(self, position: int) -> LateEdit | None:
        """Return an edit that came after the action at this position, or else one that may have, or None."""
        run = self._actions[position]
        done = [(at, action) for at, action in enumerate(self._actions) if action.happened is not False]
        writers = [(at, a) for at, a in done if a.effect.writes or a.effect.may_write]
        # What a command pipes or redirects into a file is its output, and no edit.
        before = [a for at, a in writers if at < position and a.pipeline != run.pipeline]
        after = [a for at, a in writers if at > position and a.pipeline != run.pipeline]
        doubt = None
        for file in self._files if after else ():
            late = self._named_edit(file, after) or self._unnamed_edit(file, run, before, after)
            if late and late.is_certain:
                return late
            doubt = doubt or late
        return doubt

    def _named_edit(self, file: _File, after: Sequence[Action]) -> LateEdit | None:
        """Find a later action whose arguments say that it writes the file."""
        doubt = None
        for action in (action for action in after if _writes(action, file.path)):
            if not (file.is_changed or file.path in action.effect.writes):
                continue
            start = self._turns[action.call.turn].start
            if file.written and not action.effect.keeps_times:
                if file.written.end <= start:
                    continue
                if file.written.start >= start:
                    return LateEdit(file.path, action, is_certain=action.happened or self._is_alone(action, file))
            if action.happened:
                return LateEdit(file.path, action, is_certain=True)
            if file.is_gone or self._is_alone(action, file):
                doubt = LateEdit(file.path, action, is_certain=self._is_alone(action, file, ever=True))
            else:
                doubt = LateEdit(file.path, action, is_certain=False)
        return doubt

    def _is_alone(self, action: Action, file: _File, *, ever: bool = False) -> bool:
        """Say whether no earlier action of the same turn writes the file. With `ever`, all earlier turns count."""
        earlier = self._actions[: next(at for at, other in enumerate(self._actions) if other is action)]
        others = (other for other in earlier if ever or other.call.turn == action.call.turn)
        return not any(other.happened is not False and _writes(other, file.path) for other in others)

    def _unnamed_edit(
        self, file: _File, run: Action, before: Sequence[Action], after: Sequence[Action]
    ) -> LateEdit | None:
        """Find a later script, formatter or other such action that was at work when the file was last written."""
        later = [action for action in after if action.effect.may_write and self._could_write(action, file)]
        if not (later and file.is_changed) or _writes(run, file.path):
            return None
        named = [action for action in before if _writes(action, file.path)]
        if any(action.effect.keeps_times or file.is_gone for action in named) and not file.written:
            return None
        earlier = [a for a in before if (a.effect.may_write or _writes(a, file.path)) and self._could_write(a, file)]
        naming = next((action for action in later if _mentions(action, file.path)), None)
        # A new file may be the run's own report. A file of the task is taken not to be.
        could_be_run = file.is_new and not named and not naming and self._could_write(run, file)
        return LateEdit(file.path, naming or later[0], is_certain=not (earlier or could_be_run))

    def _could_write(self, action: Action, file: _File) -> bool:
        return file.written is None or file.written.overlaps(self._turns[action.call.turn])


def _writes(action: Action, path: str) -> bool:
    places = [place or "." for place in with_parents(path)] if action.effect.writes else []
    return any(place == target or fnmatchcase(place, target) for target in action.effect.writes for place in places)


def _mentions(action: Action, path: str) -> bool:
    return posixpath.basename(path) in action.text


def _turns(transcript: Transcript) -> dict[int, Period]:
    """Return when each model call's tools ran: after its request, and before its conversation's next."""
    turns = {}
    for conversation in transcript.conversations():
        times = [call.asked.at.timestamp() * _SECOND_NS for call in conversation.calls]
        for call, start, end in zip(conversation.calls, times, [*times[1:], math.inf], strict=True):
            turns[call.asked.call] = Period(start, end)
    return turns


def _files(work: Work) -> Iterator[_File]:
    """Yield the files that the agent's edits touched."""
    changes = {change.path: change for change in work.changes}
    others = {change.path for change in (*work.given, *work.by_products)}
    for path in sorted((changes.keys() | work.attributes.keys()) - others):
        change, written = changes.get(path), None
        if path in work.attributes and (time := work.attributes[path].modified_ns) >= work.began_ns:
            # Some containers give only whole seconds.
            written = Period(time, time + _TICK_NS + (0 if time % _SECOND_NS else _SECOND_NS))
        is_new, is_gone = (change.before is None, change.after is None) if change else (False, False)
        yield _File(path, is_new, is_gone, change is not None, written)
