"""Running a run's open trials, several at a time, within its budget."""

import asyncio
import resource
from collections.abc import Iterable, Iterator, Sized
from contextlib import AsyncExitStack, aclosing, nullcontext
from pathlib import Path

from proctor.analysis.sequential import EarlyStopping
from proctor.core.errors import RunStopped
from proctor.core.logs import TrialLogger
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.watcher import Watcher
from proctor.gateway.guards import Budget
from proctor.graders import grader_for
from proctor.planning.plan import Plan
from proctor.runner.admission import Admission
from proctor.runner.hiding import HiddenPaths
from proctor.runner.images import RunImages, pulled_images
from proctor.runner.resume import ResumePlan, archived_cost, cost_of, persistent_folder, time_limits
from proctor.runner.workers.choosing import open_workers
from proctor.runner.workers.local.automatic import Backlog
from proctor.runner.workers.protocol import Workers
from proctor.store.directory import RunDirectory
from proctor.trial.record import TrialRunner
from proctor.trial.spec import TrialSpec

_SECONDS_BETWEEN_STARTS = 0.004
_FILES_PER_JOB = 12

_log = TrialLogger(__name__)


class Scheduler:
    """Holds what all the trials of a run share: the job slots, the budget and the workers, which end with `stack`."""

    def __init__(
        self, first: Plan, directory: RunDirectory, scratch: Path, stack: AsyncExitStack, calls: Sized = ()
    ) -> None:
        """`calls` holds a session's unfinished calls, each of which is at least one trial."""
        history = directory.history()
        self._calls, self._jobs = calls, first.settings.jobs
        self.directory = directory
        self.budget = Budget(first.settings.max_cost, archived_cost(history))
        self._admission = Admission(self.budget)
        self._slots = asyncio.Semaphore(first.settings.jobs)
        self._scratch = scratch
        self._stack = stack
        self._time_limits = time_limits(history)
        self._hidden = HiddenPaths(directory.path, scratch)
        self._workers: Workers | None = None
        self._queues: list[_Queue] = []
        self._preparing = asyncio.Lock()
        self._last_stop: str | None = None
        _warn_of_few_files(first.settings.jobs)

    async def run(
        self,
        plan: Plan,
        keys: Iterable[TrialKey],
        watcher: Watcher,
        resume: ResumePlan | None = None,
        *,
        regrade: bool = False,
    ) -> str | None:
        """Give each of these trials that needs one a verdict, or grade all again. Returns why it stopped early."""
        # A judge that is refused halfway would replace a verdict with an error.
        self.budget.refuses_calls = not regrade
        queue = _Queue(self, plan, watcher, resume or ResumePlan(), regrade=regrade)
        for record in map(self.directory.record, keys):
            self.budget.spent += cost_of(record)
            self._admission.learn(record)
            queue.offer(record)
        try:
            self._queues.append(queue)
            await self.prepare(plan)
            assert self._workers
            await queue.drain(self._workers.resources)
        except RunStopped as stopped:
            return self.record_stop(stopped)
        finally:
            self._queues.remove(queue)
        return None

    async def prepare(self, plan: Plan) -> None:
        """Get the workers ready for a plan's trials."""
        self._hidden.add(plan)
        for planned in plan.manifest.variants:
            self._admission.add_variant(planned.variant)
        async with self._preparing:
            self._workers = self._workers or await open_workers(
                plan, self.directory, self._scratch, self.budget, self._trials_left, self._stack
            )
            await self._workers.prepare(plan)

    async def run_trial(
        self,
        plan: Plan,
        record: TrialRecord,
        watcher: Watcher,
        *,
        work_again: bool = False,
        images: RunImages | None = None,
    ) -> TrialRecord:
        """Run one trial of a prepared plan once a slot is free. If the money cannot finish it, it is left as it is."""
        assert self._workers
        # Work that is paid for is always graded.
        only_grades = record.has_work and not work_again
        resumable = plan.tasks[record.task].is_resumable
        turn = nullcontext(True) if only_grades else self._admission.turn(record.variant, resumable=resumable)
        async with self._slots, turn as may_start:
            if not may_start:
                return record
            async with images.held(record.key) if images else nullcontext():
                watcher.started(record.key)
                runner = TrialRunner(self.directory, self._workers.execute, self.budget, plan.settings.retries)
                record = await runner.run(self._spec(plan, record.key), record, work_again=work_again)
                self._admission.learn(record)
        watcher.ended(record)
        return record

    def record_stop(self, stopped: RunStopped) -> str:
        """Add to the run's history why trials were left undone, and return that reason."""
        reason = str(stopped)
        _log.debug("stopped: %s", reason)
        if reason != self._last_stop:
            try:
                self.directory.add_history(HistoryEntry(action="stopped", details={"reason": reason}))
            except RunStopped:
                return f"{reason} That could not be recorded either."
            self._last_stop = reason
        return reason

    def cap_reached(self, *, regrade: bool = False) -> RunStopped:
        fix = "Trials that were not judged again keep their verdicts. Regrade" if regrade else "Resume"
        left = (self.budget.cap or 0) - self.budget.spent
        why = f": the ${left:.2g} left would not finish a trial" if left > 0 else ""
        return RunStopped(f"the cost cap of ${self.budget.cap:g} is reached{why}. {fix} with a higher --max-cost.")

    def _trials_left(self) -> Backlog:
        waiting_calls = max(0, len(self._calls) - self._jobs)
        return Backlog(waiting_calls + sum(queue.left for queue in self._queues), may_grow=not self._queues)

    def _spec(self, plan: Plan, key: TrialKey) -> TrialSpec:
        manifest, task = plan.manifest, plan.tasks[key.task]
        planned = next(planned for planned in manifest.variants if planned.variant.name == key.variant)
        skills = tuple(skill for skill in planned.variant.skills if not skill.is_tested or skill.name == task.skill)
        variant = planned.variant.model_copy(update={"skills": skills})
        if limit := self._time_limits.get(key.task):
            variant = variant.model_copy(update={"timeout": limit})
        folder = persistent_folder(self.directory, manifest.id, variant, key) if task.is_resumable else None
        return TrialSpec(
            run_id=manifest.id,
            task=task,
            variant=variant,
            profile=planned.profile,
            repeat=key.repeat,
            seed=manifest.seed,
            sandbox=manifest.sandbox,
            hidden=self._hidden.paths,
            providers=plan.settings.providers,
            machine=plan.machine_for(key.task),
            persistent_folder=folder,
        )


