"""Harbor's task.toml, with its older spellings."""

import re
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, Field, JsonValue, ValidationError, model_validator

from proctor.core.network import Network
from proctor.core.values import Settings

_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}

Seconds = Annotated[float, Field(gt=0)]
Variables = dict[str, Annotated[str | int | float, AfterValidator(str)]]


class Policy(Settings):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: Network | None = None

    @model_validator(mode="before")
    @classmethod
    def _hosts_need_an_allowlist(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("allowed_hosts") and given.get("network_mode") != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist". Set that, or remove allowed_hosts.')
        return given

    @property
    def network(self) -> Network | None:
        if self.network_mode is None:
            return None
        return "open" if self.network_mode == "public" else self.allowed_hosts or "none"


class Health(Settings):
    command: str
    interval_sec: float = Field(default=5, ge=0)
    timeout_sec: Seconds = 30
    start_period_sec: float = Field(default=0, ge=0)
    start_interval_sec: float = Field(default=5, ge=0)
    retries: int = Field(default=3, ge=1)


class ServerTable(Settings):
    name: str = Field(min_length=1)
    transport: Literal["sse", "streamable-http", "http", "stdio"] = "sse"
    url: str | None = Field(default=None, pattern=r"^https?://")
    headers: dict[str, str] = {}
    command: str | None = None
    args: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _can_be_reached(self) -> "ServerTable":
        if not getattr(self, needed := "command" if self.transport == "stdio" else "url"):
            raise ValueError(f"the transport {self.transport} needs a {needed}. Add it.")
        return self


class EnvironmentTable(Policy):
    docker_image: str | None = Field(default=None, pattern=r"^\w[\w./:@-]*$")
    build_timeout_sec: Seconds = 600
    os: Literal["linux"] = "linux"
    cpus: float | None = Field(default=None, ge=0.01)
    memory_mb: int | None = Field(default=None, ge=6)
    storage_mb: int | None = Field(default=None, gt=0)
    gpus: int = Field(default=0, ge=0)
    gpu_types: tuple[str, ...] = ()
    workdir: str = Field(default="", pattern=r"^/")
    env: Variables = {}
    healthcheck: Health | None = None
    mcp_servers: tuple[ServerTable, ...] = ()
    skills_dir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        table = dict(given)
        if table.pop("tpu", None):
            raise ValueError("tpu is not supported.")
        if isinstance(table.get("os"), str):
            table["os"] = table["os"].lower()
        for key in ("memory", "storage"):
            if key in table and table.setdefault(f"{key}_mb", size := _size(key, table.pop(key))) != size:
                raise ValueError(f"{key} and {key}_mb differ. Remove one.")
        if "allow_internet" in table:
            if not isinstance(allowed := table.pop("allow_internet"), bool):
                raise ValueError("allow_internet must be true or false.")
            table.setdefault("network_mode", "public" if allowed else "no-network")
        return table


def _size(key: str, value: object) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*)\s*([GMK])", str(value).strip().upper())):
        raise ValueError(f"{key} is {value!r}. Write a size such as 2G or 512M.")
    return int(float(match[1]) * _MEGABYTES[match[2]])


class AgentTable(Policy):
    timeout_sec: Seconds | None = None
    user: str | int | None = None


class Collect(Settings):
    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str | int | None = None


class VerifierTable(Policy):
    timeout_sec: Seconds = 600
    env: Variables = {}
    user: str | int | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: tuple[Collect, ...] = ()

    @model_validator(mode="after")
    def _has_one_mode(self) -> "VerifierTable":
        if self.environment and self.environment_mode == "shared":
            raise ValueError('has an environment, and environment_mode = "shared". Remove one.')
        return self

    @property
    def mode(self) -> str | None:
        return "separate" if self.environment else self.environment_mode


class ArtifactTable(Settings):
    source: str = Field(min_length=1)
    destination: str | None = None
    exclude: tuple[str, ...] = ()
    service: str = "main"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_a_plain_path(self) -> "ArtifactTable":
        if ".." in self.source.split("/") or (self.service != "main" and not self.source.startswith("/")):
            raise ValueError(
                f"{self.source!r} is not a valid source for an artifact. Write an absolute path, without `..`."
            )
        return self


class SolutionTable(Settings):
    env: Variables = {}


class StepTable(Settings):
    name: str = Field(pattern=r"^\w[^/\\]*$")
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Health | None = None
    artifacts: tuple[ArtifactTable, ...] = ()


class Identity(Settings):
    name: str = Field(min_length=1)
    version: JsonValue = None
    description: str = ""
    authors: JsonValue = None
    keywords: tuple[str, ...] = ()


class TaskToml(Settings):
    schema_version: str | float = "1.4"
    version: str | float | None = None
    source: str | None = None
    artifacts: tuple[ArtifactTable, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    metadata: dict[str, Any] = {}
    task: Identity | None = None
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable()
    solution: SolutionTable = SolutionTable()
    steps: tuple[StepTable, ...] = ()


def drop_unknown(table: dict[str, Any]) -> list[str]:
    """Remove the keys that Harbor ignores from a task.toml, and return their dotted names."""
    try:
        TaskToml.model_validate(table)
    except ValidationError as error:
        places = [problem["loc"] for problem in error.errors() if problem["type"] == "extra_forbidden"]
        for *above, key in places:
            del reduce(getitem, above, cast(Any, table))[key]
        return sorted({".".join(part for part in place if isinstance(part, str)) for place in places})
    return []
