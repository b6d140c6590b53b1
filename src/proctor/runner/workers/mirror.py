"""Keeping a copy of a folder that is in use up to date, by sending only what has changed.

An agent may be changing the folder at any moment, so it is read through open folders, and no link is followed.
"""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from proctor.core.handles import closing
from proctor.sandboxes.folder import OPEN_FILE, OPEN_FOLDER
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.workspace import MAX_DEPTH
from proctor.store.disk import writing

_BATCH_BYTES = 8 << 20
_BATCH_UPDATES = 1000
_LONGEST_PATH = 1000
_RECENT_NS = 50_000_000
_DRAFT = ".incoming"


class Entry(NamedTuple):
    """What tells whether a file, link or folder has changed."""

    mode: int
    size: int
    modified_ns: int


class Update(NamedTuple):
    """A folder, a link, a part of a file, or a removal."""

    path: str
    entry: Entry | None
    """None for a removal."""
    data: bytes = b""
    offset: int = 0
    is_last: bool = True


class Source:
    """A folder, and what its copy is known to hold."""

    def __init__(self, root: Path, copied: dict[str, Entry]) -> None:
        self.root = root
        self.left_out: list[str] = []
        """The paths that the last pass could not read."""
        self._copied = copied

    def listing(self) -> dict[str, Entry]:
        return {path: entry for path, entry, _, _ in self._walk()}

    def batches(self) -> Iterator[list[Update]]:
        """Yield the updates that bring the copy up to date, a few megabytes at a time."""
        batch: list[Update] = []
        size = 0
        for update in self._updates():
            batch.append(update)
            if (size := size + len(update.data)) >= _BATCH_BYTES or len(batch) >= _BATCH_UPDATES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _updates(self) -> Iterator[Update]:
        found: dict[str, Entry] = {}
        for path, entry, folder, name in self._walk():
            try:
                # A file that was written just now could be written again, and keep its time.
                is_recent = abs(time.time_ns() - entry.modified_ns) < _RECENT_NS
                if self._copied.get(path) != entry:
                    yield from _read(path, entry, folder, name)
                found[path] = entry._replace(size=-1) if is_recent else entry
            except OSError:
                self.left_out.append(path)
        # A path under a folder that has gone went with it.
        folders = {"", *(path for path, entry in found.items() if stat.S_ISDIR(entry.mode))}
        gone = self._copied.keys() - found.keys()
        yield from (Update(path, None) for path in gone if os.path.dirname(path) in folders)
        self._copied = found

    def _walk(self) -> Iterator[tuple[str, Entry, int, str]]:
        self.left_out = []
        if self.root.is_dir():
            with closing(os.open(self.root, OPEN_FOLDER)) as handle:
                yield from self._walk_in(handle, "")

    def _walk_in(self, folder: int, prefix: str) -> Iterator[tuple[str, Entry, int, str]]:
        for name in sorted(os.listdir(folder)):
            path = prefix + name
            try:
                status = os.lstat(name, dir_fd=folder)
                is_near = path.count("/") < MAX_DEPTH and len(os.fsencode(path)) < _LONGEST_PATH
                if stat.S_ISDIR(status.st_mode) and is_near:
                    yield path, Entry(status.st_mode, 0, 0), folder, name
                    with closing(os.open(name, OPEN_FOLDER, dir_fd=folder)) as handle:
                        yield from self._walk_in(handle, f"{path}/")
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    if path != _DRAFT:
                        yield path, Entry(status.st_mode, status.st_size, status.st_mtime_ns), folder, name
                else:
                    self.left_out.append(path)
            except OSError:
                self.left_out.append(path)


def _read(path: str, entry: Entry, folder: int, name: str) -> Iterator[Update]:
    if stat.S_ISDIR(entry.mode):
        yield Update(path, entry)
    elif stat.S_ISLNK(entry.mode):
        yield Update(path, entry, os.fsencode(os.readlink(name, dir_fd=folder)))
    else:
        with closing(os.open(name, OPEN_FILE, dir_fd=folder)) as handle:
            for offset in range(0, entry.size or 1, _BATCH_BYTES):
                data = os.pread(handle, min(_BATCH_BYTES, entry.size - offset), offset)
                yield Update(path, entry, data, offset, offset + _BATCH_BYTES >= entry.size)


def apply(updates: Iterable[Update], root: Path) -> None:
    """Write updates into a copy. A file replaces its earlier version only once all its parts have come."""
    with writing(root):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        real = root.resolve()
        for update in updates:
            # Nothing is written through a link that the agent made.
            if (path := real / update.path).parent.resolve() == path.parent:
                _apply(update, path, real / _DRAFT)


def _apply(update: Update, path: Path, draft: Path) -> None:
    entry = update.entry
    if entry is None:
        _remove(path)
    elif stat.S_ISDIR(entry.mode):
        if not _is_folder(path):
            _remove(path)
            path.mkdir()
        path.chmod(entry.mode & 0o777 | stat.S_IRWXU)
    else:
        if not update.offset:
            _remove(draft)
        if stat.S_ISLNK(entry.mode):
            draft.symlink_to(os.fsdecode(update.data))
        else:
            with draft.open("ab") as file:
                file.write(update.data)
                if update.is_last:
                    os.fchmod(file.fileno(), entry.mode & 0o777)
        if update.is_last:
            os.utime(draft, ns=(entry.modified_ns, entry.modified_ns), follow_symlinks=False)
            if _is_folder(path):
                _remove(path)
            draft.replace(path)


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _remove(path: Path) -> None:
    if _is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
