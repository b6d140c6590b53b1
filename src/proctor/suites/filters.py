"""Choosing some of a suite's tasks, for a run or for one variant."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.task import Task
from proctor.core.userfiles import plain_name, read_text, unknown
from proctor.core.values import Names, Settings, Texts, UserPaths


class TaskFilter(Settings):
    """A task must pass each kind of test that is given. A pattern that matches nothing is a mistake."""

    tasks: Texts = Field(default=(), min_length=1)
    """An empty list is refused, as running every task is not what it asks for."""
    task_set: UserPaths = ()
    tags: Names = ()
    exclude: Texts = ()

    def apply(self, tasks: Sequence[Task]) -> list[Task]:
        ids = [task.id for task in tasks]
        wanted = [(pattern, "") for pattern in self.tasks]
        wanted += [(pattern, f"{path}: ") for path in self.task_set for pattern in _patterns_in(path)]
        chosen = {i for pattern, where in wanted for i in _matching(pattern, ids, where)} if wanted else set(ids)
        chosen -= {i for pattern in self.exclude for i in _matching(pattern, ids, "exclude: ")}
        known_tags = {tag for task in tasks for tag in task.tags}
        for tag in set(self.tags) - known_tags:
            raise BadInput(unknown("tag", tag, known_tags))
        return [task for task in tasks if task.id in chosen and (not self.tags or set(self.tags) & set(task.tags))]


def _matching(pattern: str, ids: Sequence[str], where: str) -> list[str]:
    pattern = plain_name(pattern).removesuffix("/")
    matches = [pattern] if pattern in ids else [i for i in ids if fnmatchcase(i, pattern)]
    if not matches:
        raise BadInput(where + unknown("task", pattern, ids))
    return matches


def _patterns_in(path: Path) -> list[str]:
    """One id or pattern on each line. Blank lines and those after `#` are skipped."""
    lines = (line.partition(" #")[0].strip() for line in read_text(path).split("\n"))
    patterns = [line for line in lines if line and not line.startswith("#")]
    if not patterns:
        raise BadInput(f"{path}: names no task. Put one task id on each line.")
    return patterns
