"""What has changed since a run was planned. Trials of two different set-ups must never share a name."""

from collections.abc import Iterator, Mapping
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest
from proctor.core.task import Task
from proctor.core.variant import Variant
from proctor.store import hashes

_NAMED_CHANGES = 20


def refuse_to_resume(stored: Manifest, fresh: Manifest) -> None:
    tasks, variants = ({task.id: task for task in fresh.tasks}, {p.variant.name: p.variant for p in fresh.variants})
    changes = []
    for task in stored.tasks:
        if task.id not in tasks:
            changes.append(f"task {task.id} is gone")
        elif tasks[task.id].given_hash != task.given_hash:
            changes.append(f"task {task.id} has changed: its prompt, input or limits")
        elif tasks[task.id].hash != task.hash:
            changes.append(f"task {task.id} has changed in how it is graded; `proctor regrade` adopts that")
    for variant in (planned.variant for planned in stored.variants):
        if variant.name not in variants:
            changes.append(f"variant {variant.name} is gone")
        else:
            found = _differences(_content(variant), _content(variants[variant.name]))
            changes += (f"variant {variant.name} has changed: {difference}" for difference in found)
    with_trials = {planned.variant.name for planned in fresh.variants if planned.tasks != ()}
    changes += (f"variant {name} is new" for name in with_trials - {p.variant.name for p in stored.variants})
    if fresh.repeats != stored.repeats:
        changes.append(f"repeats was {stored.repeats}, and is now {fresh.repeats}")
    _refuse("resumed", changes)


def refuse_to_regrade(stored: Manifest, tasks: Mapping[str, Task]) -> None:
    changes = [
        f"task {task.id} "
        + ("has another prompt, input or limits than the agents had" if task.id in tasks else "is gone")
        for task in stored.tasks
        if task.id not in tasks or hashes.given_hash(tasks[task.id]) != task.given_hash
    ]
    _refuse("graded again", changes)


def _refuse(what: str, changes: list[str]) -> None:
    if changes:
        more = [f"and {len(changes) - _NAMED_CHANGES} more"] if len(changes) > _NAMED_CHANGES else []
        listed = "".join(f"\n  {change}" for change in changes[:_NAMED_CHANGES] + more)
        raise BadInput(f"the run cannot be {what}:{listed}\nPut that back as it was, or start a new run.")


def _content(variant: Variant) -> dict[str, Any]:
    return variant.model_dump(mode="json", context={"by_content": True})


def _differences(old: Any, new: Any, at: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        # A later release may give an agent more options or facts. They change nothing that was measured.
        for key in old if at in ("options", "facts") else {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{at}.{key}".lstrip("."))
    elif old != new:
        yield f"{at.removeprefix('options.')} was {old!r:.80}, and is now {new!r:.80}"
