"""Costly things that trials share, of which a suite may need hundreds in turn."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

_KEPT_UNUSED = 4


class Recent(Generic[T]):
    """A pool of shared things, each opened on first use. Of those out of use, only the last few stay open."""

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[asyncio.Task[T], AsyncExitStack]] = {}
        self._users = Counter[Hashable]()
        self._kept = _KEPT_UNUSED

    @asynccontextmanager
    async def using(self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
        opening, stack = self._open.pop(key, None) or (None, AsyncExitStack())
        if opening is None or (opening.done() and opening.exception()):
            opening = asyncio.create_task(stack.enter_async_context(opener()))
        self._open[key] = opening, stack
        self._users[key] += 1
        try:
            # Other trials may be waiting for it when this one is cancelled.
            yield await asyncio.shield(opening)
        finally:
            self._users[key] -= 1
            await self._close_unused()

    async def aclose(self) -> None:
        """Close each as soon as it is out of use."""
        self._kept = 0
        await self._close_unused()

    async def _close_unused(self) -> None:
        unused = [key for key in reversed(self._open) if not self._users[key]]
        for opening, stack in [self._open.pop(key) for key in unused[self._kept :]]:
            opening.cancel()
            await asyncio.gather(opening, return_exceptions=True)
            await stack.aclose()
