"""A workspace in a host folder, whose changes are found by comparing content with the files that it began with."""

import asyncio
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from proctor.core.errors import WorkspaceTooLarge
from proctor.core.handles import closing, read_bytes
from proctor.core.task import Sizes
from proctor.core.trees import Blob, Change, Tree
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.folder import OPEN_FILE, OPEN_FOLDER, Folder
from proctor.sandboxes.ignore import Ignore, with_parents
from proctor.sandboxes.scratch import work_on
from proctor.sandboxes.workspace import MAX_DEPTH

_MAX_DIGESTED_BYTES = 256 << 20


class Found(NamedTuple):
    path: str
    size: int
    read: Callable[[], Blob]


class Untouched(NamedTuple):
    """A file or a whole folder that is known to be as it began."""

    path: str


class Baseline:
    """The files that a workspace began with, to compare later states with."""

    def __init__(self) -> None:
        # Content is hashed, as two writes within one tick of the clock have the same timestamps.
        self._start: dict[str, tuple[Found, bytes]] = {}
        self.gitignores: dict[str, bytes] = {}

    def add(self, found: Found, blob: Blob) -> None:
        self._start[found.path] = found, _fingerprint(blob)
        if found.path.rpartition("/")[2] == ".gitignore":
            self.gitignores[found.path] = blob.data

    def with_files(self, files: Tree | None, write: Callable[[str, Blob], None]) -> "Baseline":
        """Return a copy that also has these files, each of which is handed to `write`."""
        copy = Baseline()
        copy._start, copy.gitignores = dict(self._start), dict(self.gitignores)
        if files:
            for name, blob in files.files():
                write(name, blob)
                copy.add(Found(name, len(blob.data), partial(Blob.read, files.root / name)), blob)
        return copy

    def changes(self, files: Iterable[Found | Untouched], ignore: Ignore, sizes: Sizes) -> tuple[Change, ...]:
        after: dict[str, Blob | None] = {}
        room = sizes.changes_mb << 20
        for path, found in self._differences(files, ignore):
            room -= found.size if found else 0
            if found and (room < 0 or len(after) >= sizes.changed_files):
                limit = f"{sizes.changes_mb} MiB or {sizes.changed_files:,} files"
                raise WorkspaceTooLarge(f"the changes are over the limit of {limit}")
            after[path] = found.read() if found else None
        return tuple(Change(path, self._before(path), after[path]) for path in sorted(after))

    def digest_of_differences(self, files: Iterable[Found | Untouched], ignore: Ignore) -> str:
        differences = self._differences(files, ignore)
        return digest_of(found or Found(f"/gone/{path}", 0, partial(Blob, b"")) for path, found in differences)

    def _differences(self, files: Iterable[Found | Untouched], ignore: Ignore) -> Iterator[tuple[str, Found | None]]:
        """The new and changed files, and then the deleted ones."""
        seen, untouched = set(), set()
        for found in files:
            seen.add(found.path)
            if isinstance(found, Untouched):
                untouched.add(found.path)
                continue
            start, fingerprint = self._start.get(found.path, (None, None))
            if not start or found.size != start.size or _fingerprint(found.read()) != fingerprint:
                yield found.path, found
        is_kept = cache(lambda folder: not untouched.isdisjoint(with_parents(folder)))
        unseen = (path for path in self._start if path not in seen and not is_kept(path.rpartition("/")[0]))
        yield from ((path, None) for path in unseen if not ignore.covers(path))

    def _before(self, path: str) -> Blob | None:
        return self._start[path][0].read() if path in self._start else None


def digest_of(files: Iterable[Found]) -> str:
    digest = xxhash.xxh3_128()
    for found in files:
        content = _fingerprint(found.read()) if found.size <= _MAX_DIGESTED_BYTES else b"%d" % found.size
        digest.update(os.fsencode(found.path) + b"\0" + content)
    return digest.hexdigest()


class FolderWorkspace(Folder):
    def __init__(self, root: Path, path: str, spec: SandboxSpec, filled: Baseline | None = None) -> None:
        """Write the spec's files in `root`, unless it is `filled`. That takes time, so call it from a thread."""
        super().__init__(root, path)
        self.baseline = filled or Baseline().with_files(spec.files, lambda name, blob: self._write_all([(name, blob)]))
        self._ignore = Ignore(self.baseline.gitignores, spec.never_ignored)
        self._sizes = spec.environment.sizes
        self._input = spec.files.root if spec.files else None

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        installed = dict(files)
        await self.write_many(installed.items())
        self._ignore.add_installed(installed)

    async def changes(self) -> tuple[Change, ...]:
        compare = partial(self.baseline.changes, self._walk(), self._ignore, self._sizes)
        # Deleted files are read from the input, so its size counts too.
        return await work_on([f"{self.through}{self.root}", self._input], compare)

    async def digest(self) -> str:
        return await asyncio.to_thread(digest_of, (found for found in self._walk() if isinstance(found, Found)))

    def _touched(self, prefix: str) -> set[str] | None:
        """The names in a folder that may have changed, if that is known."""
        return None

    def _walk(self) -> Iterator[Found | Untouched]:
        return self._walk_folder(None, f"{self.through}{self.root}", "")

    def _walk_folder(self, parent: int | None, name: str, prefix: str) -> Iterator[Found | Untouched]:
        if prefix.count("/") > MAX_DEPTH:
            raise WorkspaceTooLarge(f"the workspace's folders are nested more than {MAX_DEPTH} deep")
        folder = _open_despite_permissions(parent, name, OPEN_FOLDER, stat.S_IRUSR | stat.S_IXUSR)
        try:
            children, touched = sorted(os.listdir(folder)), self._touched(prefix)
            for child in children:
                if touched is not None and child not in touched:
                    yield Untouched(prefix + child)
                    continue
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
                    yield Found(path, status.st_size, _reader(folder, child, status))
        finally:
            os.close(folder)


def _reader(folder: int, name: str, status: os.stat_result) -> Callable[[], Blob]:
    def read() -> Blob:
        if stat.S_ISLNK(status.st_mode):
            return Blob(os.fsencode(os.readlink(name, dir_fd=folder)), "link")
        with closing(_open_despite_permissions(folder, name, OPEN_FILE, stat.S_IRUSR)) as handle:
            return Blob(read_bytes(handle, status.st_size), "executable" if status.st_mode & stat.S_IXUSR else "file")

    return read


def _open_despite_permissions(parent: int | None, name: str, flags: int, needed: int) -> int:
    """An agent's `chmod 000` must not hide its work, nor turn a failure into an error."""
    mode = os.lstat(name, dir_fd=parent).st_mode
    if mode & needed != needed:
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=parent, follow_symlinks=False)
    return os.open(name, flags, dir_fd=parent)


def _fingerprint(blob: Blob) -> bytes:
    return blob.kind.encode() + xxhash.xxh3_128_digest(blob.data)
