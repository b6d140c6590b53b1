"""Live progress on stderr: a line that updates on a terminal, and plain lines in a log."""

import os
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from proctor.core.manifest import Manifest
from proctor.core.records import NO_SPEND, Spend, TrialKey, TrialRecord
from proctor.core.text import count, printable
from proctor.core.watcher import Watcher
from proctor.reports.numbers import dollars, seconds

_SECONDS_BETWEEN_LOG_LINES = 5
_SECONDS_BETWEEN_REDRAWS = 0.1
_CLEAR_LINE = "\r\x1b[K"


class ProgressDisplay(Watcher):
    def __init__(self) -> None:
        self.path: Path | None = None
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._planned = self._running = 0
        self._statuses = Counter[str]()
        self._spend = NO_SPEND
        self._errors: set[str | None] = set()
        self._began = self._shown = time.monotonic()

    def begin(self, manifest: Manifest, path: Path) -> None:
        self.path, self._planned = path, sum(1 for _ in manifest.trials())
        self._say(f"{count(self._planned, 'trial')} in {path}")
        requests = [segment.order for segment in manifest.segments] or [manifest.order]
        outdated = {note for request in requests for note in request.notes} - {*requests[-1].notes}
        for note in (note for note in manifest.all_notes if note not in outdated):
            self._say(note)

    def skipped(self, record: TrialRecord) -> None:
        self._statuses[record.status] += 1
        self._spend = Spend.total([self._spend, record.spend])

    def started(self, key: TrialKey) -> None:
        self._running += 1
        if self._live:
            self._draw()

    def ended(self, record: TrialRecord) -> None:
        self._running -= 1
        self.skipped(record)
        if record.status == "error" and record.error not in self._errors:
            self._errors.add(record.error)
            self._say(f"error in {record.task} ({record.variant}): {record.error}")
        wait = _SECONDS_BETWEEN_REDRAWS if self._live else _SECONDS_BETWEEN_LOG_LINES
        if time.monotonic() - self._shown >= wait or self._statuses.total() == self._planned:
            self._draw()

    def noted(self, text: str) -> None:
        self._say(text)

    def close(self) -> None:
        if self._live:
            self._write("")

    def _draw(self) -> None:
        self._shown = time.monotonic()
        counts = ", ".join(f"{self._statuses[status]} {status}" for status in ("passed", "failed", "error"))
        cost = f", {dollars(self._spend.cost_usd)}" if self._spend.cost_usd else ""
        elapsed = seconds(self._shown - self._began)
        line = f"{self._statuses.total()}/{self._planned}: {counts}, {self._running} running{cost}, {elapsed}"
        self._write(line if self._live else f"{line}\n")

    def _say(self, text: str) -> None:
        self._write(f"{printable(text)}\n")

    def _write(self, text: str) -> None:
        # A paid run must outlast whatever reads its progress.
        with suppress(OSError):
            print(_CLEAR_LINE + text if self._live else text, end="", file=sys.stderr, flush=True)
