"""What a grader is to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from proctor.core.journal import Journal
from proctor.core.records import Grade, StepWork
from proctor.core.resources import Resources
from proctor.core.task import Step, Task
from proctor.core.trees import Blob, Change
from proctor.core.values import Settings
from proctor.sandboxes.base import Sandbox


@dataclass(frozen=True)
class Evidence:
    """What is stored of one step. A grader needs nothing else, so any trial can be graded again."""

    task: Task
    step: Step
    changes: tuple[Change, ...]
    """From the task's input to the end of this step."""
    work: StepWork
    journal: Journal
    resources: Resources
    fresh_sandbox: Callable[[], AbstractAsyncContextManager[Sandbox]]
    """One that the agent never had, holding the task's input."""
    number: int = 0
    """Of the step."""
    artifacts: Mapping[str, Blob] = field(default_factory=dict)
    """By their absolute paths in the container."""


class Grader(ABC):
    Options: ClassVar[type[Settings]] = Settings
    starts_processes: ClassVar[bool] = False

    def __init__(self, options: Any) -> None:
        self.options = options

    def check(self, step: Step) -> None:
        """Raise `BadInput` for a step that it cannot grade."""
        return

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    async def grade(self, evidence: Evidence) -> Grade:
        """Any exception makes the trial an error, never a failure."""
