"""One trial: trying it until it has a verdict, and writing its record. `run.py` has each attempt."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proctor.core.errors import DamagedJournal
from proctor.core.journal import Journal
from proctor.core.logs import TrialLogger, logging_as
from proctor.core.records import TrialRecord
from proctor.gateway.guards import Budget
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

Execute = Callable[[TrialSpec, Journal], Awaitable[Outcome]]
"""Calls `run_attempt`, in this process or in another."""

_log = TrialLogger(__name__)


@dataclass(frozen=True)
class TrialRunner:
    """Runs the trials of one run directory."""

    directory: RunDirectory
    execute: Execute
    budget: Budget
    retries: int

    async def run(self, spec: TrialSpec, record: TrialRecord, *, work_again: bool = False) -> TrialRecord:
        """Give a trial a verdict, trying again after errors, and return its new record.

        Finished work is only graded, never done twice, unless `work_again` is set.
        """
        with logging_as(spec.label):
            for tries in range(1 + self.retries):
                is_new = not record.has_work or (work_again and tries == 0)
                try:
                    folder = self._new_attempt(spec, record) if is_new else self.directory.last_attempt(record)
                except DamagedJournal as damage:
                    fix = "Restore it, or delete the trial's folder to run it again."
                    return await self._write(record.with_error(f"{damage} {fix}"))
                attempt, grading = await self._execute(spec, folder)
                record = await self._write(record.extended(attempt if is_new else None, grading))
                if record.status != "error" or not (attempt.retry or grading) or self.budget.exhausted:
                    break
        return record

    def _new_attempt(self, spec: TrialSpec, record: TrialRecord) -> AttemptFolder:
        folder = self.directory.attempt(record.key, len(record.attempts) + 1)
        if spec.task.is_resumable and record.attempts:
            folder.continue_from(self.directory.last_attempt(record))
        else:
            folder.create()
        return folder

    async def _execute(self, spec: TrialSpec, folder: AttemptFolder) -> Outcome:
        _log.debug("attempt %d, in %s", folder.number, folder.path)
        with folder.in_use():
            return await self.execute(spec.model_copy(update={"attempt": folder.number}), folder)

    async def _write(self, record: TrialRecord) -> TrialRecord:
        record = self.directory.with_judge_spend(record)
        await asyncio.to_thread(self.directory.write_record, record)
        _log.debug("recorded as %s", record.status)
        return record
