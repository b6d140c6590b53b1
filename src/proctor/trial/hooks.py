"""The points at which a task's format takes part in an attempt."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

from proctor.agents.base import Agent, Assignment
from proctor.core.clock import Clock
from proctor.core.customizations import Skill
from proctor.core.errors import WorkspaceTooLarge
from proctor.core.records import StepWork, Stop
from proctor.core.task import Task
from proctor.core.trees import Blob
from proctor.core.work import Work
from proctor.gateway.gateway import Gateway
from proctor.sandboxes import backend_for
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.trial.spec import TrialContext

if TYPE_CHECKING:
    from proctor.gateway.endpoint import Service


@dataclass(frozen=True)
class Collected:
    """What is stored of one step's work."""

    work: Work = field(default_factory=Work)
    artifacts: Mapping[str, Blob] = field(default_factory=dict)
    """Files from outside the workspace, by their absolute paths."""
    oversize: str | None = None
    """Why the workspace could not be read. The step then fails."""


class TrialHooks:
    """The default behaviour of an attempt. A format overrides some of it, and names its class in its `Extension`.

    One object serves one attempt. The methods are listed in the order in which they are called.
    """

    keeps_git_history: ClassVar[bool] = False
    """Whether an image's repository keeps the commits that lie beyond its starting one."""

    def __init__(self, context: TrialContext, agent: Agent, clock: Clock) -> None:
        self.context = context
        self.agent = agent
        self.clock = clock

    @classmethod
    async def preflight(cls, task: Task, sandbox: str | None, spec: SandboxSpec) -> list[str]:
        """Return what would keep the task from running, before any trial starts. `sandbox` is the run's."""
        if task.environment.mounts and not backend_for(task.environment, sandbox).closes_network:
            return ["its mounts need a sandbox, and an agent that runs commands. Leave out --sandbox none."]
        return []

    def adjust_sandbox(self, wanted: SandboxSpec) -> SandboxSpec:
        """Change the agent's sandbox before it is opened."""
        return wanted

    async def task_skills(self, sandbox: Sandbox) -> Sequence[Skill]:
        """Return the skills in the task's `skills_folder`."""
        return ()

    @asynccontextmanager
    async def around_step(self, number: int, sandbox: Sandbox) -> AsyncIterator[None]:
        """Wrap a step, from before the agent is prepared until its processes have ended."""
        yield

    def routes(self, gateway: Gateway) -> Sequence["Service"]:
        """Return the routes that the trial's endpoint serves beside the model's."""
        return ()

    async def prompt(self, assignment: Assignment) -> Assignment:
        """Change what the agent is told. The clock is stopped."""
        return assignment

    async def work(self, assignment: Assignment) -> Stop:
        """Let the agent work while the clock runs. It is cancelled at a limit."""
        return await self.agent.work(assignment)

    async def collect(self, number: int, sandbox: Sandbox) -> Collected:
        """Return the work to store, once the agent has stopped."""
        try:
            return Collected(await sandbox.workspace.snapshot())
        except WorkspaceTooLarge as error:
            return Collected(oversize=str(error))

    async def after_step(self, number: int, work: StepWork, sandbox: Sandbox) -> bool:
        """Say whether the later steps run."""
        return True


def hooks_for(task: Task) -> type[TrialHooks]:
    hooks: type[TrialHooks] = resolve_name(task.extensions[0].hooks) if task.extensions else TrialHooks
    return hooks
