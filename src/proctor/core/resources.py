"""Things that are costly to start, so the trials of one process share them."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Resources:
    """Shared resources by key. Each is opened on first use, and closed with `stack`."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._open: dict[Hashable, tuple[Any, AsyncExitStack]] = {}
        self._locks: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        async with self._locks[key]:
            if key not in self._open:
                own = AsyncExitStack()
                self._open[key] = await own.enter_async_context(opener()), own
                self._stack.push_async_exit(own)
            return cast(T, self._open[key][0])

    async def close_under(self, *start: Hashable) -> None:
        """Close the resources whose keys start with these values. They are opened again if they are asked for."""
        keys = [key for key in self._open if isinstance(key, tuple) and key[: len(start)] == start]
        for _, own in [self._open.pop(key) for key in keys]:
            await own.aclose()


def cache_folder() -> Path:
    """Return the folder in which installed programs and other caches are kept between runs."""
    if chosen := os.environ.get("PROCTOR_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "proctor"
