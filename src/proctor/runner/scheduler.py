"""Running a plan's open trials, several at a time, and writing each one's record."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from proctor.analysis.sequential import EarlyStopping
from proctor.core.errors import RunStopped
from proctor.core.journal import ended_attempt
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.task import Task
from proctor.core.trees import Tree
from proctor.core.watcher import Watcher
from proctor.gateway.guards import Budget
from proctor.graders import grader_for
from proctor.planning.checkout import repository_of
from proctor.planning.plan import Plan
from proctor.runner.resume import ResumePlan, archived_cost, cost_of, persistent_folder, time_limits
from proctor.runner.workers.executors import Executor, open_executor
from proctor.scored.continuing import kept_note
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory
from proctor.suites import STARTER
from proctor.trial.diagnosis import diagnosed
from proctor.trial.spec import TrialSpec

Waiting = dict[TrialKey, TrialRecord | None]
"""None for a trial that has not begun, as a run may hold very many."""
_SECONDS_BETWEEN_STARTS = 0.004


class Scheduler:
    def __init__(
        self, plan: Plan, directory: RunDirectory, scratch: Path, watcher: Watcher, reopening: ResumePlan | None = None
    ) -> None:
        self._plan = plan
        self._directory = directory
        self._scratch = scratch
        self._watcher = watcher
        self._variants = {planned.variant.name: planned.variant for planned in plan.manifest.variants}
        self._budget = Budget(plan.settings.max_cost, archived_cost(directory.history()))
        self._time_limits = time_limits(directory.history())
        self._only = reopening.only if reopening else None
        self._reopened = set(reopening.reopened if reopening else ())
        self._hidden = _hidden_paths(plan, directory, scratch)
        self._early_stopping = EarlyStopping(plan.manifest) if plan.settings.until_decided else None

    async def run(self, *, regrade: bool = False) -> str | None:
        """Settle every needed trial that has no verdict, or grade all work again. Returns why it stopped early."""
        # A judge that is refused halfway would replace a verdict with an error.
        self._budget.refuses_calls = not regrade
        waiting = self._open_trials(regrade)
        try:
            async with open_executor(self._plan, self._scratch, self._budget) as execute:
                # An error that is tried again can reopen a comparison, whose trials were passed over by then.
                while any(self._needs(_record_in(waiting, key)) for key in waiting):
                    await self._work_through(waiting, execute, regrade)
        except RunStopped as stopped:
            reason = str(stopped)
            try:
                self._directory.add_history(HistoryEntry(action="stopped", details={"reason": reason}))
            except RunStopped:
                return f"{reason} That could not be recorded either."
            return reason
        return None

    def _open_trials(self, regrade: bool) -> Waiting:
        self._watcher.begin(self._plan.manifest, self._directory.path)
        waiting: Waiting = {}
        for record in self._directory.records():
            self._budget.spent += cost_of(record)
            self._tell_referee(record)
            is_open = _has_work(record) if regrade else not record.decided or record.key in self._reopened
            if is_open and (self._only is None or record.task in self._only):
                waiting[record.key] = record if record.attempts else None
            else:
                self._watcher.skipped(record)
        return waiting

    def _tell_referee(self, record: TrialRecord) -> None:
        if self._early_stopping:
            self._early_stopping.note(record.key, record.status)

    def _needs(self, record: TrialRecord) -> bool:
        """A settled comparison spares new work only: errors and ungraded work still get their verdict."""
        spared = self._early_stopping and not self._early_stopping.needs(record.variant)
        return not spared or record.status == "error" or _has_work(record)

    def _take_needed(self, waiting: Waiting) -> Iterator[TrialRecord]:
        for key in list(waiting):
            if self._needs(record := _record_in(waiting, key)):
                del waiting[key]
                yield record

    async def _work_through(self, waiting: Waiting, execute: Executor, regrade: bool) -> None:
        records, most = self._take_needed(waiting), len(waiting)
        capped: list[TrialRecord] = []

        async def worker(number: int) -> None:
            # Trials that start together stay in step, and each then waits on its own clock for all the others.
            await asyncio.sleep(number * _SECONDS_BETWEEN_STARTS)
            for earlier in records:
                if regrade and self._budget.exhausted and _is_judged(self._plan.tasks[earlier.task]):
                    capped.append(earlier)
                    self._watcher.skipped(earlier)
                    continue
                record = await self._settle(earlier, execute)
                self._tell_referee(record)
                if self._budget.exhausted and not regrade and (not record.decided or record.key in self._reopened):
                    capped.append(record)

        workers = [asyncio.create_task(worker(number)) for number in range(min(self._plan.settings.jobs, most))]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(workers)
        if any(map(self._needs, capped)):
            mend = "Trials that were not judged again keep their verdicts. Regrade" if regrade else "Resume"
            raise RunStopped(f"the cost cap of ${self._budget.cap:g} is reached. {mend} with a higher --max-cost.")

    async def _settle(self, record: TrialRecord, execute: Executor) -> TrialRecord:
        if self._budget.exhausted and (record.key in self._reopened or not _has_work(record)):
            return record
        self._watcher.started(record.key)
        for _ in range(1 + self._plan.settings.retries):
            # Work that only lacks a verdict is graded again, never done again.
            fresh = not _has_work(record) or record.key in self._reopened
            self._reopened.discard(record.key)
            journal = self._directory.attempt(record.key, len(record.attempts) + fresh)
            if fresh:
                self._begin(record.key, journal)
            elif not ended_attempt(journal.events()):
                # The trial function would take the work for undone, and run the agent over it.
                raise RunStopped(f"{journal.path} has lost its journal.jsonl, or the end of it. Put that back.")
            with journal.in_use():
                attempt, grading = await execute(self._spec(record.key, journal.number), journal)
            grading = diagnosed(grading, self._plan.tasks[record.task], journal)
            record = record.extended(attempt if fresh else None, grading)
            await asyncio.to_thread(self._directory.write_record, record)
            if record.status != "error" or not (attempt.retry or grading) or self._budget.exhausted:
                break
        self._watcher.ended(record)
        return record

    def _begin(self, key: TrialKey, journal: AttemptFolder) -> None:
        """A scored task is too long to do twice, so each attempt goes on from the one before."""
        is_scored = self._plan.tasks[key.task].scoring is not None
        if is_scored and journal.number > 1:
            journal.continue_from(self._directory.attempt(key, journal.number - 1))
        else:
            journal.create()
        if is_scored:
            journal.append(kept_note(persistent_folder(self._directory, self._variants[key.variant], key)))

    def _spec(self, key: TrialKey, attempt: int) -> TrialSpec:
        manifest, variant = self._plan.manifest, self._variants[key.variant]
        if limit := self._time_limits.get(key.task):
            variant = variant.model_copy(update={"timeout": limit})
        return TrialSpec(
            run_id=manifest.id,
            task=self._plan.tasks[key.task],
            variant=variant,
            repeat=key.repeat,
            attempt=attempt,
            seed=manifest.seed,
            sandbox=manifest.sandbox,
            hidden=self._hidden,
            providers=self._plan.settings.providers,
            machine=self._plan.settings,
        )


def _record_in(waiting: Waiting, key: TrialKey) -> TrialRecord:
    return waiting[key] or TrialRecord(task=key.task, variant=key.variant, repeat=key.repeat)


def _has_work(record: TrialRecord) -> bool:
    return record.attempt is not None and record.attempt.outcome == "worked"


def _is_judged(task: Task) -> bool:
    return any(grader_for(spec).models for step in task.steps for spec in step.graders)


def _hidden_trees(task: Task) -> Iterator[Tree | None]:
    yield task.scoring.evaluation if task.scoring else None
    for step in task.steps:
        yield from (step.expected, step.tests)
        for script in filter(None, [step.solution, step.verifier.script if step.verifier else None]):
            yield from script.files


def _hidden_paths(plan: Plan, directory: RunDirectory, scratch: Path) -> tuple[Path, ...]:
    """What must stay out of sight even if it lies under a mounted prefix such as /usr."""
    suite = plan.settings.suite
    trees = (tree for task in plan.tasks.values() for tree in _hidden_trees(task))
    # A task's folder may be a link to somewhere outside its suite.
    inside = [path for path in (suite, scratch) if path]
    outside = {tree.root for tree in trees if tree and not any(map(tree.root.is_relative_to, inside))}
    paths = [suite, suite and repository_of(suite), directory.path, Path.home()]
    paths += [plan.manifest.order.directory, STARTER, *outside]
    return tuple({path.resolve() for path in paths if path})
