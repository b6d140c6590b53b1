"""The journal, budget and throttles of a worker, which pass their calls on to the driver."""

import itertools
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass

from proctor.core.clock import Clock
from proctor.core.journal import Event, Log
from proctor.core.records import Spend
from proctor.core.trees import Blob, Change
from proctor.core.work import Work
from proctor.gateway.errors import UpstreamError
from proctor.runner.workers.channel import Channel
from proctor.runner.workers.protocol import Coordinator


class RemoteJournal:
    """A `Journal` that is stored by the driver. Its events are fetched once, and then kept up to date here."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._events: list[Event] | None = None
        # Keeps the events in the driver's order when several threads add to them.
        self._lock = threading.Lock()

    def append(self, event: Event) -> None:
        with self._lock:
            self._channel.call(Coordinator.append, event)
            self._cache([event])

    def events(self) -> Sequence[Event]:
        with self._lock:
            if self._events is None:
                self._events = self._channel.call(Coordinator.events)
            return self._events

    @contextmanager
    def log(self, name: str) -> Iterator[Log]:
        number = self._channel.call(Coordinator.open_log, name)
        try:
            yield _RemoteLog(self._channel, number)
        finally:
            with self._lock:
                self._cache(self._channel.call(Coordinator.close_log, number))

    def read_log(self, name: str) -> bytes:
        return self._channel.call(Coordinator.read_log, name)

    def save(self, name: str, data: bytes) -> None:
        self._channel.call(Coordinator.save, name, data)

    def save_work(self, step: int, work: Work) -> None:
        self._channel.call(Coordinator.save_work, step, work)

    def load_work(self, step: int) -> Work:
        return self._channel.call(Coordinator.load_work, step)

    def load_changes(self, step: int) -> tuple[Change, ...]:
        return self._channel.call(Coordinator.load_changes, step)

    def save_artifacts(self, step: int, artifacts: Mapping[str, Blob]) -> None:
        self._channel.call(Coordinator.save_artifacts, step, dict(artifacts))

    def load_artifacts(self, step: int) -> dict[str, Blob]:
        return self._channel.call(Coordinator.load_artifacts, step)

    def stored_size(self, step: int) -> int:
        return self._channel.call(Coordinator.stored_size, step)

    def _cache(self, added: Sequence[Event]) -> None:
        if self._events is not None:
            self._events.extend(added)


@dataclass(frozen=True)
class _RemoteLog:
    channel: Channel
    number: int

    def write(self, data: bytes) -> None:
        self.channel.call(Coordinator.write_log, self.number, data)


@dataclass(frozen=True)
class RemoteBudget:
    """A `Guard` that checks and charges the run's budget in the driver."""

    channel: Channel

    def check(self, spent: Spend, in_flight: int) -> None:
        self.channel.call(Coordinator.check, spent, in_flight)

    def charge(self, spend: Spend) -> None:
        self.channel.call(Coordinator.charge, spend)


class RemoteThrottles:
    """`Throttles` whose slots are held in the driver, so that a provider's limit covers all workers.

    `needs_slots` may return False while no provider has a limit, which saves two requests for each model call.
    """

    def __init__(self, channel: Channel, needs_slots: Callable[[], bool] = lambda: True) -> None:
        self._channel = channel
        self._needs_slots = needs_slots
        self._numbers = itertools.count()

    def slot(self, provider: str, clock: Clock) -> AbstractAsyncContextManager[None]:
        return self._with_slot(provider, clock) if self._needs_slots() else self._without_slot(provider)

    @asynccontextmanager
    async def _with_slot(self, provider: str, clock: Clock) -> AsyncIterator[None]:
        number = next(self._numbers)
        failure: UpstreamError | None = UpstreamError("outage", "cut off")
        try:
            with clock.paused():
                await self._channel.call_async(Coordinator.take_slot, number, provider)
            yield
            failure = None
        except UpstreamError as error:
            failure = error
            raise
        finally:
            # A failure may lower the limit, which must happen before the call is tried again.
            (self._channel.call if failure else self._channel.notify)(Coordinator.free_slot, number, failure)

    @asynccontextmanager
    async def _without_slot(self, provider: str) -> AsyncIterator[None]:
        try:
            yield
        except UpstreamError as error:
            if error.status == 429:
                self._channel.call(Coordinator.note_rate_limit, provider)
            raise
