"""Progress for a CI log: a line for each trial that ends, and one at intervals so that the job never looks hung."""

import sys
import threading
import time
from pathlib import Path
from typing import Self

from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.text import clip, count
from proctor.core.watcher import Watcher
from proctor.reports.gates import log_line
from proctor.reports.numbers import seconds


class Heartbeat(Watcher):
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._planned = self._ended = 0
        self._running: frozenset[TrialKey] = frozenset()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def begin(self, manifest: Manifest, path: Path) -> None:
        super().begin(manifest, path)
        self._planned = sum(1 for _ in manifest.trials())
        _say(f"{count(self._planned, 'trial')} in {path}")

    def started(self, key: TrialKey) -> None:
        self._running |= {key}

    def ended(self, record: TrialRecord) -> None:
        self._running -= {record.key}
        self._ended += 1
        _say(f"{self._ended}/{self._planned} {record.status}: {record.task} ({record.variant}) {record.error or ''}")

    def noted(self, text: str) -> None:
        _say(text)

    def _beat(self) -> None:
        began = time.monotonic()
        while not self._over.wait(self._interval):
            running = clip(", ".join(sorted({key.task for key in self._running})), 200) or "nothing yet"
            _say(f"heartbeat at {seconds(time.monotonic() - began)}: {self._ended} ended; running {running}")


def _say(text: str) -> None:
    sys.stderr.write(f"{log_line(text)}\n")
    sys.stderr.flush()
