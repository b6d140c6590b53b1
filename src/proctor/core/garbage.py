"""Spending less time in Python's collector of cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 10_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Imports and trials leave few cycles behind, so the usual search after every 700 new objects finds little."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, _OBJECTS_PER_COLLECTION), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


@contextmanager
def not_collecting() -> Iterator[None]:
    """A large report is a great many objects and no cycles, which the collector would search again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
