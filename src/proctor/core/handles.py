"""Reading and writing through file descriptors.

A file object makes several more system calls, and after each one a thread must wait for the GIL again.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        os.close(handle)


def read_bytes(handle: int, size: int) -> bytes:
    """Read `size` bytes, or fewer if the file ends first."""
    pieces = []
    while size > 0 and (piece := os.read(handle, size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def write_bytes(handle: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(handle, left) :]
