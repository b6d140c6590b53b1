"""The report of a run that may be going on, at the price of reading only what has changed."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress

from proctor.analysis.report import Report, from_rows
from proctor.analysis.scored import is_scored
from proctor.analysis.trials import TrialRow, trial_row
from proctor.core.records import TrialKey, TrialRecord
from proctor.store.directory import RunDirectory

_Stamp = tuple[int, int, int] | None


class LiveReport:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._folders = dict(_folders(directory))
        # `resume` can take up a scored task after its verdict.
        self._reopenable = {task.id for task in directory.manifest.tasks if is_scored(task)}
        self._rows: dict[TrialKey, TrialRow] = {}
        self._stamps: dict[TrialKey, tuple[_Stamp, ...]] = {}
        self._history = directory.history()
        self._report: Report | None = None
        self._lock = threading.Lock()

    def current(self) -> Report:
        """The same object for as long as nothing changes."""
        with self._lock:
            for key in self._folders:
                self._refresh(key)
            history = self._directory.history()
            if self._report is None or history != self._history:
                self._report = from_rows(self._directory.manifest, self._rows.values(), history)
                self._history = history
            return self._report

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
                self._rows[key], self._report = row, None


def _folders(directory: RunDirectory) -> Iterator[tuple[TrialKey, str]]:
    """Repeats lie side by side, and making a path for each is slow."""
    parents: dict[tuple[str, str], str] = {}
    # Near the report's own order, its many passes over the rows find them side by side in memory.
    for key in sorted(directory.manifest.trials()):
        if key[:2] not in parents:
            parents[key[:2]] = os.path.dirname(directory.trial_folder(key))
        yield key, f"{parents[key[:2]]}/{key.repeat}"


def _decided(path: str) -> TrialRecord | None:
    """No attempt follows a verdict, so such a record is whole. Looking for one would double the time of reading."""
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
