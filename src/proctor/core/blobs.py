"""A file's content, which stays on disk if it is large."""

import os
import stat
import tarfile
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import xxhash

from proctor.core.errors import Fault
from proctor.core.handles import closing, read_bytes, write_bytes

BlobKind = Literal["file", "executable", "link"]

CHUNK_BYTES = 1 << 20
"""A file up to this size is read whole."""
_SPOOL_MEMORY_BYTES = 8 << 20


class OpenFile:
    """Owns a file descriptor, which is closed once no blob refers to it."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, os.close, handle)


class Extent(NamedTuple):
    """A range of bytes in an open file, or in the file at a path."""

    file: OpenFile | str
    offset: int
    size: int


class Blob:
    """One file's content. A link's data is its target."""

    __slots__ = ("_content", "kind", "size")

    def __init__(self, data: bytes | Extent, kind: BlobKind = "file") -> None:
        self._content = data
        self.kind = kind
        self.size = data.size if isinstance(data, Extent) else len(data)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return cls(os.fsencode(os.readlink(path)), "link")
        if status.st_size > CHUNK_BYTES:
            return cls(Extent(os.fspath(path), 0, status.st_size), kind_of(status.st_mode))
        with closing(os.open(path, os.O_RDONLY)) as handle:
            return cls(read_bytes(handle, status.st_size), kind_of(status.st_mode))

    @property
    def data(self) -> bytes:
        """The whole content, in memory. Check `size` first, or use `chunks`."""
        return b"".join(self.chunks())

    @property
    def mode(self) -> int:
        """The default permissions for this kind of file."""
        return {"file": 0o644, "executable": 0o755, "link": 0o777}[self.kind]

    def chunks(self) -> Iterator[bytes]:
        content = self._content
        if not isinstance(content, Extent):
            yield content
            return
        file = OpenFile(os.open(content.file, os.O_RDONLY)) if isinstance(content.file, str) else content.file
        position, end = content.offset, content.offset + content.size
        while position < end:
            if not (chunk := os.pread(file.handle, min(end - position, CHUNK_BYTES), position)):
                raise Fault("a file became shorter while it was being read")
            position += len(chunk)
            yield chunk

    def fingerprint(self) -> bytes:
        """Hash the kind and the content, quickly and not securely."""
        digest = xxhash.xxh3_128()
        for chunk in self.chunks():
            digest.update(chunk)
        return self.kind.encode() + digest.digest()

    def with_kind(self, kind: BlobKind) -> "Blob":
        return Blob(self._content, kind)

    def write(self, path: Path) -> None:
        """Create the file or link, and any missing folders above it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.kind == "link":
            path.symlink_to(os.fsdecode(self.data))
        else:
            with path.open("wb") as file:
                file.writelines(self.chunks())
            path.chmod(self.mode)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Blob) or (self.kind, self.size) != (other.kind, other.size):
            return False
        return self.data == other.data if self.size <= CHUNK_BYTES else self.fingerprint() == other.fingerprint()

    def __hash__(self) -> int:
        return hash((self.kind, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.data, self.kind)

    def __repr__(self) -> str:
        return (
            f"Blob({self.data!r}, {self.kind!r})" if self.size <= 1000 else f"Blob(<{self.size} bytes>, {self.kind!r})"
        )


class Spool:
    """Makes private copies of files: in memory at first, and then in one temporary file."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._memory_left = _SPOOL_MEMORY_BYTES
        self._file: OpenFile | None = None

    def copy(self, blob: Blob) -> Blob:
        if blob.size > min(self._memory_left, CHUNK_BYTES):
            return self.write(blob.chunks(), blob.kind)
        self._memory_left -= blob.size
        return Blob(blob.data, blob.kind)

    def write(self, chunks: Iterable[bytes], kind: BlobKind) -> Blob:
        if self._file is None:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                self._file = OpenFile(os.dup(file.fileno()))
        handle = self._file.handle
        start = os.lseek(handle, 0, os.SEEK_END)
        for chunk in chunks:
            write_bytes(handle, chunk)
        return Blob(Extent(self._file, start, os.lseek(handle, 0, os.SEEK_END) - start), kind)


def kind_of(mode: int) -> Literal["file", "executable"]:
    return "executable" if mode & stat.S_IXUSR else "file"


def tar_member(member: tarfile.TarInfo, blob: Blob, mode: int) -> Iterator[bytes]:
    """Yield the bytes that add a file or a link to a tar archive."""
    member.mode = mode
    if blob.kind == "link":
        member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(blob.data)
        yield member.tobuf()
    else:
        member.size = blob.size
        yield member.tobuf()
        yield from blob.chunks()
        yield bytes(-blob.size % tarfile.BLOCKSIZE)
