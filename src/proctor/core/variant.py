"""A variant: an agent, a model, tools and settings, with every default filled in."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from proctor.core.network import Network
from proctor.core.task import Install
from proctor.core.values import Duration, Settings, Value

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh"]


class Price(Settings):
    """US dollars per million tokens. Cached tokens cost as much as input unless they are priced."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class Provider(Settings):
    """A server of models. Only the name of its key's variable is ever stored."""

    base_url: str | None = None
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    protocol: str | None = None
    http_retries: int = Field(default=5, ge=0)
    concurrency: int | None = Field(default=None, ge=1)
    """The most calls at a time. With or without it, a 429 lowers the number for a while."""
    idle_timeout: Duration = 600

    @field_validator("base_url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and "@" in urlsplit(url).netloc:
            raise ValueError("a password in the URL would be stored. Name a variable in api_key_env.")
        return url


class ModelSettings(Settings):
    thinking: Thinking | None = None
    temperature: float | None = Field(default=None, ge=0)
    max_output_tokens: int | None = Field(default=None, gt=0)
    stream: bool = False
    """Whether the built-in agent asks for streamed replies. Other agents choose for themselves."""
    extra: dict[str, JsonValue] = {}
    """Further fields for each request."""
    price: Price | None = None


class Model(ModelSettings):
    provider: str
    name: str

    @property
    def ref(self) -> str:
        return f"{self.provider}/{self.name}"

    @property
    def simulated(self) -> bool:
        return self.provider == "sim"


class Variant(Value):
    name: str
    agent: str
    model: Model | None = None
    tools: tuple[str, ...] | None = None
    require_edit: bool = False
    timeout: float | None = None
    """Seconds for each step, in place of the task's own limit."""
    max_turns: int | None = None
    max_trial_tokens: int | None = None
    max_trial_cost: float | None = None
    network: Network | None = None
    """In place of the task's own setting."""
    install: tuple[Install, ...] = ()
    options: dict[str, JsonValue] = {}
    """The settings that only this agent has."""
    facts: dict[str, str] = {}
    """What the agent found when the run started: versions, and hashes of its files."""

    @property
    def models(self) -> tuple[Model, ...]:
        """Every model that this variant may call."""
        return (self.model,) if self.model else ()

    @property
    def simulated(self) -> bool:
        return any(model.simulated for model in self.models)
