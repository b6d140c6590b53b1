"""What earlier runs computed from large trees. A result that is damaged, or cannot be kept, is computed again."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from time import time
from typing import Any

import xxhash

from proctor.core.resources import cache_folder

_MOST_RESULTS = 1000
_MOST_BYTES = 256 << 10
"""Of one result."""


def recall(key: str) -> Any:
    """Return the result that was kept under a key, or None."""
    with suppress(OSError, RuntimeError):
        checksum, _, data = (path := _folder() / key).read_bytes().partition(b"\n")
        if checksum == _checksum(key, data):
            with suppress(OSError):
                os.utime(path)
            return json.loads(data)
    return None


def remember(key: str, result: object) -> None:
    """Keep a result as JSON, in place of the one that has gone unused for longest if there are too many."""
    if len(data := json.dumps(result).encode()) > _MOST_BYTES:
        return
    with suppress(OSError, RuntimeError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as draft:
            draft.write(_checksum(key, data) + b"\n" + data)
        os.replace(draft.name, _folder() / key)
        if len(os.listdir(_folder())) > _MOST_RESULTS:
            for path, _ in sorted(_kept(), key=lambda item: item[1].st_mtime)[:-_MOST_RESULTS]:
                path.unlink(missing_ok=True)


def sizes() -> list[int]:
    """Return the bytes of each result."""
    return [status.st_size for _, status in _kept()]


def prune(unused_for: timedelta) -> list[int]:
    """Remove the results that no run has used for that long, and return the bytes of each."""
    old = {path: status.st_size for path, status in _kept() if time() - status.st_mtime >= unused_for.total_seconds()}
    for path in old:
        path.unlink(missing_ok=True)
    return [*old.values()]


def _folder() -> Path:
    return cache_folder() / "hashes"


def _kept() -> Iterator[tuple[Path, os.stat_result]]:
    for path in _folder().glob("*"):
        with suppress(FileNotFoundError):
            yield path, path.stat()


def _checksum(key: str, data: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(key.encode() + data).encode()
