"""Settings of the whole process, which only the command may change. The library leaves them to its host."""

import atexit
import gc
import logging
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_OBJECTS_PER_COLLECTION = 10_000
_OPEN_FILES = 65536
_M_ARENA_MAX = -8


def tune_process() -> None:
    """Collect garbage less often, let threads share their memory, and allow more open files."""
    # Imports and trials leave few cycles behind, so the usual search after every 700 new objects finds little.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # Python would otherwise search every object for cycles on its way out.
    atexit.register(gc.freeze)
    # In glibc each thread has a heap of its own, so a run's report could not reuse the memory of its plan.
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # Each trial holds sockets and pipes, and macOS allows a process only 256 at first.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def show_debug_log() -> None:
    """Print Proctor's own log to standard error, with the time of each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("proctor")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector from ever searching what the block's imports make, as all of that lasts."""
    with not_collecting():
        yield
        gc.freeze()


@contextmanager
def not_collecting() -> Iterator[None]:
    """Pause the garbage collector. A large report is a great many objects and no cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
