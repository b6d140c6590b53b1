"""Writing a run's files: atomically, without secrets, and stopping the run if the disk fails or is full."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path

from proctor.core.blobs import CHUNK_BYTES, Blob, Spool
from proctor.core.errors import RunStopped
from proctor.core.handles import closing, write_bytes

PARTIAL_SUFFIX = ".partial"
SCRUBBED = "[secret]"
SHORTEST_KEY = 16
"""The shortest secret that is scrubbed from stored work.

A shorter key is a placeholder, such as "lm-studio", and may also occur as ordinary text.
"""
_WRITE_BYTES = 1 << 16


class Scrubber:
    """Replaces known secrets in bytes.

    Values shorter than `shortest` are ignored, as they would match ordinary text.
    """

    def __init__(self, secrets: Iterable[str] = (), shortest: int = 8) -> None:
        self.secrets = sorted({s for s in secrets if len(s) >= shortest}, key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self.secrets]

    @property
    def longest(self) -> int:
        return max(map(len, self._encoded), default=0)

    def __call__(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, SCRUBBED.encode())
        return data

    def blob(self, blob: Blob) -> Blob:
        """Return a file without the secrets. A large one is searched in chunks, and copied only if it has any."""
        if not self.secrets:
            return blob
        if blob.size <= CHUNK_BYTES:
            return Blob(self(blob.data), blob.kind)
        pairs = pairwise(chain([b""], blob.chunks()))
        texts = (last[-self.longest :] + chunk for last, chunk in pairs)
        if any(secret in text for text in texts for secret in self._encoded):
            return Spool().write(self._scrubbed(blob.chunks()), blob.kind)
        return blob

    def _scrubbed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            # The tail is held back, since a secret may lie across two chunks.
            text = self(held + chunk)
            held = text[-self.longest :]
            yield text[: -self.longest]
        yield held


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` inside the block into `RunStopped`, which names this path."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some space" if full else "Fix that"
        raise RunStopped(f"cannot write {path}: {error.strerror}. {fix}, then resume.") from error


def write_atomically(path: Path | str, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Write a file so that a reader sees the old one or the new one. A `durable` one also survives a power cut."""
    partial = f"{path}{PARTIAL_SUFFIX}"
    with writing(path):
        with closing(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)) as handle:
            for chunk in [data] if isinstance(data, bytes) else _gathered(data):
                write_bytes(handle, chunk)
            if durable:
                os.fsync(handle)
        os.replace(partial, path)


def _gathered(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks, since each write is a system call."""
    waiting = bytearray()
    for chunk in chunks:
        waiting += chunk
        if len(waiting) >= _WRITE_BYTES:
            yield bytes(waiting)
            waiting.clear()
    yield bytes(waiting)


class LineFile:
    """Appends lines to a file. It stays open between them, as opening it costs several times as much as a line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle: int | None = None

    def append(self, line: bytes) -> None:
        with writing(self._path):
            try:
                if self._handle is None:
                    self._handle = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
                    # A kill or a full disk may have left half a line, which must not swallow this one.
                    size = os.lseek(self._handle, 0, os.SEEK_END)
                    if size and os.pread(self._handle, 1, size - 1) != b"\n":
                        line = b"\n" + line
                write_bytes(self._handle, line + b"\n")
            except OSError:
                self.close()
                raise

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            with writing(self._path):
                os.close(handle)


def append_line(path: Path, line: bytes) -> None:
    lines = LineFile(path)
    lines.append(line)
    lines.close()
