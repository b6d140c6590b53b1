"""Planning a stored run again, to go on with it or to regrade it. Each segment is read from its own request."""

import os
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from proctor.analysis.scored import is_scored
from proctor.core.errors import BadInput
from proctor.core.git import is_url
from proctor.core.machine import MachineSettings
from proctor.core.manifest import PROXY_FORMAT, Manifest, RunRequest, Segment
from proctor.core.task import Suite, Task
from proctor.core.values import Settings, UserPath
from proctor.planning import drift, fetching
from proctor.planning.loading import LoadedSuite, load
from proctor.planning.plan import Plan, Planner, planned_task, with_graders
from proctor.planning.settings import layers_of, merge, renewed, storable_flags
from proctor.suites import batches

_MAY_CHANGE = ("jobs", "workers", "max_cost", "suite", "executor", "ray_address")
RESUME_MAY_CHANGE = (*_MAY_CHANGE, "retries", *MachineSettings.model_fields)
REGRADE_MAY_CHANGE = (*_MAY_CHANGE, "compare", "grade", "sandbox", "judge_model", "judge", "skip_judge")


class _Located(Settings):
    suite: UserPath | None = None


def plan_regrade(
    stored: Manifest, flags: Mapping[str, Any], planner: Planner, suite: Suite | None, only: Set[str] | None = None
) -> Plan:
    """Return the stored plan with the tasks' present graders.

    Raises `BadInput` if a task's prompt or input has changed. With `only`, the other tasks are not read, and stay in
    the manifest as they are.
    """
    refuse_other_flags(flags, REGRADE_MAY_CHANGE)
    requests: list[RunRequest] = []
    loads: list[LoadedSuite] = []
    found: dict[str, Task] = {}
    for segment, whole in parts(stored):
        # The scores of scored tasks stand, so judging is all that there is to do.
        judged = {"skip_judge": False} if any(map(is_scored, whole.tasks)) else {}
        requests.append(_changed_request(segment.order, judged | storable_flags(flags)))
        keys = segment.trials or stored.trials()
        part = whole if only is None else stored.limited_to([key for key in keys if key.task in only])
        if not part.tasks:
            continue
        loads.append(loaded := load_part(requests[-1], part, planner, suite))
        joined = batches.join(loaded.suite.tasks, part.batches, planner.scratch)
        own = {task.id: task for task in with_graders(joined, loaded.settings)}
        drift.refuse_to_regrade(part, own)
        found |= {task.id: own[task.id] for task in part.tasks if task.id in own}
    tasks, settings = {task.id: found[task.id] for task in stored.tasks if task.id in found}, loads[0].settings
    wanted = flags.get("sandbox") or stored.sandbox or settings.sandbox
    changed = {
        "sandbox": planner.sandbox_for(wanted, list(tasks.values()), []),
        "tasks": tuple(planned_task(tasks[t.id]) if t.id in tasks and not t.problem else t for t in stored.tasks),
    }
    return Plan(_with_requests(stored, requests).model_copy(update=changed), settings, tasks)


def parts(stored: Manifest) -> list[tuple[Segment, Manifest]]:
    """Return each segment with a manifest of its own tasks and variants."""
    if not stored.segments:
        return [(Segment(order=stored.order, sandbox=stored.sandbox, repeats=stored.repeats), stored)]
    found = []
    for segment in located_segments(stored):
        ids, names = {key.task for key in segment.trials}, {key.variant for key in segment.trials}
        own = {
            "repeats": segment.repeats,
            "tasks": tuple(task for task in stored.tasks if task.id in ids),
            "variants": tuple(planned for planned in stored.variants if planned.variant.name in names),
            "batches": {name: members for name, members in stored.batches.items() if name in ids},
        }
        found.append((segment, stored.model_copy(update=own)))
    return found


def load_part(request: RunRequest, part: Manifest, planner: Planner, suite: Suite | None) -> LoadedSuite:
    refuse_proxy(part)
    return load(request, planner.scratch, suite, only=set(suite_task_ids(part)))


def suite_task_ids(run: Manifest) -> list[str]:
    """Return the ids that a run's tasks have in its suite, with each batch replaced by its members."""
    return [member for task in run.tasks for member in run.batches.get(task.id, (task.id,))]


def refuse_proxy(run: Manifest) -> None:
    if run.suite_format == PROXY_FORMAT:
        raise BadInput("this run is from `proctor serve-takeover`, so only the other runner can run or grade its task.")


def refuse_other_flags(flags: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    for key in sorted({key.partition(".")[0] for key in storable_flags(flags)}.difference(allowed)):
        raise BadInput(f"{key!r} cannot be changed here; only {', '.join(allowed)} can. Start a new run for it.")


def with_present_requests(stored: Manifest, flags: Mapping[str, Any]) -> Manifest:
    """Return a run whose requests have these flags, and their experiment files as those are now."""
    requests = [segment.order for segment in stored.segments] or [stored.order]
    return _with_requests(stored, [_changed_request(request, flags) for request in requests])


def located_segments(stored: Manifest) -> list[Segment]:
    """Return a run's segments. A merged one whose files are on another machine gets the paths of a local one."""
    segments = list(stored.as_segments())
    suites = [_suite_if_here(segment.order) for segment in segments] if stored.has_grown else []
    here = next(((segment.order, suite) for segment, suite in zip(segments, suites, strict=False) if suite), None)
    if not here:
        return segments
    return [
        segment.model_copy(update={"order": _moved(segment.order, *here)}) if segment.origin and not suite else segment
        for segment, suite in zip(segments, suites, strict=True)
    ]


def _suite_if_here(request: RunRequest) -> str | None:
    """Return a request's suite, if the files that the request names seem to be on this machine."""
    if address := fetching.address_of(request):
        return str(address) if os.path.exists(request.experiment_file or request.directory) else None
    suite = merge(_Located, layers_of(request)).suite
    return str(suite) if suite and os.path.exists(suite) else None


def _moved(request: RunRequest, beside: RunRequest, suite: str) -> RunRequest:
    """Return a request whose relative paths start where another's do. Hashes show whether the files are the same."""
    file = request.experiment_file
    folder = beside.experiment_file.parent if beside.experiment_file else beside.directory
    places = {"directory": beside.directory, "experiment_file": file and folder / file.name}
    if own := fetching.address_of(request):
        return renewed(request.model_copy(update=places), {"suite": str(own)})
    return renewed(request.model_copy(update=places | {"revisions": beside.revisions}), {"suite": suite})


def _changed_request(stored: RunRequest, flags: Mapping[str, Any]) -> RunRequest:
    given = storable_flags(flags)
    if "suite" in given and not is_url(str(given["suite"])):
        given["suite"] = str(Path(str(given["suite"])).expanduser().absolute())
    return fetching.pinned(renewed(stored, given))


def _with_requests(stored: Manifest, requests: Sequence[RunRequest]) -> Manifest:
    pairs = zip(stored.segments, requests, strict=False)
    segments = tuple(segment.model_copy(update={"order": request}) for segment, request in pairs)
    return stored.model_copy(update={"order": requests[0], "segments": segments})
