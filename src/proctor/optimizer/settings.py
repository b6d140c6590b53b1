"""The settings that `optimize` has beside those of an experiment."""

from typing import Literal

from pydantic import Field, field_validator

from proctor.core.values import Settings, Texts

CHECK_PREFIX = "check:"
Part = Literal["body", "description"]


class OptimizeSettings(Settings):
    part: Part | None = None
    """Of a SKILL.md. None is its body."""
    reflect_model: str | None = None
    sections: bool = False
    """Whether each section is left out in turn, in place of a search."""
    objective: str = "pass_rate"
    max_loss: float = Field(default=0.1, gt=0, lt=1)
    """For the cost objective, the loss of pass rate that the test must rule out."""
    max_length: int | None = Field(default=None, ge=1)
    """In characters."""
    max_trials: int | None = Field(default=None, ge=1)
    show_output: Texts = ()
    """The named graders whose output the reflecting model may read."""

    @field_validator("objective")
    @classmethod
    def _is_known(cls, given: str) -> str:
        if given not in ("pass_rate", "cost") and not given.startswith(CHECK_PREFIX):
            raise ValueError(f"{given!r} is not an objective. Write pass_rate, cost or {CHECK_PREFIX}NAME.")
        return given

    @property
    def check(self) -> str | None:
        """The name of the check that is the objective, if one is."""
        return self.objective.removeprefix(CHECK_PREFIX).strip() if self.objective.startswith(CHECK_PREFIX) else None
