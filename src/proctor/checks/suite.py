"""The whole check of a suite, and the quick part of it that comes before a run."""

import secrets
from contextlib import AsyncExitStack
from pathlib import Path

from proctor.checks import evaluators, sources
from proctor.checks.probes import Prober
from proctor.core.audit import Audit, Problem, TaskAudit
from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.resources import Resources
from proctor.core.task import Suite, Task
from proctor.core.text import storable
from proctor.core.watcher import Watcher
from proctor.planning import plan as planning
from proctor.planning.plan import Plan
from proctor.sandboxes.scratch import scratch_folder
from proctor.suites.filters import TaskFilter

DEFAULT_REPEATS = 5
_SETTINGS = ("suite", "format", "repeats", "jobs", "sandbox", "compare", *TaskFilter.model_fields)
_PRECHECK_SECONDS = 10
_NAMED_PROBLEMS = 20


async def check(request: RunRequest, watcher: Watcher) -> Audit:
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        loaded = planning.read(request, scratch)
        flags = loaded.layers[1]
        flags.refuse_unknown({*_SETTINGS, *loaded.format_keys})
        if not (tasks := loaded.chosen()):
            raise BadInput("these filters leave no task to check.")
        repeats = loaded.settings.repeats if "repeats" in flags.values else DEFAULT_REPEATS
        prober = Prober(request, run_id, loaded.settings, scratch, repeats, cheats=True)
        unscored = tuple(task for task in tasks if not task.scoring)
        probed = await prober.probe(loaded.suite.model_copy(update={"tasks": unscored}), watcher)
        probed |= await evaluators.inspect(tasks, loaded.settings.sandbox, run_id, scratch)
        audits = []
        async with AsyncExitStack() as stack:
            resources = Resources(stack)
            for task in tasks:
                read = await sources.inspect(task, resources) if task.has_reference else []
                audits.append(_audit_of(task, [*probed[task.id], *read]))
    return Audit(suite=loaded.suite.name, tasks=tuple(audits))


async def precheck(plan: Plan, scratch: Path) -> None:
    """Raise `BadInput` for a task whose reference fails, or that doing nothing passes."""
    manifest, asked = plan.manifest, plan.settings.precheck
    paid = any(planned.variant.live_models for planned in manifest.variants)
    if not (paid if asked is None else asked):
        return
    spared = () if asked else plan.sound | {task.id for task in plan.tasks.values() if task.environment.image}
    tasks = tuple(task for task in plan.tasks.values() if task.has_reference and task.id not in spared)
    suite = Suite(name=manifest.suite, format=manifest.suite_format, tasks=tasks)
    prober = Prober(manifest.order, manifest.id, plan.settings, scratch)
    probed = await prober.probe(suite, Watcher(), None if asked else _PRECHECK_SECONDS)
    # An error may pass, and can never count as a failure, so by itself it stops no run.
    lines = [
        f"\n  {task}: {found.detail}"
        for task, findings in probed.items()
        for found in findings
        if isinstance(found, Problem) and (asked or found.kind != "error")
    ]
    if lines:
        more = f"\n  and {len(lines) - _NAMED_PROBLEMS} more" * (len(lines) > _NAMED_PROBLEMS)
        raise BadInput(
            f"nothing was spent, as some tasks would measure nothing:{''.join(lines[:_NAMED_PROBLEMS])}{more}\n"
            "Mend them (`proctor check` says more), --exclude them, or run anyway with --no-precheck."
        )


def _audit_of(task: Task, found: list[Problem | str]) -> TaskAudit:
    problems = (Problem(kind=f.kind, detail=storable(f.detail)) for f in found if isinstance(f, Problem))
    notes = dict.fromkeys(storable(f) for f in found if isinstance(f, str))
    return TaskAudit(task=task.id, checkable=task.has_reference, problems=tuple(problems), notes=tuple(notes))
