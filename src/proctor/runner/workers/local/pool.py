"""Sharing a run's attempts between the driver and its local workers."""

import asyncio
import gc
import itertools
import logging
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack
from pathlib import Path

from proctor.core.errors import Fault
from proctor.core.journal import Journal
from proctor.core.resources import Resources
from proctor.core.threads import offload
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.planning.plan import Plan
from proctor.runner.workers.local import automatic, messages
from proctor.runner.workers.local.automatic import TrialsLeft
from proctor.runner.workers.local.process import WorkerProcess
from proctor.runner.workers.remote_attempt import RemoteAttempt
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.scratch import remove_tree
from proctor.store.directory import RunDirectory
from proctor.trial.run import Outcome, run_attempt
from proctor.trial.spec import Services, TrialSpec

_TRIES_TO_START = 3

# A `TrialLogger` would start each line about a worker with the name of the trial that happened to start it.
_log = logging.getLogger(__name__)


class LocalWorkers:
    """The `Workers` of one run on this machine. Each attempt goes to the process that has the fewest."""

    def __init__(
        self,
        plan: Plan,
        directory: RunDirectory,
        scratch: Path,
        budget: Budget,
        trials_left: TrialsLeft,
        stack: AsyncExitStack,
    ) -> None:
        settings = plan.settings
        self.resources: Resources = _SharedResources(stack, self._tell_all)
        self._run_id, self._directory, self._budget = plan.manifest.id, directory, budget
        self._throttles = LocalThrottles(settings.providers, self._require_slots)
        self._services = Services(self.resources, scratch, budget, self._throttles, os.environ)
        self._is_automatic = settings.workers == "auto"
        most = automatic.most_processes(settings.jobs) if settings.workers == "auto" else settings.workers
        self._unstarted = min(most, settings.jobs) - 1
        self._needs_slots = any(provider.concurrency for provider in settings.providers.values())
        self._workers: list[WorkerProcess] = []
        self._supervisors: list[asyncio.Task[None]] = []
        self._numbers = itertools.count(1)
        self._secrets: messages.Secrets | None = None
        self._sandboxes: set[str] = set()
        self._movable_attempts = self._running_here = 0
        self._is_closing = self._has_lost_attempts = False
        self._starting = asyncio.Lock()
        self._watching = asyncio.create_task(self._grow_on_demand(trials_left)) if self._is_automatic else None

    async def prepare(self, plan: Plan) -> None:
        # Only once, since the run's own sandboxes would later be taken for orphans.
        if (sandbox := plan.manifest.sandbox) and sandbox not in self._sandboxes:
            await SANDBOXES.load(sandbox).remove_orphans(self._run_id)
            self._sandboxes.add(sandbox)
        if self._workers:
            self._share_secrets()

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        if self._unstarted and not self._is_automatic:
            await self._grow(self._unstarted)
        if not (self._is_automatic and automatic.has_plugins(spec)):
            self._movable_attempts += 1
            if (worker := self._least_busy()) and (outcome := await self._execute_on(worker, spec)):
                return outcome
        self._running_here += 1
        try:
            return await run_attempt(spec, journal, self._services)
        finally:
            self._running_here -= 1

    async def aclose(self) -> None:
        """End the workers, and remove the containers of those that were lost."""
        self._is_closing = True
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        async with self._starting:
            for worker in self._workers:
                worker.close()
        await asyncio.gather(*self._supervisors)
        for sandbox in self._sandboxes if self._has_lost_attempts else ():
            await SANDBOXES.load(sandbox).remove_orphans(self._run_id)

    def _least_busy(self) -> WorkerProcess | None:
        """Return the worker for an attempt, or None for this process."""
        # Workers that were asked for get their share from the start, or a few long trials would all stay here.
        usable = (w for w in self._workers if w.is_connected and (w.is_ready or not self._is_automatic))
        worker = min(usable, key=lambda worker: len(worker.attempts), default=None)
        return worker if worker and len(worker.attempts) <= self._running_here else None

    async def _execute_on(self, worker: WorkerProcess, spec: TrialSpec) -> Outcome | None:
        """Run an attempt on a worker. Returns None if it could not begin there."""
        try:
            task = pickle.dumps(spec.task)
        except Exception as error:
            _log.debug("%s: the task cannot be sent to a worker: %r", spec.label, error)
            return None
        # The worker writes the journal, so this one is only read, and only if the worker is lost.
        journal = self._directory.attempt(spec.key, spec.attempt)
        attempt = RemoteAttempt(spec, journal, self._budget, self._throttles, files=None)
        try:
            attempt.coordinator.result = await worker.run(spec, task, attempt)
        finally:
            await attempt.close()
        if not attempt.coordinator.result and (worker.is_connected or not worker.is_ready):
            return None
        return attempt.outcome(if_lost=Fault("the worker process was lost"))

    async def _grow_on_demand(self, trials_left: TrialsLeft) -> None:
        if self._unstarted:
            async for _ in automatic.overloads(lambda: self._movable_attempts, trials_left):
                if all(worker.is_ready for worker in self._workers):
                    await asyncio.shield(self._grow(1 + len(self._workers)))

    async def _grow(self, count: int) -> None:
        async with self._starting:
            for _ in range(min(count, self._unstarted)):
                await self._start()
                self._unstarted -= 1

    async def _start(self, tries: int = _TRIES_TO_START) -> None:
        worker, scratch = WorkerProcess(), self._services.scratch / f"w{next(self._numbers)}"
        try:
            # In a frozen or embedded Python, this would start the host program.
            if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("py"):
                raise OSError(f"{sys.executable!r} is no Python interpreter")
            scratch.mkdir()
            await worker.start()
        except OSError as error:
            self._give_up(str(error))
            return
        level, has_cap = logging.getLogger("proctor").getEffectiveLevel(), self._budget.cap is not None
        worker.send(messages.Setup(self._directory.path, scratch, has_cap, level, gc.get_threshold()))
        if self._needs_slots:
            worker.send(messages.TakeSlots())
        self._workers.append(worker)
        self._secrets = None
        self._share_secrets()
        self._supervisors.append(asyncio.create_task(self._supervise(worker, scratch, tries)))
        _log.debug("started a worker process, which makes %d", len(self._workers))

    async def _supervise(self, worker: WorkerProcess, scratch: Path, tries: int) -> None:
        """Wait for a worker's end, and replace it unless the run is over."""
        code = await worker.wait()
        self._workers.remove(worker)
        self._has_lost_attempts |= bool(code) and worker.is_ready
        async with self._starting:
            if self._is_closing:
                return
            if worker.is_ready:
                _log.warning("A worker process was lost (exit code %d). Starting another.", code)
                await self._start()
            elif tries > 1:
                await self._start(tries - 1)
            else:
                self._give_up(f"exit code {code}")
        await offload(lambda: remove_tree(scratch))

    def _give_up(self, cause: str) -> None:
        level = logging.DEBUG if self._is_automatic else logging.WARNING
        _log.log(level, "A worker process could not be started (%s), so the others run its trials.", cause)

    def _share_secrets(self) -> None:
        if (secrets := messages.Secrets(dict(os.environ), self._directory.secrets)) != self._secrets:
            self._secrets = secrets
            self._tell_all(secrets)

    def _require_slots(self) -> int:
        """Make the workers ask before each model call, and return how many calls they may have under way."""
        self._needs_slots = True
        self._tell_all(messages.TakeSlots())
        return sum(len(worker.attempts) for worker in self._workers)

    def _tell_all(self, message: messages.ToWorker) -> None:
        for worker in self._workers:
            worker.send(message)


class _SharedResources(Resources):
    """The driver's resources. What is closed here is also closed in each worker."""

    def __init__(self, stack: AsyncExitStack, tell_workers: Callable[[messages.CloseResources], None]) -> None:
        super().__init__(stack)
        self._tell_workers = tell_workers

    async def close_under(self, *start: Hashable) -> None:
        self._tell_workers(messages.CloseResources(start))
        await super().close_under(*start)
