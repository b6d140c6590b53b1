"""Choosing some of a suite's tasks, for a run or for one variant."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.task import Task
from proctor.core.text import some
from proctor.core.userfiles import plain_name, read_text, unknown
from proctor.core.values import Names, Settings, Texts, UserPaths


class TaskFilter(Settings):
    """The settings that choose tasks. A task must pass all of them, and a pattern that matches no task is refused."""

    tasks: Texts = Field(default=(), min_length=1)
    """Run only the tasks with these ids or globs. An empty list is refused."""
    task_set: UserPaths = ()
    """Run only the tasks that these files list, one id or glob on each line."""
    tags: Names = ()
    """Run only the tasks that have one of these tags."""
    exclude: Texts = ()
    """Leave out the tasks with these ids or globs."""
    since: date | None = None
    """Run only the tasks of this date or later, such as those after a model's training cut-off."""

    def matcher(self) -> Callable[[Task], bool]:
        """Return a quick test of whether a task may be chosen, from its id, tags and date.

        It may accept tasks that `apply` leaves out.
        """
        wanted = [_plain(pattern) for pattern, _ in self._wanted()]
        exact, excluded = set(wanted), set(map(_plain, self.exclude))
        globs = [pattern for pattern in wanted if re.search(r"[*?[]", pattern)]

        def matches(task: Task) -> bool:
            is_listed = not wanted or task.id in exact or any(fnmatchcase(task.id, glob) for glob in globs)
            return is_listed and task.id not in excluded and self._has_labels(task)

        return matches

    def apply(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the tasks that pass, in their order."""
        ids, wanted = dict.fromkeys(task.id for task in tasks), self._wanted()
        chosen = {i for pattern, where in wanted for i in _matching(pattern, ids, where)} if wanted else set(ids)
        chosen -= {i for pattern in self.exclude for i in _matching(pattern, ids, "exclude: ")}
        known_tags = {tag for task in tasks for tag in task.tags}
        for tag in set(self.tags) - known_tags:
            raise BadInput(unknown("tag", tag, known_tags))
        if self.since and (undated := [t.id for t in tasks if t.id in chosen and "date" not in t.metadata]):
            raise BadInput(f"`since` needs each task's date, and {some(undated)} have none. Add `date` to task.toml.")
        return [task for task in tasks if task.id in chosen and self._has_labels(task)]

    def _wanted(self) -> list[tuple[str, str]]:
        """Return each pattern that selects tasks, with a prefix for errors that names its file."""
        listed = [(pattern, f"{path}: ") for path in self.task_set for pattern in _patterns_in(path)]
        return [(pattern, "") for pattern in self.tasks] + listed

    def _has_labels(self, task: Task) -> bool:
        is_recent = not self.since or str(task.metadata.get("date", "")) >= self.since.isoformat()
        return is_recent and (not self.tags or not set(self.tags).isdisjoint(task.tags))


def _plain(pattern: str) -> str:
    return plain_name(pattern).removesuffix("/")


def _matching(pattern: str, ids: Collection[str], where: str) -> list[str]:
    pattern = _plain(pattern)
    matches = [pattern] if pattern in ids else [i for i in ids if fnmatchcase(i, pattern)]
    if not matches:
        raise BadInput(where + unknown("task", pattern, ids))
    return matches


def _patterns_in(path: Path) -> list[str]:
    """Read a task set, which has one id or pattern on each line. Blank lines and `#` comments are skipped."""
    lines = (line.partition(" #")[0].strip() for line in read_text(path).split("\n"))
    patterns = [line for line in lines if line and not line.startswith("#")]
    if not patterns:
        raise BadInput(f"{path}: names no task. Put one task id on each line.")
    return patterns
