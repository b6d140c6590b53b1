"""Keeping slow work off the event loop, where it would run down the clocks of all other trials."""

import asyncio
import subprocess
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")

SMALL_BYTES = 256 << 10
"""Work on less than this takes less time than starting a thread."""

# Each busy thread makes the event loop wait longer for the interpreter's lock.
_BUSY_THREADS = threading.BoundedSemaphore(2)
_WARNING_FILTERS = threading.Lock()
_THIS_THREAD = threading.local()
POLL_SECONDS = 0.1


async def offload(work: Callable[[], T], size: int | None = None) -> T:
    """Run `work` in a thread, or directly if `size` says that it handles few bytes.

    It may queue behind other offloaded work, so a tool that runs on an agent's clock uses `asyncio.to_thread` instead.
    """
    if size is not None and size <= SMALL_BYTES:
        return work()
    cancelled = threading.Event()

    def work_in_turn() -> T:
        _THIS_THREAD.cancelled = cancelled
        with _BUSY_THREADS:
            raise_if_cancelled()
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


def raise_if_cancelled() -> None:
    """Raise in offloaded work whose caller was cancelled. Work that may take long calls this regularly."""
    if hasattr(_THIS_THREAD, "cancelled") and _THIS_THREAD.cancelled.is_set():
        raise asyncio.CancelledError


def output_of(process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
    """Wait for a process, and return its output and its errors. It is ended if the wait is cancelled."""
    with process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.communicate(timeout=POLL_SECONDS)
                raise_if_cancelled()
        except BaseException:
            process.terminate()
            raise


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence warnings inside the block. Two threads that did so at once would leave the host's filters changed."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        yield
