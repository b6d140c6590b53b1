"""The cache of suites that were fetched or unpacked. An entry is named by its content, so it never goes out of date."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from proctor.core.logs import TrialLogger
from proctor.core.text import printable, storable
from proctor.core.threads import POLL_SECONDS, raise_if_cancelled
from proctor.core.values import Value
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.slots import CacheSlot

Writer = Callable[[Path], tuple[str, ...] | None]
"""A function that writes a suite into an empty folder, and returns any notes on what it left out."""

_log = TrialLogger(__name__)
_in_use: dict[Path, ExitStack] = {}
"""The locks that keep this process's suites from being pruned. They are held until the process ends."""


class Cached(Value):
    """The description of one suite in the cache."""

    source: str
    """An archive's path, or a URL with a commit as its ref."""
    first_named: str
    """The path or URL as the user gave it when the suite was cached."""
    size: int
    """The size of its files, in bytes."""
    notes: tuple[str, ...]


class SuiteSlot(CacheSlot[Cached]):
    area = "suites"
    kind = Cached

    @classmethod
    def of(cls, content: str) -> "SuiteSlot":
        return cls(hashlib.sha256(os.fsencode(content)).hexdigest()[:32])

    @property
    def files(self) -> Path:
        return (self.folder / "files").resolve()

    def filled(self, source: str, named: str, write: Writer) -> Cached:
        """Return the cached suite's entry, and keep it from being pruned. If it is missing, one process writes it."""
        if self.folder not in _in_use:
            _in_use[self.folder] = self._wait_for("use")
        if not (entry := self.read()):
            with self._wait_for("build", f"Waiting for another run, which is downloading or unpacking {source}"):
                entry = self.read() or self._fill(source, named, write)
        self.mark_used()
        return entry

    def _fill(self, source: str, named: str, write: Writer) -> Cached:
        self.clear()
        self.partial.mkdir(exist_ok=True)
        try:
            # The download of a killed run may still be writing, to a folder of another name.
            work = Path(tempfile.mkdtemp(dir=self.partial)).resolve()
            notes = tuple(map(storable, write(work) or ()))
            size = sum(os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(work) for name in names)
            work.rename(self.partial / "files")
            self.publish(entry := Cached(source=storable(source), first_named=storable(named), size=size, notes=notes))
        except BaseException:
            remove_tree(self.partial)
            raise
        return entry

    def _wait_for(self, purpose: str, notice: str | None = None) -> ExitStack:
        """Wait for the slot's `use` or `build` lock, and take it. Closing the result releases the lock."""
        while True:
            with ExitStack() as stack:
                if stack.enter_context(self.try_lock(purpose)):
                    return stack.pop_all()
            if notice:
                _log.warning("%s", printable(notice))
            notice = None
            raise_if_cancelled()
            time.sleep(POLL_SECONDS)


def prune(unused_for: timedelta) -> tuple[list[Cached], list[str]]:
    """Remove the cached suites that have been unused for this long.

    Returns the removed entries, and the keys of those that were kept because a run holds them.
    """
    removed, kept = list[Cached](), []
    for slot in SuiteSlot.all():
        with slot.if_unused() as is_unused:
            entry = slot.read()
            if entry and datetime.now(UTC) - slot.last_used() < unused_for:
                continue
            if is_unused:
                slot.clear()
                removed += filter(None, [entry])
            else:
                kept.append(slot.key)
    return removed, kept
