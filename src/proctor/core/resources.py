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
    """Each is opened on first use, and closed with `stack`."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._open: dict[Hashable, Any] = {}
        self._locks: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        async with self._locks[key]:
            if key not in self._open:
                self._open[key] = await self._stack.enter_async_context(opener())
        return cast(T, self._open[key])


def cache_folder() -> Path:
    """Where installed programs are kept between runs."""
    if chosen := os.environ.get("PROCTOR_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "proctor"
