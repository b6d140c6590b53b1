"""Places in the cache, with the locks by which runs share them.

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
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar, cast

from pydantic import ValidationError

from proctor.core.resources import cache_folder
from proctor.core.threads import POLL_SECONDS
from proctor.core.values import Value
from proctor.sandboxes.scratch import remove_tree

E = TypeVar("E", bound=Value)

_LOCKS = {"use": fcntl.LOCK_SH, "build": fcntl.LOCK_EX}


class Listed(NamedTuple, Generic[E]):
    key: str
    entry: E
    last_used: datetime
    in_use: bool


@dataclass(frozen=True)
class CacheSlot(Generic[E]):
    """The place in the cache for one key, whether or not it is filled."""

    area: ClassVar[str]
    """The cache's folder for all slots of this class."""
    kind: ClassVar[type[Value]]
    """The class of its entries."""

    key: str

    @classmethod
    def root(cls) -> Path:
        return cache_folder() / cls.area

    @classmethod
    def all(cls) -> list[Self]:
        """Return the slots that hold an entry or a part of one."""
        keys = {path.name.removesuffix(".partial") for path in cls.root().glob("[0-9a-f]" * 32 + "*")}
        return [cls(key) for key in sorted(keys)]

    @classmethod
    def listing(cls) -> list[Listed[E]]:
        """Return the entries, the most recently used first."""
        found = []
        for slot in cls.all():
            with slot.if_unused() as is_unused:
                if entry := slot.read():
                    found.append(Listed(slot.key, entry, slot.last_used(), not is_unused))
        return sorted(found, key=lambda item: item.last_used, reverse=True)

    @property
    def folder(self) -> Path:
        return self.root() / self.key

    @property
    def partial(self) -> Path:
        return self.root() / f"{self.key}.partial"

    def read(self) -> E | None:
        try:
            return cast(E, self.kind.model_validate_json((self.folder / "entry.json").read_bytes()))
        except (FileNotFoundError, ValidationError):
            return None

    def last_used(self) -> datetime:
        return datetime.fromtimestamp((self.folder / "entry.json").stat().st_mtime, UTC)

    def mark_used(self) -> None:
        (self.folder / "entry.json").touch()

    def publish(self, entry: E) -> None:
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
        return self._locked("use")

    def building(self) -> AbstractAsyncContextManager[None]:
        """Wait until no other run is building it."""
        return self._locked("build")

    def if_unused(self) -> AbstractContextManager[bool]:
        """Say whether no run uses it, and if so keep them all waiting."""
        return self.try_lock("use", fcntl.LOCK_EX)

    @contextmanager
    def try_lock(self, purpose: str, kind: int | None = None) -> Iterator[bool]:
        """Take the lock to `use` or to `build` it, if that needs no wait, and say whether it is held."""
        # What came from a private server is not for the machine's other users.
        self.root().mkdir(mode=0o700, parents=True, exist_ok=True)
        (locks := self.root() / "locks").mkdir(exist_ok=True)
        # The file stays for good: two runs could otherwise lock two files of one name.
        handle = os.open(locks / f"{self.key}.{purpose}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            is_held = False
            with suppress(BlockingIOError):
                fcntl.flock(handle, (kind or _LOCKS[purpose]) | fcntl.LOCK_NB)
                is_held = True
            yield is_held
        finally:
            os.close(handle)

    @asynccontextmanager
    async def _locked(self, purpose: str) -> AsyncIterator[None]:
        while True:
            with self.try_lock(purpose) as is_held:
                if is_held:
                    yield
                    return
            await asyncio.sleep(POLL_SECONDS)
