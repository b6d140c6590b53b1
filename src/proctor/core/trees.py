"""A task's folders, and the changes between two states of a workspace."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from proctor.core import git
from proctor.core.blobs import Blob as Blob
from proctor.core.errors import BadInput, Fault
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


def is_clutter(name: str) -> bool:
    """Whether a file manager made this entry."""
    return name in {".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"} or name.startswith("._")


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

    @classmethod
    def scan(cls, root: Path, *, left_out: tuple[str, ...] = (), follows_links: bool = False) -> Self:
        """Hash a folder or a file, and return it as a tree."""
        tree = cls(root=root.resolve(), digest="", left_out=left_out, follows_links=follows_links)
        digest, count, size = hashlib.sha256(), 0, 0
        try:
            for name, path in tree._entries():
                blob = Blob.read(path)
                _add(digest, name, blob)
                count, size = count + 1, size + blob.size
        except OSError as error:
            raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Check the path.") from None
        return tree.model_copy(update={"digest": digest.hexdigest(), "count": count, "size": size})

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

    def paths(self) -> list[str]:
        return list(self.walk())

    def walk(self) -> Iterator[str]:
        return (name for name, _ in self._entries())

    def leaves_out(self, path: str) -> bool:
        return any(path == name or path.startswith(f"{name}/") for name in self.left_out)

    def empty_folders(self) -> list[str]:
        """Return the folders that hold no file of the tree. They are no part of its digest."""
        found: list[str] = []
        for _ in _walk(self.root, empty=found):
            pass
        return found

    def _entries(self) -> Iterator[tuple[str, str]]:
        for name, path in _walk(self.root):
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
    return changes_between(dict(start.files()) if start else {}, dict(end.files()))


def _add(digest: "hashlib._Hash", name: str, blob: Blob) -> None:
    digest.update(b"%s\0%s\0%d\0" % (os.fsencode(name), blob.kind.encode(), blob.size))
    for chunk in blob.chunks():
        digest.update(chunk)


def _walk(folder: Path | str, prefix: str = "", empty: list[str] | None = None) -> Iterator[tuple[str, str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except NotADirectoryError:
        if prefix or not os.path.isfile(folder):
            raise
        yield "", os.fspath(folder)
        return
    entries = [e for e in entries if not (e.name in CACHES or e.name == DEFAULT_RUNS_FOLDER or is_clutter(e.name))]
    if prefix and not entries and empty is not None:
        empty.append(prefix.removesuffix("/"))
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", empty)
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, entry.path