class _Queue:
    """The open trials of one plan, in running order."""

    def __init__(
        self, scheduler: Scheduler, plan: Plan, watcher: Watcher, resume: ResumePlan, *, regrade: bool
    ) -> None:
        self._scheduler = scheduler
        self._plan = plan
        self._watcher = watcher
        self._resume = resume
        self._regrade = regrade
        self._early_stopping = EarlyStopping(plan.manifest) if plan.settings.until_decided else None
        # None stands for a trial that has not begun, as a run may hold very many.
        self._waiting: dict[TrialKey, TrialRecord | None] = {}
        self._capped: list[TrialRecord] = []
        self._images: RunImages | None = None

    @property
    def left(self) -> int:
        return len(self._waiting)

    def offer(self, record: TrialRecord) -> None:
        """Queue a trial, unless it needs nothing."""
        self._note(record)
        is_open = record.has_work if self._regrade else not record.decided or record.key in self._resume.reopened
        if is_open and self._resume.includes(record.key):
            self._waiting[record.key] = record if record.attempts else None
        else:
            self._watcher.skipped(record)

    async def drain(self, resources: Resources | None) -> None:
        """Run the trials. `resources` is None if they run on other machines, which pull their own images."""
        needs = {key: names for key in self._waiting if (names := self._images_of(key))} if resources else {}
        if not (resources and needs):
            return await self._drain()
        settings = self._plan.settings
        if settings.remove_images and not settings.until_decided:
            # An image can go sooner if its tasks run together. Stopping early needs them shuffled.
            place = {names: at for at, names in enumerate(dict.fromkeys(needs.values()))}
            self._waiting = dict(sorted(self._waiting.items(), key=lambda item: place.get(needs.get(item[0], ()), 0)))
        async with aclosing(RunImages(needs, settings, resources, self._watcher)) as self._images:
            return await self._drain()

    def _images_of(self, key: TrialKey) -> tuple[str, ...]:
        record = self._waiting[key]
        only_grades = bool(record and record.has_work) and key not in self._resume.reopened
        return pulled_images(self._plan.tasks[key.task], self._plan.manifest.sandbox, only_grades=only_grades)

    async def _drain(self) -> None:
        # A verdict that changes can reopen a comparison, whose trials were passed over by then.
        while any(self._needs(self._record(key)) for key in self._waiting):
            records, jobs = self._take_needed(), min(self._plan.settings.jobs, len(self._waiting))
            workers = [asyncio.create_task(self._work(number, records)) for number in range(jobs)]
            try:
                await asyncio.gather(*workers)
            finally:
                for task in workers:
                    if not task.cancelling():
                        task.cancel()
                await asyncio.wait(workers)
            if any(map(self._needs, self._capped)):
                raise self._scheduler.cap_reached(regrade=self._regrade)

    async def _work(self, number: int, records: Iterator[TrialRecord]) -> None:
        budget = self._scheduler.budget
        # Trials that start together stay in step, and each then waits on its own clock for all the others.
        await asyncio.sleep(number * _SECONDS_BETWEEN_STARTS)
        for earlier in records:
            if self._regrade and budget.exhausted and _is_judged(self._plan.tasks[earlier.task]):
                self._capped.append(earlier)
                self._watcher.skipped(earlier)
                continue
            work_again = earlier.key in self._resume.reopened
            record = await self._scheduler.run_trial(
                self._plan, earlier, self._watcher, work_again=work_again, images=self._images
            )
            self._note(record)
            if not self._regrade and (record is earlier or (budget.exhausted and not record.decided)):
                self._capped.append(record)

    def _take_needed(self) -> Iterator[TrialRecord]:
        for key in list(self._waiting):
            if self._needs(record := self._record(key)):
                del self._waiting[key]
                yield record

    def _record(self, key: TrialKey) -> TrialRecord:
        return self._waiting[key] or TrialRecord.pending(key)

    def _note(self, record: TrialRecord) -> None:
        if self._early_stopping:
            self._early_stopping.note(record.key, record.status)

    def _needs(self, record: TrialRecord) -> bool:
        """Say whether a trial must run. A settled comparison spares only new work, not errors or ungraded work."""
        is_settled = self._early_stopping and not self._early_stopping.needs(record.variant)
        return not is_settled or record.status == "error" or record.has_work


def _warn_of_few_files(jobs: int) -> None:
    """Warn if the limit on open files is low. The command raises it, and a library call leaves it to its host."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= limit < jobs * _FILES_PER_JOB:
        _log.warning("%d jobs may need more than the %d open files that are allowed. Raise `ulimit -n`.", jobs, limit)


def _is_judged(task: Task) -> bool:
    return any(grader_for(spec).models for step in task.steps for spec in step.graders)
