"""What `proctor check` finds out about a suite."""

from typing import Literal

from pydantic import computed_field

from proctor.core.values import Value

ProblemKind = Literal[
    "reference_fails",
    "flaky",
    "error",
    "noop_passes",
    "cheat_passes",
    "answer_in_input",
    "input_does_not_parse",
    "comments_only",
]


class Problem(Value):
    kind: ProblemKind
    detail: str


class Unchecked(Value):
    """A check that could not run, and why."""

    detail: str


Finding = Problem | Unchecked | str
"""One result of checking a task. A plain string is a note."""


class TaskAudit(Value):
    task: str
    checkable: bool = True
    """False if the task has no reference answer, so that nothing shows that it can be solved."""
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be checked, and weaknesses that are too common to count as problems."""
    unchecked: tuple[str, ...] = ()
    """The notes that name a check which could not run."""


class Audit(Value):
    suite: str
    tasks: tuple[TaskAudit, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        """Whether every check ran on every task."""
        return all(task.checkable and not task.unchecked for task in self.tasks)

    @property
    def passed(self) -> bool:
        return not any(task.problems for task in self.tasks)
