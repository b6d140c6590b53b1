"""The effect of each factor, paired by task and pooled over the other factors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from proctor.analysis.checks import Tallies, check_matchups
from proctor.analysis.factors import Contrast, Design, title
from proctor.analysis.intervals import ALPHA, pooled_p
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.pairs import CheckEffect, Effect
from proctor.analysis.pooling import Pooled
from proctor.analysis.sentences import p_value

_STRATA = ("agent", "model")
_STRATUM_WEIGHT = 0.1
"""Low, as an experiment mostly asks about the other factors across these, whose own effects tend to be large."""


class _Interaction(NamedTuple):
    """How an effect differs between two agents or two models."""

    p: float
    contrast: int
    differences: dict[str, float]


def effects(
    design: Design, matchups: Sequence[Matchup], names: Sequence[str], checks: Mapping[str, Tallies] | None = None
) -> tuple[Effect, ...]:
    """Return the effects that these variants show. `matchups` has every two that share a task."""
    on_checks: dict[tuple[str, str, str], list[CheckEffect]] = defaultdict(list)
    warnings: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name, tallies in (checks or {}).items():
        for levels, effect, differs in _effects(design, check_matchups(tallies, matchups), names, f" on {name!r}"):
            shared = {key: value for key, value in effect if key in CheckEffect.model_fields}
            on_checks[levels].append(CheckEffect(**shared, name=name, unknown=effect.errors))
            warnings[levels] += differs
    return tuple(
        effect.model_copy(
            update={"checks": tuple(on_checks[levels]), "warnings": (*differs, *warnings[levels], *effect.warnings)}
        )
        for levels, effect, differs in _effects(design, matchups, names, "")
    )


def _effects(
    design: Design, matchups: Iterable[Matchup], names: Sequence[str], measure: str
) -> Iterator[tuple[tuple[str, str, str], Effect, list[str]]]:
    """Yield each effect on one measure, with its factor and levels, and warnings that it differs."""
    known = {(m.a, m.b): m for matchup in matchups for m in (matchup, matchup.swapped())}
    found = [
        (contrast, pairs)
        for contrast in design.contrasts(names)
        if (pairs := [known[pair] for pair in contrast.pairs if pair in known])
    ]
    contrasts = [contrast for contrast, _ in found]
    sizes = Counter(contrast.factor for contrast in contrasts)
    pooled = [
        Pooled.of(title(factor, a), title(factor, b), pairs, weight_of(factor) / sizes[factor])
        for (factor, a, b, _), pairs in found
    ]
    strata = [_strata(design, matchup) for matchup in pooled]
    warnings = _interaction_warnings(contrasts, strata, measure)
    for n, (contrast, pair) in enumerate(zip(contrasts, compare(pooled), strict=True)):
        effect = Effect(
            **dict(pair) | {"a": contrast.a, "b": contrast.b},
            factor=contrast.factor,
            pooled=sum(bool(part.decided) for part in pooled[n].pairs),
            by={
                stratum: {level: fmean(part.differences) for level, part in parts.items()}
                for stratum, parts in strata[n].items()
            },
        )
        yield contrast[:3], effect, warnings[n]


def weight_of(factor: str) -> float:
    """Return a factor's weight in the correction for multiple comparisons."""
    return _STRATUM_WEIGHT if factor in _STRATA else 1


def _strata(design: Design, whole: Pooled) -> dict[str, dict[str, Pooled]]:
    """Split a comparison by agent and by model, where it spans several."""
    found = {}
    for stratum in (factor for factor in _STRATA if factor in design.factors):
        pairs = defaultdict(list)
        for pair in whole.pairs:
            if (level := design.levels[pair.a][stratum]) == design.levels[pair.b][stratum]:
                pairs[level].append(pair)
        parts = {level: Pooled.of(whole.a, whole.b, own) for level, own in pairs.items()}
        if len(measured := {level: part for level, part in parts.items() if part.decided}) > 1:
            found[stratum] = measured
    return found


def _interaction_warnings(
    contrasts: Sequence[Contrast], strata: Sequence[Mapping[str, Mapping[str, Pooled]]], measure: str
) -> dict[int, list[str]]:
    """Warn of each factor's clearest difference between agents, and between models. The keys index `contrasts`."""
    tests: dict[tuple[str, str], list[_Interaction]] = defaultdict(list)
    for n, contrast in enumerate(contrasts):
        for stratum, parts in strata[n].items():
            tests[contrast.factor, stratum] += _interactions(n, parts)
    warnings = defaultdict(list)
    for (factor, stratum), found in tests.items():
        clearest = min(found, key=lambda test: test.p, default=None)
        if clearest and (p := clearest.p * len(found)) < ALPHA:
            _, a, b, _ = contrasts[clearest.contrast]
            sizes = " and ".join(f"{gap * 100:+.1f} points with {level}" for level, gap in clearest.differences.items())
            warnings[clearest.contrast].append(
                f"The effect of {factor}{measure} differs between {stratum}s, so its mean may fit none of them: "
                f"{a} - {b} is {sizes} (p: {p_value(p)})."
            )
    return warnings


def _interactions(contrast: int, parts: Mapping[str, Pooled]) -> Iterator[_Interaction]:
    gaps = {level: dict(zip(part.decided, part.differences, strict=True)) for level, part in parts.items()}
    for x, y in combinations(parts, 2):
        if tasks := [task for task in gaps[x] if task in gaps[y]]:
            # Halved, a difference of differences has the range of a difference.
            halves = [(gaps[x][task] - gaps[y][task]) / 2 for task in tasks]
            p = pooled_p(halves, 2 * min(parts[x].width, parts[y].width))
            yield _Interaction(p, contrast, {level: fmean(gaps[level][task] for task in tasks) for level in (x, y)})
