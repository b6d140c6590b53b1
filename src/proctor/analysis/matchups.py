"""Comparing two variants, task by task."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean

from proctor.analysis import power, sentences
from proctor.analysis.intervals import (
    ALPHA,
    Family,
    Interval,
    Sample,
    difference_interval,
    difference_p,
    holm,
    spend_interval,
)
from proctor.analysis.pairs import Flip, Gap, Pair, Verdict
from proctor.analysis.sequential import sequential_interval, sequential_p
from proctor.analysis.stages import Timing
from proctor.analysis.tallies import Tally
from proctor.core.text import count

_MEASURES = ("cost_usd", "tokens", "seconds")


@dataclass(frozen=True)
class Matchup:
    """Two variants' results on the tasks that they are compared on."""

    a: str
    b: str
    tasks: Mapping[str, tuple[Tally, Tally]]
    sequential: bool = False
    weight: float = field(default=1, kw_only=True)
    """Its share of the risk of a false alarm, beside those that it is compared with."""
    timing: Timing = field(default=Timing(), kw_only=True)

    @property
    def is_sequential(self) -> bool:
        """Whether its size may depend on its results: by an early stop (`sequential`), or by an extension."""
        return self.sequential or self.timing.grew_after_result

    def swapped(self) -> "Matchup":
        return replace(self, a=self.b, b=self.a, tasks={task: (b, a) for task, (a, b) in self.tasks.items()})

    @cached_property
    def decided(self) -> dict[str, tuple[Tally, Tally]]:
        return {task: (a, b) for task, (a, b) in self.tasks.items() if a.decided and b.decided}

    @cached_property
    def differences(self) -> list[float]:
        return [a.rate - b.rate for a, b in self.decided.values()]

    def p(self, differences: Sequence[float]) -> float:
        return sequential_p(Counter(differences)) if self.is_sequential else difference_p(Sample.of(differences))

    def differences_if(self, *, errors_favour_a: bool) -> list[float]:
        """Return each task's difference had every error gone one side's way."""
        return [
            a.rate_if(errors_pass=errors_favour_a) - b.rate_if(errors_pass=not errors_favour_a)
            for a, b in self.tasks.values()
        ]

    @cached_property
    def errors(self) -> int:
        return sum(a.error + b.error for a, b in self.tasks.values())

    @cached_property
    def worst_p(self) -> float:
        """The p-value that holds even if every error would have gone against the leader."""
        plain, lead = self.p(self.differences), sum(self.differences)
        if not self.errors:
            return plain
        worst = self.differences_if(errors_favour_a=lead < 0)
        return max(plain, self.p(worst)) if sum(worst) * lead > 0 else 1.0

    def interval(self) -> Interval:
        if self.is_sequential:
            return sequential_interval(Counter(self.differences))
        return difference_interval(Sample.of(self.differences))

    def needed(self, alpha: float) -> power.Needed:
        return power.needed(list(self.decided.values()), alpha, sequential=self.is_sequential)


def compare(matchups: Sequence[Matchup]) -> tuple[Pair, ...]:
    family = Family([matchup.worst_p for matchup in matchups], [matchup.weight for matchup in matchups])
    gaps = {name: _corrected_gaps([_gap(matchup, name) for matchup in matchups]) for name in _MEASURES}
    return tuple(
        _pair(
            matchup,
            partial(_corrected, matchup, family, n),
            family.share(n),
            {name: gaps[name][n] for name in _MEASURES},
        )
        for n, matchup in enumerate(matchups)
    )


def _pair(matchup: Matchup, corrected: Callable[[float], float], share: float, gaps: Mapping[str, Gap | None]) -> Pair:
    tasks, differences = matchup.decided, matchup.differences
    p = corrected(matchup.worst_p)
    verdict = verdict_of(p, differences)
    withheld = verdict == "inconclusive" and corrected(matchup.p(differences)) < ALPHA
    difference, interval = (round(fmean(differences), 12) + 0.0, matchup.interval()) if tasks else (None, None)
    needed = None
    if tasks and verdict == "inconclusive" and not withheld:
        needed = matchup.needed(ALPHA * share)
    flips = (Flip(task=task, a=a.rate, b=b.rate) for task, (a, b) in tasks.items() if a.rate != b.rate)
    errors = matchup.errors
    warnings = []
    if withheld or (errors and verdict == "inconclusive" and _errors_could_settle(matchup, corrected)):
        warnings.append(
            f"{count(errors, 'error')} left out could change the verdict on {matchup.a} and {matchup.b}. "
            "`proctor resume` tries them again."
        )
    pair = Pair(
        a=matchup.a,
        b=matchup.b,
        difference=difference,
        interval=interval,
        p=p if tasks else None,
        verdict=verdict,
        sentence="",
        method="sequential" if matchup.is_sequential else "paired",
        tasks=len(tasks),
        a_rate=fmean(a.rate for a, _ in tasks.values()) if tasks else None,
        b_rate=fmean(b.rate for _, b in tasks.values()) if tasks else None,
        flipped=tuple(sorted(flips, key=lambda flip: (-abs(flip.a - flip.b), flip.task))),
        **gaps,
        needed=needed,
        errors=errors,
        warnings=tuple(warnings),
        rates_all=_rates_with_errors(matchup) if errors else None,
        withheld=withheld,
    )
    return pair.model_copy(update={"sentence": sentences.of_pair(pair)})


def _rates_with_errors(matchup: Matchup) -> tuple[float, float]:
    a, b = (fmean(t.rate_if(errors_pass=False) for t in side) for side in zip(*matchup.tasks.values(), strict=True))
    return a, b


def _corrected(matchup: Matchup, family: Family, test: int, p: float) -> float:
    # A sequential pair stops on its own evidence, so its share of the risk cannot depend on the others'.
    return min(1.0, p / family.share(test)) if matchup.is_sequential else family.corrected(test, p)


def verdict_of(p: float, differences: Sequence[float]) -> Verdict:
    return "inconclusive" if p >= ALPHA else "a_better" if sum(differences) > 0 else "b_better"


def _errors_could_settle(matchup: Matchup, corrected: Callable[[float], float]) -> bool:
    """Say whether one variant would be better if every error had gone one side's way."""
    extremes = (matchup.differences_if(errors_favour_a=for_a) for for_a in (True, False))
    return any(corrected(matchup.p(differences)) < ALPHA for differences in extremes)


def _gap(matchup: Matchup, measure: str) -> Gap | None:
    values = ((getattr(a, measure), getattr(b, measure)) for a, b in matchup.decided.values())
    if not (known := [pair for pair in values if None not in pair]):
        return None
    differences = [a - b for a, b in known]
    sample = Sample.of(differences)
    counted = measure == "seconds" or all(a.usage_complete and b.usage_complete for a, b in matchup.decided.values())
    return Gap(
        a=fmean(a for a, _ in known),
        b=fmean(b for _, b in known),
        difference=sample.mean,
        interval=spend_interval(differences) if sample.n > 1 else None,
        # However alike n differences are, chance gives them all one sign this often.
        p=max(sample.t_test(), 0.5 ** min(sample.n - 1, 50)) if sample.n > 1 else None,
        tasks=sample.n,
        complete=counted and sample.n == len(matchup.decided),
    )


def _corrected_gaps(gaps: Sequence[Gap | None]) -> list[Gap | None]:
    corrected = iter(holm([gap.p for gap in gaps if gap and gap.p is not None]))
    return [gap.model_copy(update={"p": next(corrected)}) if gap and gap.p is not None else gap for gap in gaps]
