"""Finding the tasks of a run that an evaluation suite also has, under any name."""

import secrets
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from proctor.analysis.batches import suite_tasks
from proctor.core.manifest import Manifest, PlannedTask
from proctor.core.text import count
from proctor.core.values import Value
from proctor.planning.loading import load
from proctor.planning.plan import planned_task
from proctor.planning.settings import make_request
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory, is_run


class Overlap(Value):
    task: str
    suite: Path
    evaluation_task: str
    same: str


class EvaluationTasks:
    """The tasks of some suites, experiments or runs, set against the run that is exported."""

    def __init__(self, sources: Sequence[Path], run: Manifest) -> None:
        self.overlaps: list[Overlap] = []
        self.notes: list[str] = []
        own = list(suite_tasks(run))
        for source in sources:
            self._compare(own, _tasks_of(source), source)
        found = {overlap.task for overlap in self.overlaps}
        self.left_out = found | {batch for batch, members in run.batches.items() if found.intersection(members)}

    def _compare(self, own: list[PlannedTask], others: list[PlannedTask], source: Path) -> None:
        marks = {mark: task.id for task in others for mark in _marks(task)}
        found = [
            Overlap(task=task.id, suite=source, evaluation_task=marks[mark], same=mark[0])
            for task in own
            if (mark := next((mark for mark in _marks(task) if mark in marks), None))
        ]
        self.overlaps += found
        self.notes.append(f"{source} has {len(found):,} of the run's {count(len(own), 'task')}.")
        if vague := sum(not (_has_content(task) and task.parts) for task in own + others):
            self.notes.append(
                f"The content of {count(vague, 'task')} is not fully known, so a renamed copy could be missed."
            )


def _tasks_of(source: Path) -> list[PlannedTask]:
    if is_run(source):
        return list(suite_tasks(RunDirectory(source).manifest))
    with scratch_folder(secrets.token_hex(6)) as scratch:
        return list(map(planned_task, load(make_request(source, {}), scratch).chosen()))


def _has_content(task: PlannedTask) -> bool:
    """A proxy's task is only a name, and a broken one may lack any part."""
    return bool(task.prompt) and not task.problem


def _marks(task: PlannedTask) -> Iterator[tuple[str, Hashable]]:
    """Yield what makes two tasks the same. Limits, graders and set-up are left out, as a copy often has its own."""

    def parts(*names: str) -> frozenset[tuple[str, str]]:
        return frozenset(part for part in task.parts.items() if set(part[0].split(".")).intersection(names))

    yield "id", task.id
    if not _has_content(task):
        return
    start = parts("input", "given", "mounts") or parts("image", "build", "compose")
    if prompts := parts("prompt"):
        yield "prompt and starting files", (prompts, start)
    if start and (reference := parts("expected", "patch", "solution")):
        yield "starting files and reference", (start, reference)
    # It is all that a run of version 0.1 has.
    yield "prompt and starting files", task.given_hash
