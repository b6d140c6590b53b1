"""Resuming a stored run, and grading it again."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from proctor.analysis.report import build
from proctor.analysis.scored import is_scored
from proctor.core.errors import BadInput
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey
from proctor.core.task import Suite
from proctor.core.threads import offload
from proctor.core.userfiles import validate
from proctor.core.values import Json
from proctor.core.version import VERSION
from proctor.core.watcher import Watcher
from proctor.planning import drift, readiness
from proctor.planning.choosing import chosen_tasks
from proctor.planning.plan import Planner
from proctor.planning.resuming import limited, plan_resume
from proctor.planning.settings import for_history, storable_flags
from proctor.planning.stored import plan_regrade
from proctor.runner import scrubbing
from proctor.runner.preflight import preflight
from proctor.runner.resume import ResumeOptions, ResumePlan, plan_scored_tasks
from proctor.runner.scheduler import Scheduler
from proctor.runner.workers.choosing import check_executor
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory
from proctor.suites.filters import TaskFilter


async def resume(path: Path, flags: Mapping[str, Any], watcher: Watcher, suite: Suite | None = None) -> str | None:
    """Run the trials that have no verdict. Returns why some were left undone, if something stopped the run."""
    async with reopened(path) as (directory, planner, stack):
        stored, others = directory.manifest, storable_flags(flags)
        scrubbing.refuse_scrubbed(stored)
        options = {key: others.pop(key) for key in ResumeOptions.model_fields if key in others}
        # A run that has grown may hold finished trials whose task or variant is listed no more.
        needed = _unfinished(directory, options) if stored.has_grown else None
        plan = await offload(partial(plan_resume, stored, others, planner, suite, needed))
        check_executor(plan)
        directory.add_secrets(scrubbing.secrets_of(plan, path))
        asked = plan_scored_tasks(options, plan, directory)
        if asked.reopened or asked.afresh or not build(stored, directory.records(), directory.history()).complete:
            part = plan if needed is None else limited(plan, needed)
            readiness.refuse(readiness.problems(part))
            plan = plan.with_problems(await preflight(part, planner.scratch, asked.only, stored.tasks))
        directory.write_manifest(plan.manifest)
        details = readiness.circumstances(plan) | {"changed": for_history(flags)} | asked.details()
        directory.add_history(HistoryEntry(action="resume", details=details))
        asked.archive(plan, directory)
        watcher.begin(plan.manifest, directory.path)
        scheduler = Scheduler(plan, directory, planner.scratch, stack)
        return await scheduler.run(plan, plan.manifest.trials(), watcher, asked)


async def regrade(path: Path, flags: Mapping[str, Any], watcher: Watcher, suite: Suite | None = None) -> str | None:
    """Grade the stored work, or that of `tasks`, by the suite's present rules. Returns why it stopped early."""
    async with reopened(path) as (directory, planner, stack):
        stored, others = directory.manifest, storable_flags(flags)
        wanted = validate(TaskFilter, {"tasks": others.pop("tasks")}, "").tasks if "tasks" in others else ()
        only = frozenset(chosen_tasks(stored, wanted)) if wanted else None
        plan = await offload(partial(plan_regrade, stored, others, planner, suite, only))
        check_executor(plan)
        readiness.refuse(readiness.judge_problems(plan))
        directory.add_secrets(scrubbing.secrets_of(plan, path))
        pairs = zip(stored.tasks, plan.manifest.tasks, strict=True)
        changed: JsonValue = {old.id: [old.hash, new.hash] for old, new in pairs if old.hash != new.hash}
        scope: Json = {"tasks": [*sorted(only)]} if only and len(only) < len(stored.tasks) else {}
        details = {"version": VERSION, "changed": for_history(others), "task_hashes": changed, **scope}
        if notes := drift.environment_notes(stored, plan.manifest):
            details["notes"] = [*notes]
        directory.add_history(HistoryEntry(action="regrade", details=details))
        watcher.begin(plan.manifest, directory.path)
        scheduler = Scheduler(plan, directory, planner.scratch, stack)
        if stopped := await scheduler.run(plan, plan.manifest.trials(), watcher, ResumePlan(only), regrade=True):
            return stopped
        # Only now do all verdicts belong to the new hashes.
        directory.write_manifest(plan.manifest.model_copy(update={"sandbox": stored.sandbox or plan.manifest.sandbox}))
        directory.add_history(HistoryEntry(action="regraded", details=scope))
        return None


def _unfinished(directory: RunDirectory, options: Mapping[str, Any]) -> set[TrialKey]:
    """Return the trials that a resume may work on. Its options can reopen scored ones that have a verdict."""
    scored = {task.id for task in directory.manifest.tasks if options and is_scored(task)}
    return {record.key for record in directory.records() if not record.decided or record.task in scored}


@asynccontextmanager
async def reopened(path: Path) -> AsyncIterator[tuple[RunDirectory, Planner, AsyncExitStack]]:
    """Lock a run that has begun. Its manifest is read again under the lock, as its last holder may have changed it."""
    if refusal := RunDirectory(path).manifest.refusal:
        raise BadInput(f"{path}: this run never started ({refusal}) Use `proctor run` again.")
    async with AsyncExitStack() as stack:
        stack.enter_context((directory := RunDirectory(path)).locked())
        run_id = directory.manifest.id
        yield directory, Planner(run_id, stack.enter_context(scratch_folder(run_id))), stack
