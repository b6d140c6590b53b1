"""A run's factors: each variant's level of each, and the variants that differ in one factor alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

from proctor.core.manifest import TABLES_FACTOR, Manifest, PlannedVariant
from proctor.core.variant import Variant

DEFAULT_LEVEL = "default"
"""The level of a variant that does not set the factor."""
CHOICES = ("agent", "model", "tools")

Level = tuple[str, str]
"""A factor, and one of its levels."""


class Contrast(NamedTuple):
    """Two levels of a factor."""

    factor: str
    a: str
    b: str
    pairs: tuple[tuple[str, str], ...]
    """The variants that have them, and are alike in the other factors."""


@dataclass(frozen=True)
class Design:
    levels: Mapping[str, Mapping[str, str]]
    """By variant, its level of each factor that varies in the run."""
    keys_set: Mapping[Level, Collection[str]]
    """The settings that the experiment gives each level."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Design":
        keys_set = dict(_keys_set(manifest))
        tables = [name for factor, name in keys_set if factor == TABLES_FACTOR]
        given = {planned.variant.name: _levels_of(planned, tables) for planned in manifest.variants}
        declared = (factor for own in given.values() for factor in own if factor not in (TABLES_FACTOR, *CHOICES))
        factors = dict.fromkeys([*declared, TABLES_FACTOR, *CHOICES])
        levels = {name: {factor: own.get(factor, DEFAULT_LEVEL) for factor in factors} for name, own in given.items()}
        alike = Counter(tuple(own.values()) for own in levels.values())
        for name, own in levels.items():
            # They differ in something that no factor names, so none of them is another variant's counterpart.
            if alike[tuple(own.values())] > 1:
                own[TABLES_FACTOR] = name
        varying = [factor for factor in factors if len({own[factor] for own in levels.values()}) > 1]
        return cls({name: {factor: own[factor] for factor in varying} for name, own in levels.items()}, keys_set)

    @property
    def factors(self) -> list[str]:
        return list(next(iter(self.levels.values()), ()))

    def contrasts(self, names: Sequence[str]) -> Iterator[Contrast]:
        """Yield every two levels of a factor that these variants can compare."""
        for factor in self.factors:
            others = [other for other in self.factors if other != factor]
            for (a, with_a), (b, with_b) in combinations(self._by_level(factor, names).items(), 2):
                decided = {*self.keys_set.get((factor, a), ()), *self.keys_set.get((factor, b), ())}
                if factor == "agent":
                    decided.add("agent")
                if pairs := tuple(self._counterparts(with_a, with_b, others, decided)):
                    yield Contrast(factor, a, b, pairs)

    def _counterparts(
        self, left: Sequence[str], right: Sequence[str], others: Sequence[str], decided: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """Pair variants that agree in the other factors, or differ only in settings that their levels decide."""
        if not others:
            yield from product(left, right)
            return
        factor, *rest = others
        ours, theirs = self._by_level(factor, left), self._by_level(factor, right)
        shared = [level for level in ours if level in theirs]
        for level in shared:
            yield from self._counterparts(ours[level], theirs[level], rest, decided)
        # One agent may take a model or tools, and another none.
        follows_agent = "agent" in decided and [DEFAULT_LEVEL] in ([*ours], [*theirs])
        if not shared and factor in CHOICES and (factor in decided or follows_agent):
            yield from self._counterparts(left, right, rest, decided)

    def _by_level(self, factor: str, names: Sequence[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in names:
            found[self.levels[name][factor]].append(name)
        return dict(found)


def title(factor: str, level: str) -> str:
    """Name a level in a sentence. An agent, a model and a [[variants]] table need no more than their own names."""
    return level if factor in ("agent", "model", TABLES_FACTOR) and level != DEFAULT_LEVEL else f"{factor}={level}"


def _levels_of(planned: PlannedVariant, tables: Sequence[str]) -> dict[str, str]:
    variant = planned.variant
    found = {
        TABLES_FACTOR: _takeover_of(variant),
        "agent": variant.agent,
        "model": variant.model and variant.model.ref,
        "tools": None if variant.tools is None else ",".join(variant.tools) or "none",
    }
    if not planned.levels:
        # The first release stored no levels, and began a variant's name with that of its table.
        named = (table for table in tables if f"{variant.name} ".startswith(f"{table} "))
        found[TABLES_FACTOR] = max(named, key=len, default=found[TABLES_FACTOR])
    return {factor: level for factor, level in found.items() if level} | planned.levels


def _takeover_of(variant: Variant) -> str | None:
    """Keep a teacher's passes from being credited to its student's model."""
    if not (takeover := variant.takeover):
        return None
    return f"{takeover.kind} {takeover.teacher.ref}" if takeover.teacher else takeover.kind


def _keys_set(manifest: Manifest) -> Iterator[tuple[Level, Collection[str]]]:
    for request in (manifest.order, *(segment.order for segment in manifest.segments)):
        settings: dict[str, Any] = request.experiment | request.flags
        for table in settings.get("variants", ()):
            if name := table.get("name"):
                yield (TABLES_FACTOR, name), table.keys()
        for factor, levels in settings.get("factors", {}).items():
            yield from (((factor, level), table.keys()) for level, table in levels.items())
