"""The whole check of a suite, for `proctor check`."""

import secrets
from contextlib import AsyncExitStack

from proctor.checks import evaluators, sources
from proctor.checks.probes import Prober
from proctor.core.audit import Audit, Finding, Problem, TaskAudit, Unchecked
from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.resources import Resources
from proctor.core.task import Suite, Task
from proctor.core.text import storable
from proctor.core.watcher import Watcher
from proctor.planning.loading import load
from proctor.planning.plan import Planner
from proctor.sandboxes.scratch import scratch_folder
from proctor.scored.task import Scoring
from proctor.suites.filters import TaskFilter

DEFAULT_REPEATS = 5
_SETTINGS = ("suite", "format", "repeats", "jobs", "sandbox", "compare", *TaskFilter.model_fields)


async def check(request: RunRequest, watcher: Watcher, suite: Suite | None = None) -> Audit:
    """Find the broken and cheatable tasks among those that a request chooses."""
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        loaded = load(request, scratch, suite)
        flags = loaded.layers[1]
        flags.refuse_unknown({*_SETTINGS, *loaded.format_keys})
        if not (tasks := loaded.chosen()):
            raise BadInput("these filters leave no task to check. Remove or widen one.")
        repeats = loaded.settings.repeats if "repeats" in flags.values else DEFAULT_REPEATS
        prober = Prober(request, loaded.settings, Planner(run_id, scratch), repeats, cheats=True)
        unscored = tuple(task for task in tasks if not (task.problem or isinstance(task.extension, Scoring)))
        probed = await prober.probe(loaded.suite.model_copy(update={"tasks": unscored}), watcher)
        probed |= await evaluators.inspect(tasks, loaded.settings.sandbox, run_id, scratch)
        probed |= {task.id: [Problem(kind="error", detail=task.problem)] for task in tasks if task.problem}
        audits = []
        async with AsyncExitStack() as stack:
            resources = Resources(stack)
            for task in tasks:
                read = await sources.inspect(task, resources) if task.has_reference else []
                audits.append(_audit_of(task, [*probed[task.id], *read]))
    return Audit(suite=loaded.suite.name, tasks=tuple(audits))


def _audit_of(task: Task, found: list[Finding]) -> TaskAudit:
    problems = (Problem(kind=f.kind, detail=storable(f.detail)) for f in found if isinstance(f, Problem))
    unchecked = tuple(dict.fromkeys(storable(f.detail) for f in found if isinstance(f, Unchecked)))
    notes = (*dict.fromkeys([*task.notes, *(storable(f) for f in found if isinstance(f, str))]), *unchecked)
    return TaskAudit(
        task=task.id, checkable=task.has_reference, problems=tuple(problems), notes=notes, unchecked=unchecked
    )
