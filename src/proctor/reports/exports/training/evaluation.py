"""Finding the tasks of a run that an evaluation suite also has, under any name."""

import os
import secrets
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from proctor.analysis.batches import suite_tasks
from proctor.core.git import is_url, shown
from proctor.core.manifest import Manifest, PlannedTask
from proctor.core.text import count
from proctor.core.values import Value
from proctor.planning.loading import load
from proctor.planning.plan import planned_task
from proctor.planning.settings import make_request
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory, is_run


def _located(given: object) -> object:
    """Return a list of URLs and absolute paths, given one of them or several."""
    sources = given if isinstance(given, list | tuple) else [given]
    texts = (os.fspath(source) if isinstance(source, os.PathLike) else source for source in sources)
    return [str(Path(t).expanduser().resolve()) if isinstance(t, str) and not is_url(t) else t for t in texts]


Sources = Annotated[tuple[Annotated[str, PlainSerializer(shown)], ...], BeforeValidator(_located)]
"""Paths or URLs. A URL's login is not written to the card."""


class Overlap(Value):
    task: str
    suite: str
    evaluation_task: str
    same: str


class EvaluationTasks:
    """The tasks of some suites, experiments or runs, set against the run that is exported."""

    def __init__(self, sources: Sequence[str], run: Manifest) -> None:
        self.overlaps: list[Overlap] = []
        self.notes: list[str] = []
        own = list(suite_tasks(run))
        for source in sources:
            self._compare(own, _tasks_of(source), shown(source))
        found = {overlap.task for overlap in self.overlaps}
        self.left_out = found | {batch for batch, members in run.batches.items() if found.intersection(members)}

    def _compare(self, own: list[PlannedTask], others: list[PlannedTask], source: str) -> None:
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


def _tasks_of(source: str) -> list[PlannedTask]:
    if is_run(Path(source)):
        return list(suite_tasks(RunDirectory(Path(source)).manifest))
    with scratch_folder(secrets.token_hex(6)) as scratch:
        return list(map(planned_task, load(make_request(source, {}), scratch).chosen()))


def _has_content(task: PlannedTask) -> bool:
    """Say whether a task's content is known. A proxy's task is only a name, and a broken one may lack any part."""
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
