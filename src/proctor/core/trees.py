"""A task's folders, and the changes between two states of a workspace."""

import hashlib
import heapq
import os
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, Self

import xxhash
from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from proctor.core import git, memo
from proctor.core.blobs import Blob as Blob
from proctor.core.errors import BadInput, Fault
from proctor.core.statuses import statuses_under
from proctor.core.values import Numerous

CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".coverage", ".eslintcache", ".nyc_output", ".ipynb_checkpoints"}
)
"""Names that tools leave behind. They are no part of a task, and no edit."""
DEFAULT_RUNS_FOLDER = "proctor-runs"
INPUT_TIME_NS = 1_577_836_800 * 10**9
"""The modification time of a task's files in every workspace: the start of 2020. So all later work is newer."""
_BLOCK_BYTES = 4096
_LARGE_BYTES = 4 << 20
_LAYOUT = 1
"""Raise it when what earlier releases remembered of trees must no longer be used."""
_SETTLED_NS = 100_000_000
"""A file that was written this recently could be written again within the same tick of its file system's clock."""
_CLUTTER = frozenset({".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"})
_SKIPPED = CACHES | _CLUTTER | {DEFAULT_RUNS_FOLDER}


def is_clutter(name: str) -> bool:
    """Whether a file manager made this entry."""
    return name in _CLUTTER or name.startswith("._")


@dataclass(frozen=True, slots=True)
class Change:
    """`before` is None for a new file, and `after` for a deleted one."""

    path: str
    before: Blob | None
    after: Blob | None


