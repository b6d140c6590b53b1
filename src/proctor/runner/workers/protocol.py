"""What the scheduler asks of workers, and what a worker in another process may ask of the driver."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from proctor.core.clock import Clock
from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import FACTS, Event, Journal, Log, Noted, ended_attempt
from proctor.core.logs import TrialLogger
from proctor.core.records import Spend
from proctor.core.resources import Resources
from proctor.core.threads import offload
from proctor.core.trees import Blob, Change, Tree, size_of
from proctor.core.work import Work
from proctor.gateway import providers
from proctor.gateway.errors import UpstreamError
from proctor.gateway.protocols import Guard
from proctor.gateway.throttle import LocalThrottles
from proctor.graders import grader_for
from proctor.runner.workers import file_transfer, mirror
from proctor.runner.workers.file_transfer import FileCache, SentFile
from proctor.scored.state import ClockState, PersistentState
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

if TYPE_CHECKING:
    from proctor.planning.plan import Plan

SHIPPED = "shipped"
"""The topic of the note that a node has fetched a tree."""

_BYTES_PER_UPDATE = 4096

WorkerResult = Outcome | Fault | RunStopped

_log = TrialLogger(__name__)


class Workers(Protocol):
    """Runs attempts. The scheduler, the records and the run's budget stay in the process that calls it."""

    @property
    def resources(self) -> Resources | None:
        """What the trials share, if they run on this machine."""

    async def prepare(self, plan: "Plan") -> None:
        """Get ready for a plan's trials. A session calls this for each of its plans, so repeats must be cheap."""

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        """Call `run_attempt`. A worker that is lost gives an outcome with an error."""


class WorkerInput(NamedTuple):
    """A packed spec, the trees that it refers to, and the driver's values of the variables that it needs."""

    packed: bytes
    trees: list[Tree]
    variables: dict[str, str | None]
    """None for one that the driver lacks, and that the node's own must not stand in for."""


