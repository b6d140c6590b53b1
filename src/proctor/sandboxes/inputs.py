"""The one copy of an input that its trials share. A large one is kept in the cache, as a folder or as an image."""

import os
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from proctor.core.errors import Fault
from proctor.core.statuses import statuses_under
from proctor.core.text import storable
from proctor.core.threads import offload
from proctor.core.trees import INPUT_TIME_NS, Blob, Tree, size_of
from proctor.core.values import Value
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import Baseline
from proctor.sandboxes.engine import Engine, Refusal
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
    """Shows whether it is still as it was written: an image's id, or a hash of a folder's sizes, modes and times."""
    base_image: str | None = None
    """The id of the image that it is a layer on."""

    @classmethod
    def of(cls, files: Tree, signature: str, base_image: str | None = None) -> Self:
        return cls(source=storable(str(files.root)), size=size_of(files), signature=signature, base_image=base_image)


class InputSlot(CacheSlot[CachedInput]):
    area = "inputs"
    kind = CachedInput

    @property
    def image_name(self) -> str:
        return f"proctor-input:{self.key}"

    async def begin(self, files: Tree, engine: Engine | None = None) -> None:
        """Make room for these files in the cache, and make the partial folder."""
        size, kept = size_of(files), {self.key}
        for item in self.listing()[: _MOST_COPIES - 1]:
            if (size := size + item.entry.size) <= _MOST_BYTES:
                kept.add(item.key)
        # The others include what killed runs left.
        for slot in self.all():
            if slot.key not in kept:
                await slot.discard_if_unused()
        await self._discard()
        self.partial.mkdir()
        if engine:
            (self.partial / "engine").write_bytes(os.fsencode(engine.path))

    async def discard_if_unused(self) -> str | None:
        """Remove it, or say why it stays."""
        with self.if_unused() as is_unused:
            if not is_unused:
                return "a run is using it"
            try:
                await self._discard()
            except Fault as fault:
                return str(fault)
        return None

    async def _discard(self) -> None:
        for note in filter(Path.exists, (self.folder / "engine", self.partial / "engine")):
            try:
                # The image below may have no tag, and is the user's.
                await Engine(os.fsdecode(note.read_bytes())).call("DELETE", f"/images/{self.image_name}", noprune=1)
            except Refusal as refusal:
                if refusal.status != 404:
                    raise
        await offload(self.clear)


async def prune(unused_for: timedelta) -> tuple[list[CachedInput], dict[str, str]]:
    """Remove the copies that no run has used for that long. Returns them, and by key why any other of those stays."""
    removed, kept = list[CachedInput](), {}
    for slot in InputSlot.all():
        if (entry := slot.read()) and datetime.now(UTC) - slot.last_used() < unused_for:
            continue
        if reason := await slot.discard_if_unused():
            kept[slot.key] = reason
        elif entry:
            removed.append(entry)
    return removed, kept


async def input_key(spec: SandboxSpec) -> str:
    """Return a name for the content of the spec's files. Their digest does not cover empty folders."""
    if not (files := spec.files):
        return ""

    @asynccontextmanager
    async def made() -> AsyncIterator[str]:
        empty = await offload(files.empty_folders) if files.empty is None else [*files.empty]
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
            if not slot.folder.exists():
                await slot.begin(files)
                await offload(partial(_write, slot, spec, files))
            copy = await offload(partial(_verified, slot))
        if copy:
            stack.push_async_exit(held.pop_all())
            return copy
    # The next run writes it again. It is never taken from under another run's overlays.
    await slot.discard_if_unused()
    return None


def _write(slot: InputSlot, spec: SandboxSpec, files: Tree) -> None:
    try:
        (root := slot.partial / "files").mkdir()
        FolderWorkspace(root, "", spec)
        slot.publish(CachedInput.of(files, _read(root)[1]))
    finally:
        remove_tree(slot.partial)


def _verified(slot: InputSlot) -> Copy | None:
    """Return a slot's copy, unless anything has touched it."""
    with suppress(OSError):
        baseline, signature = _read(root := slot.folder / "files")
        if (entry := slot.read()) and entry.signature == signature:
            slot.mark_used()
            return Copy(root, baseline)
    return None


def _read(root: Path) -> tuple[Baseline, str]:
    """Return a copy's baseline and its signature, without reading the files' content."""
    baseline, signature = Baseline(root), xxhash.xxh3_128()
    baseline.newest_ns = INPUT_TIME_NS
    for found in statuses_under(root):
        signature.update(found.packed())
        for name, mode in zip(found.names, found.modes, strict=True):
            if stat.S_ISDIR(mode):
                baseline.folders[found.prefix + name] = stat.S_IMODE(mode)
            else:
                baseline.files[path := found.prefix + name] = None
                if name == ".gitignore":
                    baseline.gitignores[path] = Blob.read(root / path).data
    return baseline, signature.hexdigest()
