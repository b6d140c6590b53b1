"""What an agent is to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import JsonValue

from proctor.core.journal import Journal
from proctor.core.profile import Profile
from proctor.core.records import UNKNOWN_SPEND, Spend, Stop
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.values import Settings
from proctor.core.variant import Variant
from proctor.gateway.gateway import Gateway
from proctor.sandboxes.base import Mount, Sandbox

if TYPE_CHECKING:
    from proctor.gateway.endpoint import Endpoint


@dataclass(frozen=True)
class Assignment:
    """One step of one attempt. Only `prompt` and the workspace are meant for the model's eyes."""

    task: Task
    step: int
    prompt: str
    continues: bool
    """Whether to go on with the conversation so far."""
    sandbox: Sandbox
    gateway: Gateway
    journal: Journal
    resources: Resources
    endpoint: Callable[[], Awaitable["Endpoint"]]
    """Opens the gateway to the sandbox's processes, until the step ends."""


class Agent(ABC):
    """Made once for planning, where it raises `BadInput` for settings it cannot use, and once per attempt."""

    Options: ClassVar[type[Settings]] = Settings
    """The settings that only this agent has. Each needs a default."""
    defaults: ClassVar[Mapping[str, JsonValue]] = {}
    """Variant settings that hold unless the suite or the user gives others."""
    model_use: ClassVar[Literal["never", "optional", "required"]] = "required"
    takes_tools: ClassVar[bool] = False

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.options: Any = self.Options.model_validate(variant.options)

    @property
    def profile(self) -> Profile:
        return Profile()

    @property
    def starts_processes(self) -> bool:
        return True

    @property
    def metered(self) -> bool:
        """Whether the gateway sees all that it spends."""
        return self.model_use == "never" or self.variant.model is not None

    def reported_spend(self) -> Spend:
        """What an agent that is not metered says that its last step used."""
        return UNKNOWN_SPEND

    def facts(self) -> dict[str, str]:
        """Versions and hashes of what it is made of. A run does not resume once they differ."""
        return {}

    def check(self, task: Task) -> None:
        """Raise `BadInput` for a task that it cannot take."""
        return

    def mounts(self, *, in_container: bool) -> tuple[Mount, ...]:
        return ()

    @abstractmethod
    def describe(self) -> str:
        """The command that it runs, or what it does in place of one."""

    async def prepare(self, assignment: Assignment) -> None:
        """Set-up before each step, off the clock."""
        return

    @abstractmethod
    async def work(self, assignment: Assignment) -> Stop:
        """Cancelled at a limit. Errors from the gateway may pass; any other makes the trial an error."""
