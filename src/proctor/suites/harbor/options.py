"""The settings that a user gives a run of Harbor tasks."""

from typing import Annotated, Literal

from pydantic import Field

from proctor.core.task import Sizes
from proctor.core.values import Names, Settings

Multiplier = Annotated[float, Field(gt=0)]


class HarborOptions(Settings):
    grading: Literal["harbor", "strict"] = "strict"
    """`harbor` gives Harbor's own verdicts, and `strict` adds guards. A stored run goes on as it began."""
    reward_key: str | None = None
    """The reward that is the score. By default `reward`, or the lowest if there is none of that name."""
    reward_threshold: float = 1
    """The reward at which a trial passes."""
    allow_variables: Names = ()
    """The names of your environment variables that tasks may read."""
    keep_services: bool | None = None
    """Let the agent's background processes run during the tests. By default they do, unless grading is strict."""
    ignore_settings: Names = ()
    """Dotted keys of `task.toml` to run without, such as `environment.mcp_servers`."""
    timeout_multiplier: Multiplier = 1
    """Multiplies the tasks' time limits. It does not change `timeout`."""
    agent_timeout_multiplier: Multiplier | None = None
    """The same for the agent's limit alone."""
    verifier_timeout_multiplier: Multiplier | None = None
    """The same for the verifier's limit alone."""
    environment_build_timeout_multiplier: Multiplier | None = None
    """The same for the image build's limit alone."""
    override_cpus: float | None = Field(default=None, ge=0.01)
    """The processors of each container, in place of the task's."""
    override_memory_mb: int | None = Field(default=None, ge=6)
    """The memory of each container, in place of the task's."""
    override_storage_mb: int | None = Field(default=None, gt=0)
    """The disk size of each container, in place of the task's."""
    override_gpus: int | None = Field(default=None, ge=0)
    """The number of GPUs, in place of the task's."""
    sizes: Sizes = Sizes()
    """Limits on what one attempt may write, print and start. `changes_mb` also caps each artifact."""

    @property
    def grading_name(self) -> str:
        ends_services = self.grading == "harbor" and self.keep_services is False
        return "harbor-without-services" if ends_services else self.grading

    def scaled(self, seconds: float, phase: Literal["agent", "verifier", "environment_build"]) -> float:
        """Return a timeout times its phase's multiplier, or times `timeout_multiplier` if that is unset."""
        own: float | None = getattr(self, f"{phase}_timeout_multiplier")
        return seconds * (own or self.timeout_multiplier)

    def overrides(self) -> dict[str, float]:
        """Return the resources that replace the tasks' own, by their keys in task.toml."""
        given = {key.removeprefix("override_"): value for key, value in self if key.startswith("override_")}
        return {key: value for key, value in given.items() if value is not None}

    def notes(self) -> tuple[str, ...]:
        factors = {key: value for key, value in self if key.endswith("_multiplier") and value not in (None, 1)}
        changed = factors | {f"override_{key}": value for key, value in self.overrides().items()}
        listed = ", ".join(f"{key} = {value:g}" for key, value in changed.items())
        return (f"These settings changed the tasks' own limits: {listed}.",) if changed else ()
