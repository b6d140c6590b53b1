"""The agent's clock, which is paused while the infrastructure keeps the agent waiting."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Clock:
    """Measures the agent's working time. It starts stopped, and pauses that overlap count once."""

    def __init__(self) -> None:
        self._counted = 0.0
        self._since = time.monotonic()
        self._holds = 1
        self._restarted = asyncio.Event()

    @property
    def elapsed(self) -> float:
        return self._counted + (0 if self._holds else time.monotonic() - self._since)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._hold(-1)
        try:
            yield
        finally:
            self._hold(1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._hold(1)
        try:
            yield
        finally:
            self._hold(-1)

    def set(self, seconds: float) -> None:
        self._counted, self._since = seconds, time.monotonic()

    def refund(self, seconds: float) -> None:
        """Take time off the clock, such as that of a model call which turned out to be an outage."""
        self._counted -= min(seconds, self.elapsed)

    async def reach(self, seconds: float) -> None:
        """Return when the clock shows `seconds`."""
        while (left := seconds - self.elapsed) > 0:
            self._restarted.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._holds else left):
                    await self._restarted.wait()

    def _hold(self, change: int) -> None:
        self._counted, self._since = self.elapsed, time.monotonic()
        self._holds += change
        self._restarted.set()
