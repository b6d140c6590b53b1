"""What `proctor check` finds out about a suite."""

from typing import Literal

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


class TaskAudit(Value):
    task: str
    checkable: bool = True
    """False when it has no reference, so that nothing shows that it can be solved."""
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be checked, and weaknesses that are too common to count as problems."""


class Audit(Value):
    suite: str
    tasks: tuple[TaskAudit, ...]

    @property
    def passed(self) -> bool:
        return not any(task.problems for task in self.tasks)
