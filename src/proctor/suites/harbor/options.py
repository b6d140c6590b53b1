"""The settings that a user gives a run of Harbor tasks."""

from typing import Annotated, Literal

from pydantic import Field

from proctor.core.task import Sizes
from proctor.core.values import Names, Settings

Multiplier = Annotated[float, Field(gt=0)]


class HarborOptions(Settings):
    grading: Literal["harbor", "strict"] = "strict"
    """New runs take `harbor`, from the reader's `new_run_options`."""
    reward_key: str | None = None
    reward_threshold: float = 1
    allow_variables: Names = ()
    keep_services: bool | None = None
    """None keeps them unless the grading is strict."""
    ignore_settings: Names = ()
    """Dotted keys of task.toml to leave out, so that a task runs without them."""
    timeout_multiplier: Multiplier = 1
    agent_timeout_multiplier: Multiplier | None = None
    verifier_timeout_multiplier: Multiplier | None = None
    environment_build_timeout_multiplier: Multiplier | None = None
    override_cpus: float | None = Field(default=None, ge=0.01)
    override_memory_mb: int | None = Field(default=None, ge=6)
    override_storage_mb: int | None = Field(default=None, gt=0)
    override_gpus: int | None = Field(default=None, ge=0)
    sizes: Sizes = Sizes()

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
