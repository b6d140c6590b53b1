"""What a grader is to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from proctor.core.errors import Fault
from proctor.core.journal import Journal
from proctor.core.records import Grade, StepWork
from proctor.core.resources import Resources
from proctor.core.task import Step, Task
from proctor.core.trees import Blob, Change
from proctor.core.values import Settings
from proctor.core.variant import Model
from proctor.gateway.gateway import Gateway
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
    gateway_to: Callable[[Model, Journal], Awaitable[Gateway]] = field(kw_only=True)
    """A new gateway to a model, which records in that journal and is guarded by the run's budget alone."""


class NoVerdict(Fault):
    """It makes the trial an error. `grade` keeps what was spent, and belongs among the step's grades."""

    def __init__(self, message: str, grade: Grade) -> None:
        super().__init__(message, retry=False)
        self.grade = grade


class Grader(ABC):
    Options: ClassVar[type[Settings]] = Settings
    starts_processes: ClassVar[bool] = False

    def __init__(self, options: Any) -> None:
        self.options = options

    @property
    def models(self) -> tuple[Model, ...]:
        """Those that it calls."""
        return ()

    def check(self, step: Step) -> None:
        """Raise `BadInput` for a step that it cannot grade."""
        return

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    async def grade(self, evidence: Evidence) -> Grade:
        """Any exception makes the trial an error, never a failure."""
