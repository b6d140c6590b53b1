"""Limiting the concurrent calls to a provider. A 429 halves the limit, and each round of replies raises it by one."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from typing import Protocol

from proctor.core.clock import Clock
from proctor.core.variant import Provider
from proctor.gateway.errors import UpstreamError


class Throttles(Protocol):
    def slot(self, provider: str, clock: Clock) -> AbstractAsyncContextManager[None]:
        """Wait for a turn to call a provider, with the clock stopped, and hold it inside the block."""


class LocalThrottles:
    """A throttle for each provider, in this process.

    Workers may call a provider without a slot while it has no limit. `on_limit` is called when a provider first gets a
    limit, and returns how many such calls may be under way.
    """

    def __init__(self, providers: Mapping[str, Provider], on_limit: Callable[[], int] = lambda: 0) -> None:
        self._throttle_of = cache(lambda name: Throttle(providers.get(name, Provider()).concurrency, on_limit))

    def slot(self, provider: str, clock: Clock) -> AbstractAsyncContextManager[None]:
        return self._throttle_of(provider).slot(clock)

    def note_rate_limit(self, provider: str) -> None:
        """Note a 429 for a call that had no slot."""
        self._throttle_of(provider).cut(after=0)


class Throttle:
    def __init__(self, most: int | None, on_limit: Callable[[], int] = lambda: 0) -> None:
        self._on_limit = on_limit
        self._most = self._limit = float(most or math.inf)
        self._active = 0
        self._cuts = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def slot(self, clock: Clock) -> AsyncIterator[None]:
        """Wait for a turn, with the agent's clock stopped."""
        while self._active + 1 > self._limit:
            self._freed.clear()
            with clock.paused():
                await self._freed.wait()
        self._active += 1
        cuts = self._cuts
        try:
            yield
        except UpstreamError as error:
            if error.status == 429:
                self.cut(after=cuts)
            raise
        else:
            self._limit = min(self._limit + 1 / self._limit, self._most)
        finally:
            self._active -= 1
            self._freed.set()

    def cut(self, *, after: int) -> None:
        """Halve the limit after a 429 on a call that began after `after` cuts.

        A call that began before the latest cut is ignored, as it says nothing about the new limit.
        """
        if after == self._cuts:
            self._cuts += 1
            active = self._active + (self._on_limit() if self._limit == math.inf else 0)
            self._limit = max(min(self._limit, active) // 2, 1)