class Tree(Numerous):
    """A folder, or a single file, that belongs to a task or a variant."""

    root: Path
    digest: str
    left_out: tuple[str, ...] = ()
    """Files and whole folders, by their relative paths."""
    follows_links: bool = False
    """Whether a link that leads out of the folder stands for what it leads to."""
    count: int = 0
    """The number of files that `scan` found."""
    size: int = Field(default=0, exclude=True)
    """The bytes that `scan` read."""
    empty: tuple[str, ...] | None = Field(default=None, exclude=True)
    """The empty folders that `scan` found."""

    @classmethod
    def scan(cls, root: Path, *, left_out: tuple[str, ...] = (), follows_links: bool = False) -> Self:
        """Hash a folder or a file, and return it as a tree. A large one is read only if it is new or was touched."""
        tree = cls(root=root.resolve(), digest="", left_out=left_out, follows_links=follows_links)
        try:
            key = _state_of(tree)
            if not (found := key and memo.recall(key)):
                found = tree._hashed()
                if key and key == _state_of(tree):
                    memo.remember(key, found)
        except OSError as error:
            raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Check the path.") from None
        return tree.model_copy(update=found | {"empty": tuple(found["empty"])})

    @classmethod
    def from_files(cls, files: Mapping[str, Blob | bytes | str], folder: Path) -> Self:
        """Write files, given by their relative paths, into a new folder, and return it as a tree."""
        folder.mkdir(parents=True)
        for name, content in files.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise BadInput(f"the file {name!r} lies outside its task's folder. Give it a relative path.")
            data = content.encode() if isinstance(content, str) else content
            (data if isinstance(data, Blob) else Blob(data)).write(path)
        return cls.scan(folder)

    @classmethod
    def from_git(cls, repository: Path, revision: str, folder: Path, shared: Path | None = None) -> Self:
        """Check out a commit's files into a new folder, and return it as a tree. The repository is not changed.

        Trees that name the same `shared` folder keep one copy of each file that they have in common.
        """
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as own:
            try:
                git.check_out(repository, revision, folder, shared or Path(own))
            except git.GitFailed as error:
                raise BadInput(f"{repository}: cannot check out {revision!r}: {error}") from None
        return cls.scan(folder)

    def files(self) -> Iterator[tuple[str, Blob]]:
        """Yield each file with its relative path, in order. A single file's path is empty.

        Raises `Fault` after the last one if they are not what `scan` found, since the run records that digest.
        """
        digest = hashlib.sha256()
        for name, path in self._entries():
            blob = Blob.read(path)
            _add(digest, name, blob)
            yield name, blob
        if self.count and digest.hexdigest() != self.digest:
            raise Fault(f"{self.root} has changed since the run began. Put it back, then resume", retry=False)

    @property
    def is_large(self) -> bool:
        """Whether what is computed from it is worth keeping."""
        return size_of(self) >= _LARGE_BYTES

    def paths(self) -> list[str]:
        return list(_paths_of(self) if self.is_large else self.walk())

    def walk(self) -> Iterator[str]:
        return (name for name, _ in self._entries())

    def leaves_out(self, path: str) -> bool:
        return any(path == name or path.startswith(f"{name}/") for name in self.left_out)

    def empty_folders(self) -> list[str]:
        """Return the folders that hold no file of the tree. They are no part of its digest."""
        if self.empty is not None:
            return list(self.empty)
        found: list[str] = []
        for _ in _walk(self.root, empty=found):
            pass
        return found

    def _hashed(self) -> dict[str, Any]:
        digest, count, size, empty = hashlib.sha256(), 0, 0, list[str]()
        for name, path in self._entries(empty):
            blob = Blob.read(path)
            _add(digest, name, blob)
            count, size = count + 1, size + blob.size
        return {"digest": digest.hexdigest(), "count": count, "size": size, "empty": empty}

    def _entries(self, empty: list[str] | None = None) -> Iterator[tuple[str, str]]:
        for name, path in _walk(self.root, empty=empty):
            if self.left_out and self.leaves_out(name):
                continue
            if (
                self.follows_links
                and os.path.islink(path)
                and not (real := Path(path).resolve()).is_relative_to(self.root)
            ):
                linked = ((f"{name}/{inner}".rstrip("/"), file) for inner, file in _walk(real))
                yield from (entry for entry in linked if not self.leaves_out(entry[0]))
            else:
                yield name, path

    @model_serializer(mode="wrap")
    def _by_content(self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        # Hashes must not depend on where a suite lies.
        return self.digest if (info.context or {}).get("by_content") else serialise(self)


def size_of(*items: Tree | Change | Blob | None) -> int:
    """Estimate the work of reading these, in bytes. Each file counts as a disk block more than it holds."""
    total = 0
    for item in items:
        match item:
            case Tree():
                total += item.size + item.count * _BLOCK_BYTES
            case Change():
                total += size_of(item.before, item.after)
            case Blob():
                total += item.size + _BLOCK_BYTES
    return total


def changes_between(before: Mapping[str, Blob], after: Mapping[str, Blob]) -> tuple[Change, ...]:
    pairs = ((path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return tuple(Change(path, old, new) for path, old, new in pairs if old != new)


@lru_cache(maxsize=64)
def differences(start: Tree | None, end: Tree) -> tuple[Change, ...]:
    """Return the changes from one tree to another. They are cached, since each trial of a task asks for them."""
    if not (start and (start.is_large or end.is_large)):
        return _compared(start, end)
    key = xxhash.xxh3_128_hexdigest(f"{_LAYOUT} differences {start.digest} {end.digest}".encode())
    if (known := memo.recall(key)) is not None:
        with suppress(OSError):
            changes = tuple(
                Change(path, old and Blob.read(start.root / path), new and Blob.read(end.root / path))
                for path, old, new in known
            )
            if _fingerprints(changes) == known:
                return changes
    changes = _compared(start, end)
    memo.remember(key, _fingerprints(changes))
    return changes


def _compared(start: Tree | None, end: Tree) -> tuple[Change, ...]:
    """Read two trees side by side, so that only the files that differ stay in memory."""
    old = ((path.split("/"), "old", blob) for path, blob in (start.files() if start else ()))
    new = ((path.split("/"), "new", blob) for path, blob in end.files())
    changes = []
    for parts, group in groupby(heapq.merge(old, new), key=itemgetter(0)):
        sides = {side: blob for _, side, blob in group}
        if sides.get("old") != sides.get("new"):
            changes.append(Change("/".join(parts), sides.get("old"), sides.get("new")))
    return tuple(sorted(changes, key=attrgetter("path")))


def _fingerprints(changes: tuple[Change, ...]) -> list[list[str | None]]:
    return [[c.path, *(blob.fingerprint().hex() if blob else None for blob in (c.before, c.after))] for c in changes]


@lru_cache(maxsize=8)
def _paths_of(tree: Tree) -> tuple[str, ...]:
    return tuple(tree.walk())


def _state_of(tree: Tree) -> str | None:
    """Hash all that the file system says of a tree. None if it is small, or if a change might not show in that."""
    began_ns, state, size, newest_ns = time.time_ns(), xxhash.xxh3_128(), 0, 0
    try:
        for found in statuses_under(tree.root, _kept):
            if tree.follows_links and any(map(stat.S_ISLNK, found.modes)):
                return None
            state.update(found.packed())
            size += sum(found.sizes) + len(found.names) * _BLOCK_BYTES
            newest_ns = max((newest_ns, *found.changed_ns))
    except OSError:
        # It is a single file, or reading it will name the cause.
        return None
    # A time in whole seconds comes from a coarse clock, or from an archive that is mounted.
    if size < _LARGE_BYTES or newest_ns > began_ns - _SETTLED_NS or newest_ns % 10**9 == 0:
        return None
    state.update(ascii([_LAYOUT, str(tree.root), tree.left_out]).encode())
    return state.hexdigest()


def _kept(names: list[str]) -> list[str]:
    """Return the names that are part of a tree."""
    return [name for name in names if name not in _SKIPPED and not name.startswith("._")]


def _add(digest: "hashlib._Hash", name: str, blob: Blob) -> None:
    digest.update(b"%s\0%s\0%d\0" % (os.fsencode(name), blob.kind.encode(), blob.size))
    for chunk in blob.chunks():
        digest.update(chunk)


def _walk(folder: Path | str, prefix: str = "", empty: list[str] | None = None) -> Iterator[tuple[str, str]]:
    try:
        named = {entry.name: entry for entry in os.scandir(folder)}
    except NotADirectoryError:
        if prefix or not os.path.isfile(folder):
            raise
        yield "", os.fspath(folder)
        return
    entries = [named[name] for name in _kept(sorted(named))]
    if prefix and not entries and empty is not None:
        empty.append(prefix.removesuffix("/"))
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", empty)
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, entry.path
