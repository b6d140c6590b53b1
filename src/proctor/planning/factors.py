"""Crossing an experiment's [[variants]] tables with the levels of its [factors]."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from proctor.core.manifest import TABLES_FACTOR
from proctor.planning.settings import Layer, RunSettings

MAX_COMBINATIONS = 256

_ADDING_UP = frozenset({"install", "skills", "tool_files"})
_CHOICES = frozenset({"agent", "model", "tools"})


@dataclass(frozen=True)
class Combination:
    """One level of each factor, with every [[variants]] table joined to those levels' settings."""

    levels: Mapping[str, str]
    tables: tuple[Layer, ...]

    @property
    def label(self) -> str:
        return _label(self.levels)


def combinations(settings: RunSettings, experiment: Layer) -> list[Combination]:
    """Return every combination of levels. An experiment without factors has one, with no level."""
    factors = settings.factors
    if problems := [problem for name, levels in factors.items() for problem in _problems(name, levels)]:
        raise experiment.error("\n".join(problems))
    if (size := math.prod(map(len, factors.values()))) > MAX_COMBINATIONS:
        raise experiment.error(
            f"the factors make {size:,} combinations, and a run holds {MAX_COMBINATIONS} at most. "
            "Remove a factor or some levels."
        )
    tables = [(f"variant {table.get('name') or n}", table) for n, table in enumerate(settings.variants, 1)]
    found = []
    for chosen in product(*factors.values()):
        levels = dict(zip(factors, chosen, strict=True))
        parts = [(_label({name: level}), factors[name][level]) for name, level in levels.items()]
        starts = [[table] for table in tables] or [[]]
        found.append(Combination(levels, tuple(_joined([*start, *parts], experiment) for start in starts)))
    return found


def overridden_factors(settings: RunSettings, flags: Layer) -> Iterator[str]:
    """Yield a note for each setting of a factor that a flag replaces, since the levels' names then mislead."""
    for name, levels in settings.factors.items():
        keys = {key for values in levels.values() for key in values}
        for key in sorted(keys & (flags.values.keys() - flags.amended)):
            yield (
                f"A flag sets `{key}` for every variant, so the levels of the factor {name} do not differ in it, "
                "whatever their names say. Leave the flag out to compare them."
            )


def _label(levels: Mapping[str, str]) -> str:
    return " ".join(f"{name}={level}" for name, level in levels.items())


def _problems(name: str, levels: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    if not name.strip() or not all(level.strip() for level in levels):
        yield f"factors.{name}: a factor and each of its levels need a name."
    if len(levels) < 2:
        yield f"factors.{name}: needs two levels to compare. Add one that changes nothing, such as off = {{}}."
    if name == TABLES_FACTOR:
        yield f"factors.{name}: that is the factor that the [[variants]] tables make. Choose another name."
    if name in _CHOICES and not all(name in values for values in levels.values()):
        yield f"factors.{name}: each level of a factor of that name must set `{name}`. Add it, or choose another name."
    for level in (level for level, values in levels.items() if "name" in values):
        yield f"factors.{name}.{level}: a level is named by its key. Remove `name`."


def _joined(parts: list[tuple[str, Mapping[str, Any]]], experiment: Layer) -> Layer:
    """Merge named tables of settings into one layer.

    No table may override another's key, or the other's effect would be measured where it does nothing.
    """
    values: dict[str, Any] = {}
    set_by: dict[str, str] = {}
    for source, table in parts:
        for key, value in table.items():
            if key not in values:
                values[key], set_by[key] = value, source
            elif key in _ADDING_UP:
                values[key] = [*_as_list(values[key]), *_as_list(value)]
            elif isinstance(value, dict) and isinstance(values[key], dict) and values[key].keys().isdisjoint(value):
                values[key] = values[key] | value
            else:
                raise experiment.error(
                    f"{set_by[key]} and {source} both set {key!r}, so they cannot be crossed. "
                    "Make them levels of one factor."
                )
    if not parts:
        return Layer({})
    where = f"{experiment.where}: {', '.join(source for source, _ in parts)}".removeprefix(": ")
    return Layer(values, where, experiment.base)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
