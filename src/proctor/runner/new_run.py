"""A run that this process starts, and to which it can add whole suites and single trials."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence, Sized
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from proctor.core.errors import BadInput, RunStopped
from proctor.core.logs import TrialLogger
from proctor.core.manifest import HistoryEntry, Manifest, RunRequest
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.task import Suite, Task
from proctor.core.threads import offload
from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.core.watcher import Watcher
from proctor.planning import checkout, readiness
from proctor.planning.loading import LoadedSuite, load, suite_of
from proctor.planning.plan import Plan, Planner, check_out, resolve_variants
from proctor.planning.segments import Fitted, RunIndex
from proctor.planning.variants import Resolved
from proctor.runner import scrubbing
from proctor.runner.preflight import preflight
from proctor.runner.scheduler import Scheduler
from proctor.runner.workers.choosing import check_executor
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory, folder_name

Precheck = Callable[[Plan, Planner], Awaitable[Sequence[str]]]
"""Raises `BadInput` for tasks that would measure nothing. Returns notes on what it could not check."""

_log = TrialLogger(__name__)


class NewRun:
    """A run that plans can be added to. The first valid plan makes its directory, locked until `stack` closes."""

    def __init__(self, stack: AsyncExitStack, precheck: Precheck, calls: Sized = ()) -> None:
        """`calls` holds a session's unfinished calls, whose number helps to decide on further workers."""
        run_id = secrets.token_hex(6)
        self._calls = calls
        self._stack = stack
        self._precheck = precheck
        self._planner = Planner(run_id, stack.enter_context(scratch_folder(run_id)))
        self._open: tuple[Scheduler, RunIndex] | None = None
        self._has_additions = False
        self._planning = asyncio.Lock()
        self._loaded: dict[tuple[int, str], LoadedSuite] = {}
        self._variants: dict[str, Sequence[Resolved]] = {}
        self._trial_plans: dict[tuple[int, str], tuple[Task, Fitted]] = {}

    @property
    def path(self) -> Path | None:
        return self._open[0].directory.path if self._open else None

    async def run(self, request: RunRequest, suite: Suite | None, watcher: Watcher) -> str | None:
        """Plan a request and run its trials. Returns why some were left undone, if something stopped them."""
        return await self.run_plan(lambda planner: planner.plan(load(request, planner.scratch, suite)), watcher)

    async def run_plan(self, make: Callable[[Planner], Plan], watcher: Watcher) -> str | None:
        """Run the plan that `make` returns, as `run` does."""
        async with self._planning:
            _log.debug("reading the suite and planning")
            fitted, keys = await self._admit(await offload(partial(make, self._planner)))
        assert self._open
        scheduler = self._open[0]
        watcher.begin(fitted.plan.manifest, scheduler.directory.path)
        return await scheduler.run(fitted.plan, keys, watcher)

    async def trial(self, request: RunRequest, task: Task) -> TrialRecord:
        """Add one trial to the run, and run it. Raises `RunStopped` if it is left without a verdict or an error."""
        async with self._planning:
            fitted, key = await self._plan_trial(request, task)
        assert self._open
        scheduler = self._open[0]
        try:
            await scheduler.prepare(fitted.plan)
            record = await scheduler.run_trial(fitted.plan, TrialRecord.pending(key), Watcher())
            if record.status == "pending":
                raise scheduler.cap_reached()
        except RunStopped as stopped:
            scheduler.record_stop(stopped)
            raise
        return record

    async def _plan_trial(self, request: RunRequest, task: Task) -> tuple[Fitted, TrialKey]:
        """Plan one trial and store it. A task that comes again with the same settings is not checked again."""
        # The entry holds the task, so that no other object can get its id.
        identity = id(task), (settings := request.model_dump_json())
        if known := self._trial_plans.get(identity):
            return known[1], self._add(known[1])[0]
        once = task.model_copy(update={"repeats": None}) if task.repeats else task
        # Tasks of one origin share their settings. This entry holds that origin in the same way.
        if (loaded := self._loaded.get((id(task.origin), settings))) is None:
            loaded = self._loaded[id(task.origin), settings] = load(request, self._planner.scratch, suite_of(once))
        loaded = loaded.with_task(once)
        variants = await self._one_variant(loaded)
        fitted, (key,) = await self._admit(await offload(partial(self._planner.plan, loaded, variants), task.size))
        self._trial_plans[identity] = task, fitted
        return fitted, key

    async def _one_variant(self, loaded: LoadedSuite) -> Sequence[Resolved]:
        """Resolve a trial's variant once for all tasks, since that hashes its files and may start its program."""
        identity = loaded.request.model_dump_json()
        if identity not in self._variants:
            variants, settings = await offload(partial(resolve_variants, loaded)), loaded.settings
            if len(variants) > 1 or settings.repeats > 1 or settings.batch:
                raise BadInput("these settings give more than one trial. Use `run`, or call `trial` for each.")
            self._variants[identity] = variants
        return self._variants[identity]

    async def _admit(self, plan: Plan) -> tuple[Fitted, Sequence[TrialKey]]:
        """Check a plan, and store it. Returns it with the run's names, and its trials."""
        readiness.refuse(readiness.problems(plan))
        check_executor(plan)
        if self._open is None:
            return await self._start(plan)
        scheduler, index = self._open
        fitted = index.fit(plan)
        await preflight(fitted.plan, self._planner.scratch, held=fitted.plan.manifest.tasks)
        notes = await self._precheck(fitted.plan, self._planner)
        scheduler.directory.add_secrets(scrubbing.secrets_of(fitted.plan, scheduler.directory.path))
        return fitted, self._add(fitted, notes)

    async def _start(self, plan: Plan) -> tuple[Fitted, Sequence[TrialKey]]:
        check_out(plan.settings)
        path = plan.settings.out or _default_out(plan.manifest)
        directory = RunDirectory(path, scrubbing.secrets_of(plan, path))
        state = await asyncio.to_thread(checkout.inspect, plan.manifest.order.directory, directory.path)
        refusal = checkout.refusal(state) if plan.settings.require_clean else None
        notes: Sequence[str] = ()
        if not refusal:
            plan = plan.with_problems(await preflight(plan, self._planner.scratch))
            notes = await self._precheck(plan, self._planner)
        plan = replace(plan, manifest=plan.manifest.model_copy(update={"checkout": state, "refusal": refusal}))
        with ExitStack() as lock:
            lock.enter_context(directory.locked())
            directory.check_vacant()
            directory.write_manifest(plan.manifest)
            if refusal:
                raise BadInput(f"{refusal} The refusal is recorded in {directory.path}.")
            directory.add_history(_began(plan, notes))
            self._stack.enter_context(lock.pop_all())
        self._stack.push_async_callback(self._rewrite_manifest, directory)
        index = RunIndex(plan)
        index.add(fitted := index.fit(plan), addition := index.addition_for(fitted))
        self._open = Scheduler(plan, directory, self._planner.scratch, self._stack, self._calls), index
        return fitted, addition.trials

    def _add(self, fitted: Fitted, notes: Sequence[str] = ()) -> Sequence[TrialKey]:
        assert self._open
        scheduler, index = self._open
        addition = index.addition_for(fitted)
        scheduler.directory.add_trials(addition)
        index.add(fitted, addition)
        self._has_additions = True
        if addition.new_segment or notes:
            scheduler.directory.add_history(_began(fitted.plan, notes))
        return addition.trials

    async def _rewrite_manifest(self, directory: RunDirectory) -> None:
        """Put the additions into manifest.json, so that the one file has the whole plan again."""
        if self._has_additions:
            await offload(lambda: directory.write_manifest(directory.manifest))


def _began(plan: Plan, notes: Sequence[str]) -> HistoryEntry:
    details = readiness.circumstances(plan)
    if notes:
        details["notes"] = [*notes]
    return HistoryEntry(action="run", details=details)


def _default_out(manifest: Manifest) -> Path:
    runs = manifest.order.directory / DEFAULT_RUNS_FOLDER
    with suppress(OSError):
        runs.mkdir()
        (runs / ".gitignore").write_text("*\n")
    name = folder_name(manifest.suite).partition("~")[0]
    return runs / f"{manifest.created:%Y%m%d-%H%M%S}-{name}-{manifest.id[:4]}"
