"""One trial: trying it until it has a verdict, and writing its record. `run.py` has each attempt."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proctor.core.errors import Fault
from proctor.core.journal import Journal, ended_attempt
from proctor.core.logs import TrialLogger, logging_as
from proctor.core.records import TrialRecord
from proctor.gateway.guards import Budget
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory
from proctor.trial.grading import failed_grading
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
        with logging_as(f"{record.task} / {record.variant} / {record.repeat}"):
            for _ in range(1 + self.retries):
                if work_again or not record.has_work:
                    attempt, grading = await self._execute(spec, self._new_attempt(spec, len(record.attempts) + 1))
                    record, may_retry = record.extended(attempt, grading), attempt.retry or grading is not None
                else:
                    record, may_retry = await self._grade_stored_work(spec, record)
                work_again = False
                await asyncio.to_thread(self.directory.write_record, record)
                _log.debug("recorded as %s", record.status)
                if record.status != "error" or not may_retry or self.budget.exhausted:
                    break
        return record

    def _new_attempt(self, spec: TrialSpec, number: int) -> AttemptFolder:
        folder = self.directory.attempt(spec.key, number)
        if spec.task.is_resumable and number > 1:
            folder.continue_from(self.directory.attempt(spec.key, number - 1))
        else:
            folder.create()
        return folder

    async def _grade_stored_work(self, spec: TrialSpec, record: TrialRecord) -> tuple[TrialRecord, bool]:
        """Return the record with a further grading, and whether an error in it is worth another try."""
        folder = self.directory.attempt(spec.key, len(record.attempts))
        try:
            if not ended_attempt(folder.events()):
                # `run_attempt` would take the work for undone, and run the agent over it.
                raise Fault(f"{folder.path} has lost its journal.jsonl, or the end of it. Put that back")
        except Fault as fault:
            return record.extended(grading=failed_grading(folder.number, fault)), False
        return record.extended(grading=(await self._execute(spec, folder)).grading), True

    async def _execute(self, spec: TrialSpec, folder: AttemptFolder) -> Outcome:
        _log.debug("attempt %d, in %s", folder.number, folder.path)
        with folder.in_use():
            return await self.execute(spec.model_copy(update={"attempt": folder.number}), folder)
