"""A workspace in a host folder, whose changes are found by comparing it with the files that it began with."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from proctor.core.blobs import CHUNK_BYTES, Extent, OpenFile, kind_of
from proctor.core.handles import closing, read_bytes
from proctor.core.threads import offload
from proctor.core.trees import INPUT_TIME_NS, Blob, Tree
from proctor.core.work import Attributes, Restoration, Work
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import FOLDER_MODE, Found, Untouched
from proctor.sandboxes.baseline import Baseline as Baseline
from proctor.sandboxes.folder import OPEN_FILE, OPEN_FOLDER, Folder, explained
from proctor.sandboxes.scratch import work_on
from proctor.sandboxes.tracking import Tracker
from proctor.sandboxes.workspace import Workspace


class FolderWorkspace(Folder, Workspace):
    def __init__(self, root: Path, path: str, spec: SandboxSpec, filled: Baseline | None = None) -> None:
        """Write the spec's files in `root`, unless it is `filled`. That takes time, so call it from a thread."""
        super().__init__(root, path)
        self._tracker = Tracker(filled or self._fill(spec.files), spec)
        self._input = spec.files.root if spec.files else None
        self._closed_modes: dict[tuple[int, int], int] = {}
        """The modes, by inode, of entries that had to be opened up to be read."""

    @property
    def baseline(self) -> Baseline:
        return self._tracker.baseline

    async def mark_start(self) -> None:
        await offload(partial(self._tracker.mark_start, self._walk()))

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        installed = dict(files)
        await self.write_many(installed.items())
        self._tracker.installed.update(installed)

    async def withhold(self, matches: Callable[[str], bool]) -> Sequence[str]:
        paths = sorted(filter(matches, self.baseline.files))
        await self.write_many((path, None) for path in paths)
        self._tracker.withheld.update(paths)
        return paths

    @asynccontextmanager
    async def giving(self) -> AsyncIterator[None]:
        before = await offload(partial(self._tracker.fingerprints, self._walk()))
        yield
        after = await offload(partial(self._tracker.fingerprints, self._walk()))
        self._tracker.given.update(after.items() - before.items())

    async def snapshot(self) -> Work:
        # Deleted files are read from the input, so its size counts too.
        return await work_on([f"{self.through}{self.root}", self._input], partial(self._tracker.snapshot, self._walk()))

    async def digest(self) -> str:
        return await asyncio.to_thread(self._tracker.digest, self._walk(self._tracker.may_hold_edits))

    async def restore(self, work: Work, instead: Mapping[str, Blob | None], over: Tree | None) -> None:
        await offload(lambda: self._apply(self._tracker.restoration(work, instead, over)))

    def _fill(self, files: Tree | None) -> Baseline:
        baseline = Baseline()
        if files:
            for name, blob in files.files():
                self._put(name, blob, Attributes(blob.mode, INPUT_TIME_NS))
                baseline.add(Found.of(name, blob, INPUT_TIME_NS, partial(Blob.read, files.root / name)), blob)
            for name in files.empty_folders():
                self._set_folder_mode(name, FOLDER_MODE)
                baseline.add_folder(name)
        return baseline

    def _apply(self, steps: Restoration) -> None:
        for path in steps.removed:
            self._put(path, None)
        for path in steps.folders:
            self._set_folder_mode(path, FOLDER_MODE)
        for path, (blob, attributes) in steps.files.items():
            if blob or (blob := self.baseline.content(path)):
                self._put(path, blob, attributes)
        # The innermost first, since a mode may close a folder.
        for path in sorted(steps.folders, reverse=True):
            self._set_folder_mode(path, steps.folders[path])

    def _set_folder_mode(self, path: str, mode: int) -> None:
        """Make a folder if it is missing, and set its mode."""
        with explained(path), self._parent(f"{path}/any", make=True, force=True) as (folder, _):
            os.fchmod(folder, mode)

    def _touched(self, prefix: str) -> set[str] | None:
        """Return the names in a folder that may have changed, if that is known."""
        return None

    def _walk(self, enters: Callable[[str], bool] | None = None) -> Iterator[Found | Untouched]:
        return self._walk_folder(None, f"{self.through}{self.root}", "", enters or self._tracker.enters)

    def _walk_folder(
        self, parent: int | None, name: str, prefix: str, enters: Callable[[str], bool]
    ) -> Iterator[Found | Untouched]:
        with closing(self._open_up(parent, name, OPEN_FOLDER, stat.S_IRUSR | stat.S_IXUSR)) as folder:
            children, touched = sorted(os.listdir(folder)), self._touched(prefix)
            for child in children:
                path = prefix + child
                if touched is not None and child not in touched:
                    yield Untouched(path)
                    continue
                # The agent may still be at work.
                with suppress(FileNotFoundError):
                    status = os.lstat(child, dir_fd=folder)
                    mode = self._closed_modes.get((status.st_ino, status.st_mode), status.st_mode)
                    yield Found(path, status.st_size, partial(self._read_blob, path), mode, status.st_mtime_ns)
                    if stat.S_ISDIR(mode) and enters(path):
                        yield from self._walk_folder(folder, child, path + "/", enters)

    def _read_blob(self, path: str) -> Blob:
        with self._parent(path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return Blob(os.fsencode(os.readlink(name, dir_fd=folder)), "link")
            handle = self._open_up(folder, name, OPEN_FILE, stat.S_IRUSR)
        if status.st_size > CHUNK_BYTES:
            return Blob(Extent(OpenFile(handle), 0, status.st_size), kind_of(status.st_mode))
        with closing(handle):
            return Blob(read_bytes(handle, status.st_size), kind_of(status.st_mode))

    def _open_up(self, parent: int | None, name: str, flags: int, needed: int) -> int:
        """Open an entry whatever its mode. An agent's `chmod 000` must not hide its work, nor cause an error."""
        status = os.lstat(name, dir_fd=parent)
        if status.st_mode & needed != needed:
            os.chmod(name, stat.S_IMODE(status.st_mode) | needed, dir_fd=parent, follow_symlinks=False)
            self._closed_modes[status.st_ino, status.st_mode | needed] = status.st_mode
        return os.open(name, flags, dir_fd=parent)
