"""Keeping slow work off the event loop, where it would run down the clocks of all other trials."""

import asyncio
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

SMALL_BYTES = 256 << 10
"""Work on less than this takes less time than starting a thread."""

# Each busy thread makes the event loop wait longer for the interpreter's lock.
_BUSY_THREADS = threading.BoundedSemaphore(2)
_WARNING_FILTERS = threading.Lock()


async def offload(work: Callable[[], T], size: int | None = None) -> T:
    """Run work on a thread of its own, unless `size` says that it covers few bytes.

    It may wait for other such work, so a tool that runs on an agent's clock uses `asyncio.to_thread` instead.
    """
    if size is not None and size <= SMALL_BYTES:
        return work()
    cancelled = threading.Event()

    def work_in_turn() -> T:
        with _BUSY_THREADS:
            if cancelled.is_set():
                raise asyncio.CancelledError
            return work()

    pool = ThreadPoolExecutor(1, thread_name_prefix="proctor-work")
    result = asyncio.wrap_future(pool.submit(work_in_turn))
    pool.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        # A thread cannot be stopped, and must not go on in folders that the caller is about to remove.
        cancelled.set()
        await asyncio.gather(result, return_exceptions=True)
        raise


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence warnings inside the block. Two threads that did so at once would leave the host's filters changed."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        yield
