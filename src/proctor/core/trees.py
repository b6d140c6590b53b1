"""Files as bytes: a task's folders, and the changes between two states of a workspace."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from proctor.core.errors import BadInput, Fault
from proctor.core.handles import closing, read_bytes
from proctor.core.lean import lean
from proctor.core.values import Value

CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".coverage", ".eslintcache", ".nyc_output", ".ipynb_checkpoints"}
)
"""Names that tools leave behind. They are no part of a task, and no edit."""
DEFAULT_RUNS_FOLDER = "proctor-runs"


def is_clutter(name: str) -> bool:
    """Whether a file manager made this entry."""
    return name in {".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"} or name.startswith("._")


@dataclass(frozen=True, slots=True)
class Blob:
    """One file's content. A link's data is its target."""

    data: bytes
    kind: Literal["file", "executable", "link"] = "file"

    @classmethod
    def read(cls, path: Path | str) -> Self:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return cls(os.fsencode(os.readlink(path)), "link")
        with closing(os.open(path, os.O_RDONLY)) as handle:
            return cls(read_bytes(handle, status.st_size), _kind(status.st_mode))


@dataclass(frozen=True, slots=True)
class Change:
    """`before` is None for a new file, and `after` for a deleted one."""

    path: str
    before: Blob | None
    after: Blob | None


class Tree(Value):
    """A folder, or a single file, that belongs to a task or a variant."""

    root: Path
    digest: str
    left_out: tuple[str, ...] = ()
    follows_links: bool = False
    """Whether a link that leads out of the folder stands for what it leads to."""
    count: int = 0
    """Of its files, as `scan` found them."""

    @classmethod
    def scan(cls, root: Path, *, left_out: tuple[str, ...] = (), follows_links: bool = False) -> Self:
        tree = cls(root=root.resolve(), digest="", left_out=left_out, follows_links=follows_links)
        digest, count = hashlib.sha256(), 0
        try:
            for name, path in tree._entries():
                digest.update(os.fsencode(name) + b"\0")
                count += 1
                for piece in _pieces(path):
                    digest.update(piece)
        except OSError as error:
            raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Check the path.") from None
        return lean(tree.model_copy(update={"digest": digest.hexdigest(), "count": count}))

    def files(self) -> Iterator[tuple[str, Blob]]:
        """Each file by its relative path, in order. A single file's path is empty.

        Raises `Fault` after the last one if they are not what `scan` found, since the run records that digest.
        """
        digest = hashlib.sha256()
        for name, path in self._entries():
            blob = Blob.read(path)
            digest.update(os.fsencode(name) + b"\0" + _heading(blob.kind, len(blob.data)))
            digest.update(blob.data)
            yield name, blob
        if self.count and digest.hexdigest() != self.digest:
            raise Fault(f"{self.root} has changed since the run began. Put it back, then resume", retry=False)

    def paths(self) -> list[str]:
        return [name for name, _ in self._entries()]

    def _entries(self) -> Iterator[tuple[str, str]]:
        for name, path in _walk(self.root):
            if name in self.left_out:
                continue
            if (
                self.follows_links
                and os.path.islink(path)
                and not (real := Path(path).resolve()).is_relative_to(self.root)
            ):
                yield from ((f"{name}/{inner}".rstrip("/"), file) for inner, file in _walk(real))
            else:
                yield name, path

    @model_serializer(mode="wrap")
    def _by_content(self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        # Hashes must not depend on where a suite lies.
        return self.digest if (info.context or {}).get("by_content") else serialise(self)


def changes_between(before: Mapping[str, Blob], after: Mapping[str, Blob]) -> tuple[Change, ...]:
    pairs = ((path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return tuple(Change(path, old, new) for path, old, new in pairs if old != new)


@lru_cache(maxsize=64)
def differences(start: Tree | None, end: Tree) -> tuple[Change, ...]:
    """Cached, since each repeat and variant of a task asks, and the trees can be large."""
    return changes_between(dict(start.files()) if start else {}, dict(end.files()))


def _kind(mode: int) -> Literal["file", "executable"]:
    return "executable" if mode & stat.S_IXUSR else "file"


def _heading(kind: str, size: int) -> bytes:
    return b"%s\0%d\0" % (kind.encode(), size)


def _pieces(path: str) -> Iterator[bytes]:
    """A file's kind, size and content. It may be far larger than memory."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        target = os.fsencode(os.readlink(path))
        yield _heading("link", len(target)) + target
        return
    yield _heading(_kind(status.st_mode), status.st_size)
    with closing(os.open(path, os.O_RDONLY)) as handle:
        while piece := os.read(handle, 1 << 16):
            yield piece


def _walk(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except NotADirectoryError:
        if prefix or not os.path.isfile(folder):
            raise
        yield "", os.fspath(folder)
        return
    for entry in entries:
        if entry.name in CACHES or entry.name == DEFAULT_RUNS_FOLDER or is_clutter(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, entry.path
