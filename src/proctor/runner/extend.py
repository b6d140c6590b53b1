"""Running the variants, tasks and repeats that a stored run lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from proctor.analysis.estimates import ExtensionPreview
from proctor.core.logs import TrialLogger
from proctor.core.manifest import HistoryEntry, RunRequest
from proctor.core.task import Suite
from proctor.core.text import printable
from proctor.core.threads import offload
from proctor.core.watcher import Watcher
from proctor.planning import checkout, readiness
from proctor.planning.dry_run import preview_of
from proctor.planning.extension import plan_extension
from proctor.planning.plan import Plan, Planner
from proctor.planning.resuming import limited
from proctor.planning.settings import for_history
from proctor.runner import scrubbing
from proctor.runner.new_run import Precheck
from proctor.runner.preflight import preflight
from proctor.runner.resume import archived_cost, cost_of, plan_scored_tasks
from proctor.runner.runs import reopened
from proctor.runner.scheduler import Scheduler
from proctor.runner.workers.choosing import check_executor
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory

_log = TrialLogger(__name__)


async def extend(
    path: Path,
    flags: Mapping[str, Any],
    watcher: Watcher,
    precheck: Precheck,
    suite: Suite | None = None,
    request: RunRequest | None = None,
) -> str | None:
    """Add what is missing to a run's plan, and run it. Returns why some trials were left undone, if any were."""
    async with reopened(path) as (directory, planner, stack):
        scrubbing.refuse_scrubbed(directory.manifest)
        extension = await offload(partial(plan_extension, directory.manifest, flags, planner, suite, request))
        plan, notes = extension.plan, list[str]()
        for note in (*extension.notes, *(() if extension.added else ["The run lacks no variant, task or repeat."])):
            _log.warning("%s", printable(note))
        check_executor(plan)
        directory.add_secrets(scrubbing.secrets_of(plan, path))
        asked = replace(plan_scored_tasks({}, plan, directory), trials=extension.runnable)
        if open_trials := await offload(partial(extension.open_trials, directory)):
            part = limited(plan, open_trials)
            readiness.refuse([*readiness.problems(part), *await offload(partial(_unclean, plan, path))])
            plan = plan.with_problems(await preflight(part, planner.scratch, held=directory.manifest.tasks))
        if extension.added:
            notes += await precheck(limited(plan, extension.added), planner)
        # One atomic write, so that after a kill the run has all of the new trials or none.
        directory.write_manifest(plan.manifest)
        details = readiness.circumstances(plan) | {"changed": for_history(flags), "added": len(extension.added)}
        directory.add_history(HistoryEntry(action="extend", details=details | {"notes": [*notes]}))
        watcher.begin(plan.manifest, directory.path)
        scheduler = Scheduler(plan, directory, planner.scratch, stack)
        return await scheduler.run(plan, plan.manifest.trials(), watcher, asked)


def preview(
    path: Path, flags: Mapping[str, Any], suite: Suite | None = None, request: RunRequest | None = None
) -> ExtensionPreview:
    """Return what `extend` would do, going by the run's own costs. Nothing is stored."""
    directory = RunDirectory(path)
    run_id = f"{directory.manifest.id}-preview"
    with scratch_folder(run_id) as scratch:
        extension = plan_extension(directory.manifest, flags, Planner(run_id, scratch), suite, request)
    plan, open_trials = extension.plan, extension.open_trials(directory)
    return ExtensionPreview(
        held=sum(1 for _ in directory.manifest.trials()),
        added=len(extension.added),
        spent_usd=archived_cost(directory.history()) + sum(map(cost_of, directory.records())),
        notes=extension.notes,
        to_run=preview_of(limited(plan, open_trials), directory, _unclean(plan, path)) if open_trials else None,
    )


def _unclean(plan: Plan, path: Path) -> Sequence[str]:
    """Return why `require_clean` lets no more trials run, if it does not."""
    if not plan.settings.require_clean:
        return ()
    refusal = checkout.refusal(checkout.inspect(plan.manifest.order.directory, path))
    return [refusal] if refusal else ()
