"""Less memory for the values that a run holds by the ten thousand."""

from typing import TypeVar

from proctor.core.values import Value

V = TypeVar("V", bound=Value)

_NAMES: dict[frozenset[str], set[str]] = {}


def lean(value: V) -> V:
    """The same value. Pydantic's set of the fields given is over half of its size, and frozen values can share one."""
    given = value.model_fields_set
    object.__setattr__(value, "__pydantic_fields_set__", _NAMES.setdefault(frozenset(given), given))
    return value
