"""The state that a workspace began in, and how a later one differs from it."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from proctor.core.trees import Blob
from proctor.core.work import Attributes
from proctor.sandboxes.ignore import with_parents

FOLDER_MODE = 0o755


class Found(NamedTuple):
    """An entry of a workspace: a file, a link, a folder or anything else."""

    path: str
    size: int
    read: Callable[[], Blob]
    mode: int
    """With the bits of its type."""
    modified_ns: int

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        return not (self.is_folder or stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode))

    @property
    def attributes(self) -> Attributes:
        return Attributes(stat.S_IMODE(self.mode), self.modified_ns)

    @classmethod
    def of(cls, path: str, blob: Blob, modified_ns: int, read: Callable[[], Blob]) -> "Found":
        """Describe a file that Proctor has written."""
        kind = stat.S_IFLNK if blob.kind == "link" else stat.S_IFREG
        return cls(path, blob.size, read, kind | blob.mode, modified_ns)


class Untouched(NamedTuple):
    """A file or a whole folder that is known to be as it began."""

    path: str


class Difference(NamedTuple):
    path: str
    found: Found | None
    """None for a file or folder that is gone."""
    has_new_content: bool
    """False where only a folder, a mode or a time differs."""


class Baseline:
    """The files and folders that a workspace began with."""

    def __init__(self, root: Path | None = None) -> None:
        # Content is compared, as a write may leave a file's size and time as they were.
        self.files: dict[str, tuple[Found, bytes] | None] = {}
        """Each with its fingerprint, or None for one that is looked up in `root`."""
        self.root = root
        """A copy of the files that nothing changes."""
        self.folders: dict[str, int] = {}
        self.gitignores: dict[str, bytes] = {}
        self.newest_ns = 0

    def copy(self) -> "Baseline":
        copy = Baseline(self.root)
        copy.files, copy.folders, copy.gitignores = dict(self.files), dict(self.folders), dict(self.gitignores)
        copy.newest_ns = self.newest_ns
        return copy

    def add(self, found: Found, blob: Blob) -> None:
        self.files[found.path] = found, blob.fingerprint()
        self.newest_ns = max(self.newest_ns, found.modified_ns)
        folder, _, name = found.path.rpartition("/")
        self.add_folder(folder)
        if name == ".gitignore":
            self.gitignores[found.path] = blob.data

    def add_folder(self, path: str) -> None:
        """Add a folder and those above it, with the mode that Proctor gives new ones."""
        while path and path not in self.folders:
            self.folders[path] = FOLDER_MODE
            path = path.rpartition("/")[0]

    def content(self, path: str) -> Blob | None:
        if path not in self.files:
            return None
        return known[0].read() if (known := self.files[path]) else Blob.read(f"{self.root}/{path}")

    def differences(self, entries: Iterable[Found | Untouched]) -> Iterator[Difference]:
        """Yield the entries that are new or differ, and then the files and folders that are gone."""
        files, folders, untouched = set(), set(), set()
        for found in entries:
            if isinstance(found, Untouched):
                untouched.add(found.path)
            elif found.is_folder:
                folders.add(found.path)
                if self.folders.get(found.path) != found.attributes.mode:
                    yield Difference(found.path, found, False)
            else:
                files.add(found.path)
                start, fingerprint = self._described(found.path) if found.path in self.files else (None, None)
                if not start or found.size != start.size or found.read().fingerprint() != fingerprint:
                    yield Difference(found.path, found, True)
                elif found.attributes != start.attributes:
                    yield Difference(found.path, found, False)
        left = [""]
        while left:
            for path in self._children.get(left.pop(), set()) - untouched:
                if path in self.files and path not in files:
                    yield Difference(path, None, True)
                if path in self.folders and path not in folders:
                    yield Difference(path, None, False)
                if path in self._children:
                    left.append(path)

    def _described(self, path: str) -> tuple[Found, bytes]:
        if not (known := self.files[path]):
            status, read = os.lstat(full := f"{self.root}/{path}"), partial(Blob.read, full)
            known = Found(path, status.st_size, read, status.st_mode, status.st_mtime_ns), read().fingerprint()
            self.files[path] = known
        return known

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        """The paths in each folder. A baseline is not changed once it has been compared; a copy of it is."""
        children = defaultdict(set)
        for path in (*self.files, *self.folders):
            children[path.rpartition("/")[0]].add(path)
        # A file that the reference needs stays here when the set-up has removed its folder.
        for path in {above for folder in children for above in with_parents(folder) if above}:
            children[path.rpartition("/")[0]].add(path)
        return children
