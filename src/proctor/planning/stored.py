"""Planning a stored run again, for `resume` and `regrade`. Each of its segments is read from its own request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from proctor.analysis.scored import is_scored
from proctor.core.errors import BadInput
from proctor.core.machine import MachineSettings
from proctor.core.manifest import Manifest, RunRequest, Segment
from proctor.core.task import Suite, Task
from proctor.planning import drift
from proctor.planning.loading import LoadedSuite, load
from proctor.planning.plan import Plan, Planner, planned_task, with_graders
from proctor.planning.segments import with_names
from proctor.planning.settings import renewed, storable_flags
from proctor.suites import batches

_MAY_CHANGE = ("jobs", "max_cost", "suite", "executor", "ray_address")
RESUME_MAY_CHANGE = (*_MAY_CHANGE, "retries", *MachineSettings.model_fields)
REGRADE_MAY_CHANGE = (*_MAY_CHANGE, "compare", "grade", "sandbox", "judge_model", "judge", "skip_judge")


def plan_resume(stored: Manifest, flags: Mapping[str, Any], planner: Planner, suite: Suite | None) -> Plan:
    """Return the stored plan with its tasks, or refuse if a task or a variant has changed."""
    plans, requests = [], []
    for segment, part in _parts(stored):
        requests.append(request := _changed_request(segment.order, flags, RESUME_MAY_CHANGE))
        # The same sandbox, whatever `auto` would choose today.
        loaded = _load(renewed(request, {"sandbox": segment.sandbox}), part, planner, suite)
        if not loaded.chosen():
            drift.refuse_to_resume(part, part.model_copy(update={"tasks": ()}))
        plans.append(with_names(planner.plan(loaded, drawn=part.batches), segment.renamed))
        drift.refuse_to_resume(part, plans[-1].manifest)
    tasks = {name: task for plan in plans for name, task in plan.tasks.items()}
    lacks = tuple(dict.fromkeys(lack for plan in plans for lack in plan.lacks))
    return replace(plans[0], manifest=_with_requests(stored, requests), tasks=tasks, lacks=lacks)


def plan_regrade(stored: Manifest, flags: Mapping[str, Any], planner: Planner, suite: Suite | None) -> Plan:
    """Return the stored plan with the tasks' present graders, or refuse if the agents were given something else."""
    loads: list[LoadedSuite] = []
    found: dict[str, Task] = {}
    for segment, part in _parts(stored):
        # The scores of scored tasks stand, so judging is all that there is to do.
        judged = {"skip_judge": False} if any(map(is_scored, part.tasks)) else {}
        request = _changed_request(segment.order, judged | storable_flags(flags), REGRADE_MAY_CHANGE)
        loads.append(loaded := _load(request, part, planner, suite))
        joined = batches.join(loaded.suite.tasks, part.batches, planner.scratch)
        own = {task.id: task for task in with_graders(joined, loaded.settings)}
        drift.refuse_to_regrade(part, own)
        found |= {task.id: own[task.id] for task in part.tasks}
    tasks, settings = {task.id: found[task.id] for task in stored.tasks}, loads[0].settings
    wanted = flags.get("sandbox") or stored.sandbox or settings.sandbox
    changed = {
        "sandbox": planner.sandbox_for(wanted, list(tasks.values()), []),
        "tasks": tuple(map(planned_task, tasks.values())),
    }
    manifest = _with_requests(stored, [loaded.request for loaded in loads])
    return Plan(manifest.model_copy(update=changed), settings, tasks)


def _parts(stored: Manifest) -> list[tuple[Segment, Manifest]]:
    """Return each segment with a manifest of its own tasks and variants."""
    if not stored.segments:
        return [(Segment(order=stored.order, sandbox=stored.sandbox, repeats=stored.repeats), stored)]
    parts = []
    for segment in stored.segments:
        ids, names = {key.task for key in segment.trials}, {key.variant for key in segment.trials}
        own = {
            "repeats": segment.repeats,
            "tasks": tuple(task for task in stored.tasks if task.id in ids),
            "variants": tuple(planned for planned in stored.variants if planned.variant.name in names),
            "batches": {name: members for name, members in stored.batches.items() if name in ids},
        }
        parts.append((segment, stored.model_copy(update=own)))
    return parts


def _load(request: RunRequest, part: Manifest, planner: Planner, suite: Suite | None) -> LoadedSuite:
    ids = {member for task in part.tasks for member in part.batches.get(task.id, (task.id,))}
    return load(request, planner.scratch, suite, only=ids)


def _changed_request(stored: RunRequest, flags: Mapping[str, Any], allowed: tuple[str, ...]) -> RunRequest:
    given = storable_flags(flags)
    for key in sorted({key.partition(".")[0] for key in given}.difference(allowed)):
        raise BadInput(f"{key!r} cannot be changed here; only {', '.join(allowed)} can. Start a new run for it.")
    if "suite" in given:
        given["suite"] = str(Path(str(given["suite"])).expanduser().absolute())
    return renewed(stored, given)


def _with_requests(stored: Manifest, requests: Sequence[RunRequest]) -> Manifest:
    pairs = zip(stored.segments, requests, strict=False)
    segments = tuple(segment.model_copy(update={"order": request}) for segment, request in pairs)
    return stored.model_copy(update={"order": requests[0], "segments": segments})
