"""Writing to the results disk: atomically, without secrets, and with one answer to a full disk."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from proctor.core.errors import RunStopped

PARTIAL_SUFFIX = ".partial"


class Scrubber:
    """Replaces known secrets. Shorter values are stand-ins for keys, and may well be ordinary words."""

    def __init__(self, secrets: Iterable[str] = (), shortest: int = 8) -> None:
        self.secrets = sorted({s for s in secrets if len(s) >= shortest}, key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self.secrets]

    @property
    def longest(self) -> int:
        return max(map(len, self._encoded), default=0)

    def __call__(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, b"[secret]")
        return data


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        mend = "Free some space" if full else "Mend that"
        raise RunStopped(f"cannot write {path}: {error.strerror}. {mend}, then resume.") from error


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """A reader sees the old file or the new one. A `durable` one also survives a power cut."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)


def append_line(path: Path, line: bytes) -> None:
    with writing(path), path.open("a+b") as file:
        # A kill may have left half a line, which must not swallow this one.
        torn = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * torn + line + b"\n")
