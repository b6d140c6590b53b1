"""How many calls a provider gets at a time: halved by a 429, and raised again by each round of replies."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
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
    """A throttle for each provider, in this process."""

    def __init__(self, providers: Mapping[str, Provider]) -> None:
        self._throttle_of = cache(lambda name: Throttle(providers.get(name, Provider()).concurrency))

    def slot(self, provider: str, clock: Clock) -> AbstractAsyncContextManager[None]:
        return self._throttle_of(provider).slot(clock)


class Throttle:
    def __init__(self, most: int | None) -> None:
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
            # Calls that began before the last cut say nothing about the new limit.
            if error.status == 429 and cuts == self._cuts:
                self._cuts += 1
                self._limit = max(min(self._limit, self._active) // 2, 1)
            raise
        else:
            self._limit = min(self._limit + 1 / self._limit, self._most)
        finally:
            self._active -= 1
            self._freed.set()
