"""The base class of agents, and the assignment that they get."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import JsonValue

from proctor.core.customizations import Customization, McpServer, Skill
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
    """All that an agent gets for one step of one attempt. Only `prompt` and the workspace may reach the model."""

    task: Task
    step: int
    """The index under which the journal keeps this work. A further try has the next one."""
    prompt: str
    continues: bool
    """Whether to continue the conversation so far."""
    sandbox: Sandbox
    gateway: Gateway
    journal: Journal
    resources: Resources
    endpoint: Callable[[], Awaitable["Endpoint"]]
    """Opens the gateway to the sandbox's processes, until the step ends."""
    tries: int = 1
    """The number of tries that the attempt is allowed."""


class Agent(ABC):
    """The base class of agents.

    An instance is made for each attempt. One is also made during planning, where it may raise `BadInput`.
    """

    Options: ClassVar[type[Settings]] = Settings
    """The settings that only this agent has. Each needs a default."""
    defaults: ClassVar[Mapping[str, JsonValue]] = {}
    """Default variant settings, which the suite or the user can override."""
    model_use: ClassVar[Literal["never", "optional", "required"]] = "required"
    takes_tools: ClassVar[bool] = False
    continues_conversations: ClassVar[bool] = False
    """Whether the agent supports `Assignment.continues`. If not, a run with several tries is refused."""
    resumes_from_transcript: ClassVar[bool] = False
    """Whether it can continue an earlier attempt's conversation from the journal."""
    customization_advice: ClassVar[str] = "Give that setting only to the variants of other agents."
    """The advice in the error for instructions, skills or MCP servers that the agent does not support."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.options: Any = self.Options.model_validate(variant.options)

    @classmethod
    def secrets(cls, variant: Variant) -> list[str]:
        """Return the credentials that the agent can read. They are scrubbed from all that is stored."""
        return []

    @classmethod
    def is_given_secrets(cls, variant: Variant) -> bool:
        """Say whether the agent may copy a credential into files that cannot be scrubbed."""
        return bool(cls.secrets(variant))

    @property
    def session_folder(self) -> str | None:
        """The folder in the agent's home that holds its saved conversations and no credential, if there is one."""
        return None

    @property
    def profile(self) -> Profile:
        return Profile()

    @property
    def takes(self) -> Collection[Customization]:
        """The kinds of customization that the agent supports: instructions, skills or MCP servers.

        Others are refused.
        """
        return ()

    @property
    def starts_processes(self) -> bool:
        return True

    @property
    def metered(self) -> bool:
        """Whether all of the agent's model calls go through the gateway."""
        return self.model_use == "never" or self.variant.model is not None

    def reported_spend(self) -> Spend:
        """Return the usage that the agent itself reported for its last step. It is used when `metered` is false."""
        return UNKNOWN_SPEND

    def facts(self) -> dict[str, str]:
        """Return the versions and hashes of the agent's program and files. A run does not resume if they change."""
        return {}

    def check(self, task: Task) -> None:
        """Raise `BadInput` for a task that the agent cannot work on."""
        return

    def call_limit(self, task: Task) -> int | None:
        """Return how many model calls the gateway allows it in each step of a task."""
        return self.variant.max_turns or task.max_turns

    def add_customizations(self, skills: Sequence[Skill], mcp_servers: Mapping[str, McpServer]) -> None:
        """Add a task's skills and MCP servers, before `customize`. The variant's own win where names clash."""
        by_name = {skill.name: skill for skill in (*skills, *self.variant.skills)}
        added = {"skills": tuple(by_name.values()), "mcp_servers": {**mcp_servers, **self.variant.mcp_servers}}
        self.variant = self.variant.model_copy(update=added)

    def mounts(self, *, in_container: bool) -> tuple[Mount, ...]:
        return ()

    @abstractmethod
    def describe(self) -> str:
        """Return the agent's command, or a few words on what it does if it has none."""

    async def customize(self, sandbox: Sandbox) -> None:
        """Install the variant's instructions and skills where the agent reads them, once, before the first step."""
        return

    async def prepare(self, assignment: Assignment) -> None:
        """Set up before each step, while the clock is stopped."""
        return

    @abstractmethod
    async def work(self, assignment: Assignment) -> Stop:
        """Work on one step, and return why the agent stopped.

        The call is cancelled when a limit is reached. Any exception but the gateway's makes the trial an error.
        """