class Coordinator:
    """All that the worker of one attempt may ask of the driver.

    It lives in the driver. A worker names one of its methods to a `Channel`, as in
    `channel.call(Coordinator.append, event)`, so the type checker holds both sides to the same signature.
    A worker on the driver's machine reaches the files itself, and asks only about the budget and the throttles.
    """

    def __init__(
        self, spec: TrialSpec, journal: Journal, budget: Guard, throttles: LocalThrottles, files: FileCache | None
    ) -> None:
        self.node: str | None = None
        """Known once a worker has begun."""
        self.result: WorkerResult | None = None
        self.charged_usd = 0.0
        self.dismissed = asyncio.Event()
        self._spec = spec
        self._files = files
        self._journal = journal
        self._budget = budget
        self._throttles = throttles
        self._batches: Iterator[list[SentFile]] = iter(())
        self._updates: Iterator[list[mirror.Update]] = iter(())
        self._logs: list[tuple[Log, ExitStack]] = []
        self._slots: dict[int, AsyncExitStack] = {}
        self._queued: dict[int, asyncio.Task[object]] = {}
        self._freed: set[int] = set()

    # Start and end

    async def begin(self, node: str) -> WorkerInput:
        """Record which node runs the attempt, and return what its worker needs."""
        _log.debug("%s: a worker has begun on the node %s", self._spec.key, node)
        self.node = node
        assert self._files
        if not ended_attempt(self._journal.events()):
            self._journal.append(Noted(topic=FACTS, data={"node": node}))
        packed, trees = await offload(partial(file_transfer.pack, self._spec, await self._files.of(self._spec)))
        return WorkerInput(packed, trees, {name: os.environ.get(name) for name in _variable_names(self._spec)})

    async def await_dismissal(self) -> None:
        """Return once the driver wants the worker to stop."""
        await self.dismissed.wait()

    async def finish(self, result: WorkerResult) -> None:
        self.result = result

    async def release(self) -> None:
        """Free the slots and close the logs that the worker still holds."""
        for number in list(self._slots):
            await self.free_slot(number, UpstreamError("outage", "given up"))
        for _, stack in self._logs:
            stack.close()

    # Files

    async def open_tree(self, tree: Tree) -> None:
        """Start sending a tree, whose files `next_files` then returns."""
        _log.debug("sending %s (%d bytes) to the node %s", tree.root, tree.size, self.node)
        self._batches = file_transfer.batches_of(tree)
        self._journal.append(Noted(topic=SHIPPED, data={"node": self.node, "digest": tree.digest}))

    async def next_files(self) -> list[SentFile] | None:
        """Return the next batch of the open tree, or None after the last."""
        return await offload(lambda: next(self._batches, None))

    # A scored trial's persistent folder

    @property
    def _folder(self) -> Path:
        assert self._spec.persistent_folder
        return self._spec.persistent_folder

    async def open_folder(self) -> None:
        """Start sending the folder, which `next_updates` then returns."""
        self._updates = mirror.Source(self._folder, {}).batches()

    async def next_updates(self) -> list[mirror.Update] | None:
        return await offload(lambda: next(self._updates, None))

    async def list_folder(self) -> dict[str, mirror.Entry]:
        return await offload(mirror.Source(self._folder, {}).listing)

    async def update_folder(self, updates: list[mirror.Update]) -> None:
        size = sum(len(update.data) + _BYTES_PER_UPDATE for update in updates)
        await offload(partial(mirror.apply, updates, self._folder), size)

    async def save_clock(self, clock: ClockState) -> None:
        (state := PersistentState(self._folder)).make()
        state.save(clock)

    # Journal

    async def append(self, event: Event) -> None:
        self._journal.append(event)

    async def events(self) -> list[Event]:
        return list(self._journal.events())

    async def open_log(self, name: str) -> int:
        """Open a log, and return its number."""
        stack = ExitStack()
        self._logs.append((stack.enter_context(self._journal.log(name)), stack))
        return len(self._logs) - 1

    async def write_log(self, number: int, data: bytes) -> None:
        log, _ = self._logs[number]
        log.write(data)

    async def close_log(self, number: int) -> Sequence[Event]:
        """Close a log, and return the events that this added, such as the note of a cut."""
        known = len(self._journal.events())
        _, stack = self._logs[number]
        stack.close()
        return self._journal.events()[known:]

    async def read_log(self, name: str) -> bytes:
        return await offload(partial(self._journal.read_log, name))

    async def save(self, name: str, data: bytes) -> None:
        # This is called on the agent's clock, where it must not queue behind other trials' file work.
        self._journal.save(name, data)

    async def save_work(self, step: int, work: Work) -> None:
        await offload(partial(self._journal.save_work, step, work), size_of(*work.all_changes))

    async def load_work(self, step: int) -> Work:
        return await offload(partial(self._journal.load_work, step), self._journal.stored_size(step))

    async def load_changes(self, step: int) -> tuple[Change, ...]:
        return await offload(partial(self._journal.load_changes, step), self._journal.stored_size(step))

    async def save_artifacts(self, step: int, artifacts: Mapping[str, Blob]) -> None:
        await offload(partial(self._journal.save_artifacts, step, artifacts), size_of(*artifacts.values()))

    async def load_artifacts(self, step: int) -> dict[str, Blob]:
        return await offload(partial(self._journal.load_artifacts, step), self._journal.stored_size(step))

    async def stored_size(self, step: int) -> int:
        return self._journal.stored_size(step)

    # Budget

    async def check(self, spent: Spend, in_flight: int) -> None:
        self._budget.check(spent, in_flight)

    async def charge(self, spend: Spend) -> None:
        self.charged_usd += spend.cost_usd or 0
        self._budget.charge(spend)

    # Throttle slots

    async def take_slot(self, number: int, provider: str) -> None:
        """Wait for a turn to call a provider, and hold it under a number that the worker chose."""
        # Requests may arrive out of order, so the slot may have been freed already.
        if number not in self._freed and (task := asyncio.current_task()):
            self._queued[number], slot = task, AsyncExitStack()
            await slot.enter_async_context(self._throttles.slot(provider, Clock()))
            del self._queued[number]
            self._slots[number] = slot

    async def note_rate_limit(self, provider: str) -> None:
        self._throttles.note_rate_limit(provider)

    async def free_slot(self, number: int, failure: UpstreamError | None) -> None:
        """Free a slot, or stop waiting for it. The throttle adapts to how the call ended."""
        self._freed.add(number)
        if queued := self._queued.pop(number, None):
            queued.cancel()
        if slot := self._slots.pop(number, None):
            with suppress(UpstreamError):
                async with slot:
                    if failure:
                        raise failure


def _variable_names(spec: TrialSpec) -> set[str]:
    """Return the task's host variables, and the variables of the agent's and the graders' providers."""
    names = {name for environment in spec.task.environments() for name in environment.host_variables}
    graders = (grader_for(grader) for step in spec.task.steps for grader in step.graders)
    for model in (*spec.variant.models, *(model for grader in graders for model in grader.models)):
        names |= providers.variable_names(model.provider, spec.providers)
    return names
