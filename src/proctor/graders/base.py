"""The base class of graders, and the evidence that they get."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from proctor.core.diffs import fits_patch, git_patch
from proctor.core.errors import Fault
from proctor.core.journal import Journal
from proctor.core.profile import Profile
from proctor.core.records import Grade, StepWork
from proctor.core.resources import Resources
from proctor.core.task import Environment, Step, Task
from proctor.core.transcript import Transcript
from proctor.core.trees import Blob, Change, Tree, size_of
from proctor.core.values import Json, Settings
from proctor.core.variant import Model
from proctor.core.work import Work
from proctor.gateway.gateway import Gateway
from proctor.sandboxes.base import Sandbox

GradingPlace = Literal["stored_work", "fresh_sandbox", "agent_sandbox"]


class FreshSandbox(Protocol):
    def __call__(
        self, environment: Environment | None = None, files: Tree | None = None
    ) -> AbstractAsyncContextManager[Sandbox]:
        """Open a sandbox that the agent never had. Without an environment, it has the task's own and its input."""


@dataclass(frozen=True)
class Evidence:
    """The stored record of one step, which a grader gets. It needs nothing else, so any trial can be graded again."""

    task: Task
    step: Step
    changes: tuple[Change, ...]
    """The edits, from the starting state to the end of this step."""
    work: StepWork
    journal: Journal
    resources: Resources
    fresh_sandbox: FreshSandbox
    number: int = 0
    """The step's index."""
    earlier_tries: int = field(default=0, kw_only=True)
    """How many tries at the step came before this work."""
    artifacts: Mapping[str, Blob] = field(default_factory=dict)
    """Files from outside the workspace, by their absolute paths in the container."""
    gateway_to: Callable[[Model, Journal], Awaitable[Gateway]] = field(kw_only=True)
    """Opens a gateway to a model. The gateway records in the given journal, and only the run's budget limits it."""
    profile: Profile = field(default_factory=Profile, kw_only=True)
    """Says which of the agent's tools read, edit, write and run commands."""
    stored: Work = field(default_factory=Work, kw_only=True)
    """The whole difference between the workspace's start and its end, of which `changes` are the edits."""

    trajectory: Callable[[Transcript], Json] = field(default=lambda _: {}, kw_only=True)
    """Turns a transcript of this trial into ATIF."""

    @property
    def by_products(self) -> tuple[Change, ...]:
        """The new files that the task's `.gitignore` matches, which do not count as edits."""
        return self.stored.by_products

    @property
    def has_all_changes(self) -> bool:
        """Whether `changes` is complete. A format may store only some edits, and a container's may be unknown."""
        if self.stored.began_ns or not self.task.extensions:
            return True
        return bool(self.changes) and not self.task.is_resumable

    async def restore(
        self, sandbox: Sandbox, instead: Mapping[str, Blob | None] | None = None, over: Tree | None = None
    ) -> None:
        """Make a fresh sandbox's workspace equal to the one that the agent left.

        `instead` replaces or removes single files. `over` is written last, as hidden tests are.
        """
        await sandbox.workspace.restore(replace(self.stored, changes=self.changes), instead or {}, over)

    @asynccontextmanager
    async def reopened(self, over: Tree | None = None) -> AsyncIterator[Sandbox]:
        """Open a fresh sandbox with all that is stored of the agent's: its workspace, and any artifacts."""
        async with self.fresh_sandbox() as sandbox:
            await self.restore(sandbox, over=over)
            if self.artifacts:
                await sandbox.put(self.artifacts.items())
            yield sandbox

    @cached_property
    def transcript(self) -> Transcript:
        """The model calls of this step, in all its tries so far. An agent without the gateway has none."""
        return Transcript(tuple(call for call in self.transcript_so_far.calls if call.asked.step >= self.number))

    @cached_property
    def transcript_so_far(self) -> Transcript:
        """The model calls of this step and of those before it, which together made `changes`."""
        calls = Transcript.from_events(self.journal.events()).calls
        return Transcript(tuple(call for call in calls if call.asked.step <= self.number + self.earlier_tries))

    @cached_property
    def patch(self) -> bytes:
        """The edits as a patch for `git apply`."""
        return git_patch(filter(fits_patch, self.changes))

    @cached_property
    def size(self) -> int:
        """An estimate of the work of reading the changes and the task's files, in bytes."""
        return self.task.size + size_of(*self.changes, *self.by_products)


SKILL_TOOL = re.compile(r"(?i)(.*_)?skills?")
"""Matches the names of the tools with which agents load a skill."""
NO_TRANSCRIPT = "there is no transcript, as no model call crossed the gateway"


class Staged(NamedTuple):
    """A sandbox that is ready for a grader's command, with that command, its variables and its user."""

    sandbox: Sandbox
    line: str
    """The command, for a shell."""
    variables: Mapping[str, str]
    user: str | None = None


class NoVerdict(Fault):
    """Raised when a grader cannot decide. The trial is an error or, for an optional grader, its check is unknown.

    `grade` keeps what was spent and found, and is stored with the step.
    """

    def __init__(self, message: str, grade: Grade) -> None:
        super().__init__(message, retry=False)
        self.grade = grade


class Grader(ABC):
    """Decides whether one step's work passes."""

    Options: ClassVar[type[Settings]] = Settings
    starts_processes: ClassVar[bool] = False
    compares_files: ClassVar[bool] = False
    """Whether it passes only work that equals the expected files. Such a grader has `compare` and `own` settings."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @property
    def models(self) -> tuple[Model, ...]:
        """The models that it calls."""
        return ()

    def reads_transcript(self, task: Task, step: Step) -> bool:
        """Say whether it grades how the agent worked, which a task's reference cannot show."""
        return False

    def runs_in(self, step: Step) -> GradingPlace:
        """Return where it grades a step. A grader that runs in the agent's sandbox must also define `observe`."""
        return "fresh_sandbox" if self.starts_processes else "stored_work"

    def check(self, step: Step) -> None:
        """Raise `BadInput` for a step that it cannot grade."""
        return

    @abstractmethod
    def describe(self) -> str: ...

    async def observe(self, evidence: Evidence, sandbox: Sandbox) -> None:
        """Examine the agent's sandbox once the agent has stopped, and note in the journal what `grade` needs."""
        raise NotImplementedError

    def stage(self, evidence: Evidence, grade: Grade | None) -> AbstractAsyncContextManager[Staged] | None:
        """Open the sandbox in which its command gave `grade`, for `proctor shell`.

        Return None if it runs no command.
        """
        return None

    @abstractmethod
    async def grade(self, evidence: Evidence) -> Grade:
        """Grade the step. Any exception makes the trial an error, or an optional check unknown, and never a failure."""
