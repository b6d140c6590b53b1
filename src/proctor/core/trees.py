"""Files as bytes: a task's folders, and the changes between two states of a workspace."""

import hashlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from proctor.core.errors import BadInput, Fault
from proctor.core.handles import closing, read_bytes
from proctor.core.values import Value

CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".coverage", ".eslintcache", ".nyc_output", ".ipynb_checkpoints"}
)
"""Names that tools leave behind. They are no part of a task, and no edit."""
DEFAULT_RUNS_FOLDER = "proctor-runs"
_BLOCK_BYTES = 4096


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

    def write(self, path: Path) -> None:
        """Create the file or link, and any missing folders above it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.kind == "link":
            path.symlink_to(os.fsdecode(self.data))
        else:
            path.write_bytes(self.data)
            path.chmod(0o755 if self.kind == "executable" else 0o644)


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
                digest.update(os.fsencode(name) + b"\0")
                count += 1
                for piece in _pieces(path):
                    digest.update(piece)
                    size += len(piece)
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
    def from_git(cls, repository: Path, revision: str, folder: Path) -> Self:
        """Check out a commit's files into a new folder, and return it as a tree. The repository is not changed."""
        folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            variables = os.environ | {"GIT_INDEX_FILE": f"{scratch}/index"}
            git = ["git", "-C", str(repository), "-c", "core.autocrlf=false", "-c", "core.sparseCheckout=false"]
            git.append(f"--work-tree={folder.resolve()}")
            for command in (["read-tree", "--", revision], ["checkout-index", "--all"]):
                done = subprocess.run([*git, *command], env=variables, capture_output=True, check=False)
                if done.returncode:
                    said = done.stderr.decode(errors="replace").strip()
                    raise BadInput(f"{repository}: cannot check out {revision!r}: {said}")
        return cls.scan(folder)

    def files(self) -> Iterator[tuple[str, Blob]]:
        """Yield each file with its relative path, in order. A single file's path is empty.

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
                total += len(item.data) + _BLOCK_BYTES
    return total


def changes_between(before: Mapping[str, Blob], after: Mapping[str, Blob]) -> tuple[Change, ...]:
    pairs = ((path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys()))
    return tuple(Change(path, old, new) for path, old, new in pairs if old != new)


@lru_cache(maxsize=64)
def differences(start: Tree | None, end: Tree) -> tuple[Change, ...]:
    """Return the changes from one tree to another. They are cached, since each trial of a task asks for them."""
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
