"""The results of `prepare` on disk, with the locks by which runs share them.

An entry is built in `KEY.partial` and then renamed, so that it is whole or absent. Each run that uses one holds a
shared lock on it. The kernel releases the locks of a killed process.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from proctor.core.resources import cache_folder
from proctor.core.values import Value
from proctor.sandboxes.scratch import remove_tree

_POLL_SECONDS = 0.1


class Entry(Value):
    """What one run of a `prepare` command left."""

    command: str
    sandbox: str
    folders: tuple[str, ...] = ()
    """The new folders of the workspace that hold files."""
    has_loose_files: bool = False
    """Whether anything else in the workspace is new."""
    caveats: tuple[str, ...] = ()
    size: int = 0
    """In bytes."""
    image: str | None = None
    """The id of the image that holds the files, for a container."""
    replaced: tuple[str, ...] = ()
    """The paths in the workspace that the first image had, and that the input replaced."""


@dataclass(frozen=True)
class Slot:
    """The place in the cache for one key, whether or not it is filled."""

    key: str

    @property
    def folder(self) -> Path:
        return _root() / self.key

    @property
    def partial(self) -> Path:
        return _root() / f"{self.key}.partial"

    def read(self) -> Entry | None:
        try:
            return Entry.model_validate_json((self.folder / "entry.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def last_used(self) -> datetime:
        return datetime.fromtimestamp((self.folder / "entry.json").stat().st_mtime, UTC)

    def mark_used(self) -> None:
        (self.folder / "entry.json").touch()

    def publish(self, entry: Entry) -> None:
        """Turn the partial folder into the entry."""
        (self.partial / "entry.json").write_text(entry.model_dump_json(indent=2))
        self.partial.rename(self.folder)

    def clear(self) -> None:
        """Remove the entry, and whatever a killed build left. If this is killed too, no half of an entry is used."""
        (self.folder / "entry.json").unlink(missing_ok=True)
        for folder in filter(Path.exists, (self.folder, self.partial)):
            remove_tree(folder)

    def using(self) -> AbstractAsyncContextManager[None]:
        """Keep it from being pruned."""
        return _locked(f"{self.key}.use", fcntl.LOCK_SH)

    def building(self) -> AbstractAsyncContextManager[None]:
        """Wait until no other run is building it."""
        return _locked(f"{self.key}.build", fcntl.LOCK_EX)

    def if_unused(self) -> AbstractContextManager[bool]:
        """Say whether no run uses it, and if so keep them all waiting."""
        return _try_lock(f"{self.key}.use", fcntl.LOCK_EX)


def slots() -> list[Slot]:
    """Return the slots that hold an entry or a part of one."""
    keys = {path.name.removesuffix(".partial") for path in _root().glob("[0-9a-f]" * 32 + "*")}
    return [Slot(key) for key in sorted(keys)]


def _root() -> Path:
    return cache_folder() / "prepared"


@contextmanager
def _try_lock(name: str, kind: int) -> Iterator[bool]:
    # Packages from a private index are not for the machine's other users.
    _root().mkdir(mode=0o700, parents=True, exist_ok=True)
    (locks := _root() / "locks").mkdir(exist_ok=True)
    # The file stays for good: two runs could otherwise lock two files of one name.
    handle = os.open(locks / name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        is_held = False
        with suppress(BlockingIOError):
            fcntl.flock(handle, kind | fcntl.LOCK_NB)
            is_held = True
        yield is_held
    finally:
        os.close(handle)


@asynccontextmanager
async def _locked(name: str, kind: int) -> AsyncIterator[None]:
    while True:
        with _try_lock(name, kind) as is_held:
            if is_held:
                yield
                return
        await asyncio.sleep(_POLL_SECONDS)
