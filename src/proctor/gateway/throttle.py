"""How many calls a provider gets at a time: halved by a 429, and raised again by each round of replies."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar

from proctor.core.clock import Clock
from proctor.gateway.errors import UpstreamError

SHARED_SLOTS: ContextVar[Callable[[str, Clock], AbstractAsyncContextManager[None]]] = ContextVar("shared_slots")
"""Set where several processes call the providers: gives a slot of the one throttle that a provider has."""


class Throttle:
    def __init__(self, most: int | None) -> None:
        self._most = self._limit = float(most or math.inf)
        self._active = 0
        self._cuts = 0
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def slot(self, clock: Clock) -> AsyncIterator[None]:
        """Time in the queue is not the agent's."""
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
