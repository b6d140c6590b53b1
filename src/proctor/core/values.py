"""Base classes for immutable values, and the field types that settings share."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

Json = dict[str, Any]
"""A JSON object."""
_FIELD_SETS: dict[frozenset[str], set[str]] = {}


class Value(BaseModel):
    """An immutable, serialisable value."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Numerous(Value):
    """A value that saves memory, for the types of which a large run holds thousands.

    Pydantic gives each value a set of the names of the fields that were given, which is often larger than the value
    itself. Values of this class share equal sets. That is safe, as pydantic changes only the set of a copy.
    """

    def model_post_init(self, context: Any) -> None:
        names = self.__pydantic_fields_set__
        object.__setattr__(self, "__pydantic_fields_set__", _FIELD_SETS.setdefault(frozenset(names), names))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        Numerous.model_post_init(copy, None)
        return copy


class Strict(Value):
    """A value that other packages build, which refuses a mistyped field."""

    model_config = ConfigDict(extra="forbid")


class Settings(Value):
    """A value that users write, where a mistyped key must not pass silently."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


def parse_duration(value: object) -> float:
    """Return the seconds in a number, or in text such as `90s`, `15m` or `4h`."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smh]?)", str(value).strip().lower())
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]] if match else 0
    if not 0 < seconds < math.inf:
        raise ValueError(f"{value!r} is not a duration; write seconds above 0, or 90s, 15m, 4h")
    return seconds


def _split_commas(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _anchor(path: Path, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("base") or Path.cwd()
    return (base / path.expanduser()).resolve()


Duration = Annotated[float, BeforeValidator(parse_duration)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
"""A list, or one text with commas."""
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
"""A list, or a single text."""
UserPath = Annotated[Path, AfterValidator(_anchor)]
"""A path, relative to the file that names it."""
UserPaths = Annotated[tuple[UserPath, ...], BeforeValidator(_as_list)]


def now() -> datetime:
    return datetime.now(UTC)
