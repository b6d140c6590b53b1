"""A workspace in a host folder, whose changes are found by comparing content with the task's input."""

import asyncio
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from proctor.core.errors import WorkspaceTooLarge
from proctor.core.task import Task
from proctor.core.trees import Blob, Change
from proctor.sandboxes.folder import OPEN_FILE, OPEN_FOLDER, Folder
from proctor.sandboxes.ignore import Ignore
from proctor.sandboxes.workspace import MAX_CHANGE_BYTES, MAX_CHANGED_FILES, MAX_DEPTH


class _Found(NamedTuple):
    path: str
    size: int
    read: Callable[[], Blob]


class FolderWorkspace(Folder):
    def __init__(self, root: Path, path: str, task: Task) -> None:
        """Fills `root` with the task's input, which takes time: call it from a thread."""
        super().__init__(root, path)
        self._input = task.input
        # Content is hashed, as two writes within one tick of the clock have the same timestamps.
        self._start: dict[str, tuple[int, bytes]] = {}
        gitignores = {}
        for name, blob in task.input.files() if task.input else ():
            self._lay_all([(name, blob)])
            self._start[name] = len(blob.data), _fingerprint(blob)
            if name.rpartition("/")[2] == ".gitignore":
                gitignores[name] = blob.data
        self._ignore = Ignore(task, gitignores)

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        installed = dict(files)
        await self.lay(installed.items())
        self._ignore.add_installed(installed)

    async def changes(self) -> tuple[Change, ...]:
        return await asyncio.to_thread(self._changes)

    async def digest(self) -> str:
        return await asyncio.to_thread(self._digest)

    def _changes(self) -> tuple[Change, ...]:
        after: dict[str, Blob | None] = {}
        seen = set()
        room = MAX_CHANGE_BYTES
        for found in self._walk():
            seen.add(found.path)
            size, fingerprint = self._start.get(found.path, (None, None))
            blob = found.read() if found.size == size or found.size <= room else None
            if blob and _fingerprint(blob) == fingerprint:
                continue
            room -= found.size
            after[found.path] = blob
            if room < 0 or len(after) > MAX_CHANGED_FILES:
                limit = f"{MAX_CHANGE_BYTES >> 20} MiB or {MAX_CHANGED_FILES:,} files"
                raise WorkspaceTooLarge(f"the changes are over the limit of {limit}")
        after |= {path: None for path in self._start.keys() - seen if not self._ignore.covers(path)}
        return tuple(Change(path, self._before(path), after[path]) for path in sorted(after))

    def _before(self, path: str) -> Blob | None:
        return Blob.read(self._input.root / path) if self._input and path in self._start else None

    def _digest(self) -> str:
        digest = xxhash.xxh3_128()
        for found in self._walk():
            content = _fingerprint(found.read()) if found.size <= MAX_CHANGE_BYTES else b"%d" % found.size
            digest.update(os.fsencode(found.path) + b"\0" + content)
        return digest.hexdigest()

    def _walk(self) -> Iterator[_Found]:
        return self._walk_folder(None, str(self.root), "")

    def _walk_folder(self, parent: int | None, name: str, prefix: str) -> Iterator[_Found]:
        if prefix.count("/") > MAX_DEPTH:
            raise WorkspaceTooLarge(f"the workspace's folders are nested more than {MAX_DEPTH} deep")
        folder = _open_despite_permissions(parent, name, OPEN_FOLDER, stat.S_IRUSR | stat.S_IXUSR)
        try:
            for child in sorted(os.listdir(folder)):
                try:
                    status = os.lstat(child, dir_fd=folder)
                except FileNotFoundError:
                    continue
                mode, path = status.st_mode, prefix + child
                if self._ignore.skips(path, is_folder=stat.S_ISDIR(mode)):
                    continue
                if stat.S_ISDIR(mode):
                    yield from self._walk_folder(folder, child, path + "/")
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    yield _Found(path, status.st_size, _reader(folder, child, status))
        finally:
            os.close(folder)


def _reader(folder: int, name: str, status: os.stat_result) -> Callable[[], Blob]:
    def read() -> Blob:
        if stat.S_ISLNK(status.st_mode):
            return Blob(os.fsencode(os.readlink(name, dir_fd=folder)), "link")
        with open(_open_despite_permissions(folder, name, OPEN_FILE, stat.S_IRUSR), "rb") as file:
            return Blob(file.read(status.st_size), "executable" if status.st_mode & stat.S_IXUSR else "file")

    return read


def _open_despite_permissions(parent: int | None, name: str, flags: int, needed: int) -> int:
    """An agent's `chmod 000` must not hide its work, nor turn a failure into an error."""
    mode = os.lstat(name, dir_fd=parent).st_mode
    if mode & needed != needed:
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=parent, follow_symlinks=False)
    return os.open(name, flags, dir_fd=parent)


def _fingerprint(blob: Blob) -> bytes:
    return blob.kind.encode() + xxhash.xxh3_128_digest(blob.data)
