"""The report of a run that may be going on, at the price of reading only what has changed."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from proctor.analysis.report import Report, from_rows
from proctor.analysis.scored import is_scored
from proctor.analysis.trials import TrialRow, trial_row
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey, TrialRecord
from proctor.store.directory import RunDirectory

_Stamp = tuple[int, int, int] | None
_FILE_CLOCK_LAG = 0.02
"""The seconds by which a file's time may be behind the system's."""


@dataclass(frozen=True)
class Snapshot:
    directory: RunDirectory
    report: Report
    running: frozenset[TrialKey] | None = None
    """The trials that are under way. None if no process is working on the run."""
    stop_reason: str = ""
    """Why the last command stopped early, if it said so."""


class LiveReport:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._plan_stamps: list[_Stamp] = []
        self._folders: dict[TrialKey, str] = {}
        self._reopenable: set[str] = set()
        self._rows: dict[TrialKey, TrialRow] = {}
        self._stamps: dict[TrialKey, tuple[_Stamp, ...]] = {}
        self._history: list[HistoryEntry] = []
        self._snapshot: Snapshot | None = None
        self._lock = threading.Lock()

    def current(self) -> Report:
        return self.snapshot().report

    def snapshot(self) -> Snapshot:
        """Return the run as it is now. It is the same object for as long as nothing changes."""
        with self._lock:
            self._refresh_plan()
            # Before the trials are read, or a run that ends in between would seem to have been stopped.
            is_active = self._directory.is_locked()
            for key in self._folders:
                self._refresh(key)
            history = self._directory.history()
            running = frozenset(self._running(history)) if is_active else None
            if self._snapshot is None or (history, running) != (self._history, self._snapshot.running):
                rows = (self._so_far(row) if running and key in running else row for key, row in self._rows.items())
                report = from_rows(self._directory.manifest, rows, history)
                stop = history[-1].details.get("reason") if history and history[-1].action == "stopped" else ""
                self._snapshot, self._history = Snapshot(self._directory, report, running, str(stop)), history
            return self._snapshot

    def _refresh_plan(self) -> None:
        """Read the plan again if it has changed, as `extend` and sessions add trials to it."""
        stamps = [_stamp(str(path)) for path in self._directory.plan_files()]
        if stamps != self._plan_stamps:
            directory = RunDirectory(self._directory.path)
            self._folders = dict(_folders(directory))
            # `resume` can take up a scored task after its verdict.
            self._reopenable = {task.id for task in directory.manifest.tasks if is_scored(task)}
            self._rows = {key: row for key, row in self._rows.items() if key in self._folders}
            self._stamps = {key: self._stamps[key] for key in self._rows}
            self._directory, self._plan_stamps, self._snapshot = directory, stamps, None

    def _refresh(self, key: TrialKey) -> None:
        # The stamp is taken first, so that a write during the reading is seen the next time.
        folder, known = self._folders[key], self._rows.get(key)
        stamps = [_stamp(f"{folder}/record.json")]
        if key.task in self._reopenable or not (known.decided if known else stamps[0]):
            # An attempt that is going on is only in its journal.
            stamps.append(_stamp(folder))
            stamps.append(_stamp(f"{folder}/attempt-{known.attempts if known else 1}/journal.jsonl"))
        if self._stamps.get(key) != tuple(stamps):
            whole = None if key.task in self._reopenable else _decided(f"{folder}/record.json")
            row = trial_row(whole or self._directory.record(key), self._directory.manifest.batches.get(key.task, ()))
            self._stamps[key] = tuple(stamps)
            if row != known:
                self._rows[key], self._snapshot = row, None

    def _running(self, history: Sequence[HistoryEntry]) -> Iterator[TrialKey]:
        """Yield the trials whose open attempt belongs to the present command, and not to one that was killed."""
        # A session adds a `run` entry for each plan, while its earlier trials go on.
        reopened = (entry.at.timestamp() for entry in history if entry.action in ("resume", "extend", "regrade"))
        since = max(reopened, default=0) - _FILE_CLOCK_LAG
        for key, row in self._rows.items():
            if row.status == "pending" and row.attempts:
                with suppress(OSError):
                    if os.stat(f"{self._folders[key]}/attempt-{row.attempts}").st_mtime >= since:
                        yield key

    def _so_far(self, row: TrialRow) -> TrialRow:
        """Return a running trial's row. A call that is still open has no usage yet, which is no gap in the figures."""
        earlier = self._directory.record(row.key).spends[:-1] if row.attempts > 1 else []
        judged = row.grader_spend.model_copy(update={"complete": True})
        return row.model_copy(update={"usage_complete": all(s.complete for s in earlier), "grader_spend": judged})


def _folders(directory: RunDirectory) -> Iterator[tuple[TrialKey, str]]:
    """Yield each trial's folder. Repeats share a parent, which saves making a path for each."""
    parents: dict[tuple[str, str], str] = {}
    # Near the report's own order, its many passes over the rows find them side by side in memory.
    for key in sorted(directory.manifest.trials()):
        if key[:2] not in parents:
            parents[key[:2]] = os.path.dirname(directory.trial_folder(key))
        yield key, f"{parents[key[:2]]}/{key.repeat}"


def _decided(path: str) -> TrialRecord | None:
    """Return a record if it has a verdict. No attempt follows one, and looking for that would double the time."""
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
        if (record := TrialRecord.model_validate_json(file.read())).decided:
            return record
    return None


def _stamp(path: str) -> _Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size
