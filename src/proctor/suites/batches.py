"""Joining tasks into batches: one workspace and one conversation, with a step for each task."""

import posixpath
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.task import GraderSpec, Task
from proctor.core.trees import Tree
from proctor.graders import compares_files

SMALLEST, LARGEST = 3, 5

Batches = Mapping[str, tuple[str, ...]]
"""The ids of each batch's tasks, in order, by the batch's own id."""


def draw(tasks: Sequence[Task], seed: int, takers: Mapping[str, Hashable]) -> Batches:
    """Group tasks into batches at random.

    `takers` says which variants run each task, and only tasks with the same ones share a batch. A task that fits no
    batch runs alone.
    """
    pools: dict[Hashable, list[Task]] = {}
    for task in sorted(filter(_can_join, tasks), key=lambda task: task.id):
        setting = task.model_dump_json(include={"environment", "install", "git", "tier"}, context={"by_content": True})
        pools.setdefault((takers[task.id], setting), []).append(task)
    shuffler = random.Random(f"batches/{seed}")
    groups = [group for pool in pools.values() for group in _groups(pool, shuffler)]
    if not groups:
        raise BadInput(
            f"no batch can be made: a batch needs at least {SMALLEST} tasks with distinct file names and the "
            "same settings, "
            "graded by their expected files alone. Choose more tasks, or leave out --batch."
        )
    prefix = "batch-"
    while any(task.id.startswith(prefix) for task in tasks):
        prefix += "-"
    return {f"{prefix}{number:0{len(str(len(groups)))}}": tuple(group) for number, group in enumerate(groups, 1)}


def join(tasks: Sequence[Task], batches: Batches, scratch: Path) -> list[Task]:
    """Return one task for each batch that can still be made, and then the remaining tasks.

    The batches' files are written under `scratch`.
    """
    free = {task.id: task for task in tasks if task.id not in batches}
    joined = []
    for name, members in batches.items():
        claims = [_Claim(_paths(free[member])) for member in members if member in free and _can_join(free[member])]
        if len(claims) == len(members) and not any(a.clashes(b) for a, b in combinations(claims, 2)):
            joined.append(_joined(name, [free.pop(member) for member in members], scratch / "batches" / name))
    return [*joined, *free.values()]


def _can_join(task: Task) -> bool:
    # A command may read any file, so one task's failure would spread to the others.
    step = task.steps[0]
    by_files = bool(step.expected) and bool(step.graders) and all(map(compares_files, step.required_graders))
    return by_files and len(task.steps) == task.tries == 1 and not task.environment.image


def _groups(pool: Sequence[Task], shuffler: random.Random) -> Iterator[list[str]]:
    claims = {task.id: _Claim(_paths(task)) for task in pool}
    waiting = shuffler.sample(list(claims), len(claims))
    while len(waiting) >= SMALLEST:
        sizes = [n for n in range(SMALLEST, LARGEST + 1) if len(waiting) == n or len(waiting) - n >= SMALLEST]
        size, group = shuffler.choice(sizes), [waiting.pop(0)]
        for candidate in waiting:
            if not any(claims[candidate].clashes(claims[member]) for member in group):
                group.append(candidate)
                if len(group) == size:
                    break
        if len(group) >= SMALLEST:
            waiting = [task for task in waiting if task not in group]
            yield group


class _Claim:
    """The files and folders that a task uses, case-folded because some file systems ignore case."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.files = {path.casefold() for path in paths}
        self.taken = set(self.files)
        for path in self.files:
            while path := posixpath.dirname(path):
                self.taken.add(path)

    def clashes(self, other: "_Claim") -> bool:
        return not (self.files.isdisjoint(other.taken) and other.files.isdisjoint(self.taken))


def _paths(task: Task) -> list[str]:
    return sorted({path for tree in (task.input, task.steps[0].expected) if tree for path in tree.paths()})


def _joined(name: str, members: Sequence[Task], folder: Path) -> Task:
    trees = [member.input for member in members]
    start = _merged(trees, folder / "input")
    steps = []
    for number, member in enumerate(members):
        step, own = member.steps[0], {"own": _paths(member)}
        trees[number] = step.expected
        graders = tuple(
            GraderSpec.model_validate(spec.model_dump() | own) if compares_files(spec) else spec
            for spec in step.graders
        )
        expected = _merged(trees, folder / f"expected-{number}")
        steps.append(step.model_copy(update={"name": member.id, "graders": graders, "expected": expected}))
    tags = tuple(dict.fromkeys(tag for member in members for tag in member.tags))
    changed = {"id": name, "steps": tuple(steps), "input": start, "tags": tags, "metadata": {}, "repository": None}
    return members[0].model_copy(update=changed | {"shared_conversation": True, "members": tuple(members)})


def _merged(trees: Sequence[Tree | None], folder: Path) -> Tree:
    return Tree.from_files({name: blob for tree in trees if tree for name, blob in tree.files()}, folder)
