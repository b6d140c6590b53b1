"""The one copy of an input that lies under its trials' overlays. A large one is kept in the cache for later runs."""

import marshal
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import xxhash

from proctor.core.errors import Fault
from proctor.core.text import storable
from proctor.core.threads import offload
from proctor.core.trees import INPUT_TIME_NS, Blob, Tree, size_of
from proctor.core.values import Value
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import Baseline, Found
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.slots import CacheSlot
from proctor.sandboxes.snapshot import FolderWorkspace

_MOST_COPIES = 8
_MOST_BYTES = 4 << 30


class Copy(NamedTuple):
    root: Path
    baseline: Baseline


class CachedInput(Value):
    source: str
    """The folder that it was first copied from."""
    size: int
    """In bytes."""
    signature: str
    """A hash of its entries' sizes, modes and times, which shows whether anything has touched it."""


class InputSlot(CacheSlot[CachedInput]):
    area = "inputs"
    kind = CachedInput

    def filled(self, spec: SandboxSpec, files: Tree) -> Copy | None:
        """Return the copy, first writing it if there is none. None if it is damaged."""
        if not self.folder.exists():
            self._make_room(size_of(files))
            self.clear()
            try:
                (root := self.partial / "files").mkdir(parents=True)
                FolderWorkspace(root, "", spec)
                self.publish(CachedInput(source=storable(str(files.root)), size=size_of(files), signature=_read(root)[1]))
            finally:
                remove_tree(self.partial)
        with suppress(OSError):
            baseline, signature = _read(self.folder / "files")
            if (entry := self.read()) and entry.signature == signature:
                self.mark_used()
                return Copy(self.folder / "files", baseline)
        return None

    def clear_if_unused(self) -> bool:
        with self.if_unused() as is_unused:
            if is_unused:
                self.clear()
        return is_unused

    @classmethod
    def _make_room(cls, size: int) -> None:
        """Remove what killed runs left, and the copies that have gone unused for longest."""
        kept = set()
        for item in cls.listing()[: _MOST_COPIES - 1]:
            if (size := size + item.entry.size) <= _MOST_BYTES:
                kept.add(item.key)
        for slot in cls.all():
            if slot.key not in kept:
                slot.clear_if_unused()


def prune(unused_for: timedelta) -> tuple[list[CachedInput], list[str]]:
    """Remove the copies that no run has used for that long. Returns them, and the keys of those that are in use."""
    removed, kept = list[CachedInput](), []
    for slot in InputSlot.all():
        if (entry := slot.read()) and datetime.now(UTC) - slot.last_used() < unused_for:
            continue
        if slot.clear_if_unused():
            removed += filter(None, [entry])
        else:
            kept.append(slot.key)
    return removed, kept


async def input_key(spec: SandboxSpec) -> str:
    """Return a name for the content of the spec's files. Their digest does not cover empty folders."""
    if not (files := spec.files):
        return ""

    @asynccontextmanager
    async def made() -> AsyncIterator[str]:
        empty = await offload(files.empty_folders, size_of(files))
        yield xxhash.xxh3_128_hexdigest(ascii([files.digest, empty]).encode())

    return await spec.resources.get((input_key, files), made)


@asynccontextmanager
async def copied(spec: SandboxSpec) -> AsyncIterator[Copy]:
    """Give a copy of the spec's files, which nothing may change. It is a temporary one if the cache cannot serve."""
    async with AsyncExitStack() as stack:
        copy = None
        if spec.files and spec.files.is_large and size_of(spec.files) <= _MOST_BYTES:
            with suppress(OSError, RuntimeError, Fault):
                copy = await _cached(spec, spec.files, stack)
        if not copy:
            root = Path(tempfile.mkdtemp(dir=spec.scratch, prefix="input-"))
            stack.push_async_callback(offload, partial(remove_tree, root))
            copy = Copy(root, (await offload(partial(FolderWorkspace, root, "", spec))).baseline)
        yield copy


async def _cached(spec: SandboxSpec, files: Tree, stack: AsyncExitStack) -> Copy | None:
    slot = InputSlot(await input_key(spec))
    async with AsyncExitStack() as held:
        await held.enter_async_context(slot.using())
        async with slot.building():
            copy = await offload(partial(slot.filled, spec, files))
        if copy:
            stack.push_async_exit(held.pop_all())
            return copy
    # The next run writes it again. It is never taken from under another run's overlays.
    await offload(slot.clear_if_unused)
    return None


def _read(root: Path) -> tuple[Baseline, str]:
    """Return a copy's baseline and its signature, without reading the files' content."""
    baseline, signature, left = Baseline(), xxhash.xxh3_128(), [""]
    baseline.newest_ns = INPUT_TIME_NS
    while left:
        prefix, rows = left.pop(), []
        for entry in sorted(os.scandir(f"{root}/{prefix}"), key=attrgetter("name")):
            path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            mode, size = status.st_mode, status.st_size
            rows.append((path, mode, size, status.st_ctime_ns))
            if stat.S_ISDIR(mode):
                baseline.folders[path] = stat.S_IMODE(mode)
                left.append(f"{path}/")
            else:
                baseline.files[path] = Found(path, size, partial(Blob.read, entry.path), mode, status.st_mtime_ns), None
                if entry.name == ".gitignore":
                    baseline.gitignores[path] = Blob.read(entry.path).data
        signature.update(marshal.dumps(rows, 2))
    return baseline, signature.hexdigest()
