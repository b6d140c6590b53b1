"""Finding what has changed since a run was planned, so that trials of two different set-ups never share a name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from proctor.core.errors import BadInput
from proctor.core.identity import Candidate
from proctor.core.manifest import Manifest, PlannedTask, RunRequest
from proctor.core.task import Environment, Task
from proctor.core.text import some
from proctor.core.variant import ModelSettings
from proctor.planning.plan import planned_task
from proctor.store import hashes

_NAMED_CHANGES = 20
_ADDED_SETTINGS = 3
_GRADING = "grading."
_ENVIRONMENT = re.compile(r"environment\..*|steps\.\d+\.(set_up|health)")


def changes_since(stored: Manifest, fresh: Manifest, twins: Mapping[str, Candidate]) -> Iterator[str]:
    """Yield how a run's tasks and variants have changed or gone. `twins` pairs the variants, by their stored names."""
    present = {task.id for task in fresh.tasks}
    yield from (f"task {task.id} is gone" for task in stored.tasks if task.id not in present)
    yield from task_changes(stored.tasks, fresh.tasks)
    for name in (planned.variant.name for planned in stored.variants):
        yield from variant_changes(twins[name]) if name in twins else [f"variant {name} is gone"]


def task_changes(stored: Iterable[PlannedTask], fresh: Iterable[PlannedTask]) -> Iterator[str]:
    """Yield a message for each task that is in both lists and has changed."""
    tasks = {task.id: task for task in fresh}
    for task in (task for task in stored if task.id in tasks and not task.problem):
        if problem := tasks[task.id].problem:
            yield f"task {task.id} can no longer be read: {problem}"
        elif tasks[task.id].rules != task.rules:
            yield _other_grading(task, tasks[task.id])
        elif tasks[task.id].hash != task.hash:
            yield f"task {task.id} {_why_not_resumed(task, tasks[task.id])}"
        elif changed := sorted({name for name, _ in task.checks.items() ^ tasks[task.id].checks.items()}):
            yield f"task {task.id} has changed in its checks ({some(changed)}); `proctor regrade` adopts that"


def variant_changes(pair: Candidate) -> Iterator[str]:
    return (f"variant {pair.old.name} has changed: {change}" for change in pair.changes)


def changed_defaults(requests: Iterable[RunRequest]) -> set[str]:
    """Return the settings whose defaults differ among these requests, which may come from different releases."""
    defaults = [
        {(agent, key, repr(value)) for agent, values in request.agent_defaults.items() for key, value in values.items()}
        for request in requests
    ]
    keys = {key for _, key, _ in set.union(*defaults) - set.intersection(*defaults)}
    return {f"model.{key}" if key in ModelSettings.model_fields else key for key in keys}


def refuse(what: str, changes: Iterable[str], fix: str = "Put that back as it was, or start a new run.") -> None:
    """Raise one `BadInput` that lists these changes, if there are any."""
    if found := list(dict.fromkeys(changes)):
        listed = some(found, _NAMED_CHANGES, between="\n  ")
        raise BadInput(f"{what}:\n  {listed}\n{fix}")


def refuse_to_regrade(stored: Manifest, tasks: Mapping[str, Task]) -> None:
    """Raise `BadInput` if a task's prompt or input has changed since the agents ran it.

    A changed environment is allowed, as it may have been fixed for the graders.
    """
    changes = []
    for old in (task for task in stored.tasks if not task.problem):
        if old.id not in tasks:
            changes.append(f"task {old.id} is gone")
        elif problem := tasks[old.id].problem:
            changes.append(f"task {old.id} can no longer be read: {problem}")
        elif (new := old.model_copy(update={"grading": tasks[old.id].grading})).rules != old.rules:
            changes.append(_other_grading(old, new))
        elif hashes.given_hash(task := tasks[old.id]) != old.given_hash and not _only_gained_environment(old, task):
            given = [part for part in _changed_parts(old, planned_task(task)) if not _may_be_regraded(part)]
            if given or not old.parts:
                changes.append(f"task {old.id} has changed since the agents ran it, in its {_named(given)}")
    refuse("the run cannot be graded again", changes)


def environment_notes(stored: Manifest, fresh: Manifest) -> list[str]:
    """Return notes for a regrade's report, on the tasks whose environment has changed since the agents ran."""
    by_change = defaultdict(list)
    for old, new in zip(stored.tasks, fresh.tasks, strict=True):
        if old.given_hash != new.given_hash:
            parts = [part for part in _changed_parts(old, new) if not part.startswith(_GRADING)]
            by_change[f" ({_named(parts)})" if parts else ""].append(old.id)
    return [
        f"Graded again in a changed environment{what}, which the agents did not have: {some(tasks)}."
        for what, tasks in by_change.items()
    ]


def _other_grading(old: PlannedTask, new: PlannedTask) -> str:
    return f"task {old.id} began with the grading {old.rules}, and would now have {new.rules}"


def _why_not_resumed(old: PlannedTask, new: PlannedTask) -> str:
    parts = _changed_parts(old, new)
    if old.given_hash == new.given_hash:
        which = f" ({_named(parts)})" if parts else ""
        return f"has changed in how it is graded{which}; `proctor regrade` adopts that"
    may_regrade = parts and all(map(_may_be_regraded, parts))
    return f"has changed: its {_named(parts)}" + ("; `proctor regrade` adopts that" if may_regrade else "")


def _changed_parts(old: PlannedTask, new: PlannedTask) -> list[str]:
    if not old.parts:
        return ["prompt"] if old.prompt != new.prompt else []
    return [part for part in new.parts | old.parts if old.parts.get(part) != new.parts.get(part)]


def _may_be_regraded(part: str) -> bool:
    return part.startswith(_GRADING) or bool(_ENVIRONMENT.fullmatch(part))


def _only_gained_environment(old: PlannedTask, task: Task) -> bool:
    """Say whether a task has only gained environment settings, for an old run that has no hashes of its parts."""
    if old.parts:
        return False
    unset = Environment()
    added = [(name, value) for name, value in unset if getattr(task.environment, name) != value]
    choices = (chosen for size in range(1, _ADDED_SETTINGS + 1) for chosen in combinations(added, size))
    earlier = (task.environment.model_copy(update=dict(chosen)) for chosen in choices)
    return any(hashes.given_hash(task.model_copy(update={"environment": place})) == old.given_hash for place in earlier)


def _named(parts: Sequence[str]) -> str:
    """List changed parts by the names that a task's author knows. The first step is not named, as most have one."""
    names = (re.sub(r"^(grading\.)?(environment\.|steps\.1\.)?", "", part) for part in parts)
    spelled = [re.sub(r"^steps\.(\d+)\.", r"step \1's ", name).replace("mounts./", "mount /") for name in names]
    return some(spelled, _NAMED_CHANGES) or "prompt, input, limits or environment (this run is too old to say which)"
