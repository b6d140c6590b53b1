"""The keys of a grade's `facts` that Proctor itself reads, with their types."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import JsonValue, ValidationError

from proctor.core.values import Value

FileStatus = Literal["match", "mismatch", "missing", "stray"]


class GradeFacts(Value):
    """A grade's known facts. The field names are the stored keys, and None means that the grader did not say."""

    diagnosis: str | None = None
    """The cause of failure that the changes and the transcript showed."""
    tampered: JsonValue = None
    """The restored files that would have changed the result. Any true value marks the trial as tampered."""
    put_back: list[str] | None = None
    """The hooks and runner settings that were restored before the tests ran, whatever they would have done."""

    files: dict[str, FileStatus] | None = None
    """The files that differ from the expected ones."""
    files_matched: int | float | None = None
    files_total: int | float | None = None
    lines_changed: int | float | None = None
    chars_changed: int | float | None = None
    indent_score: float | None = None

    is_valid: bool | None = None
    """A judge's verdict."""
    model: str | None = None
    """The judge's model, if it was asked."""
    rubric_version: str | None = None

    @classmethod
    def parse(cls, facts: Mapping[str, JsonValue]) -> Self:
        """Read stored facts. A value of another type is ignored, as a plugin may use the same key for its own ends."""
        try:
            return cls.model_validate(facts, strict=True)
        except ValidationError as error:
            foreign = {problem["loc"][0] for problem in error.errors()}
            return cls.model_validate({key: value for key, value in facts.items() if key not in foreign})

    def stored(self, **others: JsonValue) -> dict[str, JsonValue]:
        """Return the fields that were set, for `Grade.facts`, with `others` that only users read."""
        return self.model_dump(exclude_unset=True) | others
