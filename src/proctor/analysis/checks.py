"""The rate of each named check, and its comparison between variants. Unknown results are left out, and counted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from proctor.analysis.intervals import Interval, Sample, holm, rate_interval
from proctor.analysis.matchups import Matchup, verdict_of
from proctor.analysis.pairs import Verdict
from proctor.analysis.tallies import Tally
from proctor.analysis.trials import TrialRow
from proctor.core.manifest import PlannedTask
from proctor.core.text import clip, count
from proctor.core.values import Value

Tallies = Mapping[str, Mapping[str, Tally]]
"""One check's results, by variant and task. An unknown result stands in the place of an error."""

_REASON_CHARACTERS = 300


class CheckRate(Value):
    """One variant's results on a check."""

    variant: str
    passed: int
    failed: int
    unknown: int
    """Trials that ended, in which the check gave no result."""
    rate: float | None
    """The mean of each task's rate."""
    interval: Interval | None
    tasks: int
    """Those with a known result, which is the n of the interval."""


class CheckPair(Value):
    """Two variants on one check, over the tasks in which both have a known result. The fields are as in `Pair`."""

    a: str
    b: str
    a_rate: float | None
    b_rate: float | None
    difference: float | None
    interval: Interval | None
    p: float | None
    """It holds even if every unknown result went against the leader, and is corrected for this check's other pairs."""
    verdict: Verdict
    tasks: int
    unknown: int


class CheckResult(Value):
    name: str
    variants: tuple[CheckRate, ...]
    pairs: tuple[CheckPair, ...]

    def among(self, names: Iterable[str]) -> "CheckResult":
        kept = set(names)
        variants = tuple(rate for rate in self.variants if rate.variant in kept)
        return CheckResult(name=self.name, variants=variants, pairs=tuple(p for p in self.pairs if {p.a, p.b} <= kept))


def check_names(tasks: Iterable[PlannedTask]) -> list[str]:
    return list(dict.fromkeys(name for task in tasks for name in task.checks))


def check_tallies(rows: Iterable[TrialRow], tasks: Iterable[PlannedTask]) -> dict[str, Tallies]:
    """Return each check's results. A trial that ended without one of its task's checks counts as unknown."""
    planned = {task.id: task for task in tasks if task.checks}
    counts: dict[str, dict[str, dict[str, Counter[bool | None]]]] = {
        name: defaultdict(lambda: defaultdict(Counter)) for name in check_names(planned.values())
    }
    for row in rows if planned else ():
        for name in planned[row.task].checks if row.task in planned else ():
            by_task = counts[name][row.variant]
            if row.status != "pending":
                by_task[row.task][row.named_checks.get(name)] += 1
    return {
        name: {
            variant: {task: Tally(n[True], n[False], n[None], None, None, None) for task, n in by_task.items()}
            for variant, by_task in by_variant.items()
        }
        for name, by_variant in counts.items()
    }


def check_matchups(tallies: Tallies, matchups: Iterable[Matchup]) -> list[Matchup]:
    """Return the same comparisons, with a check's results in place of the trials' verdicts."""
    found = []
    for matchup in matchups:
        if matchup.a in tallies and matchup.b in tallies:
            a, b = tallies[matchup.a], tallies[matchup.b]
            found.append(replace(matchup, tasks={t: (a[t], b[t]) for t in matchup.tasks if t in a and t in b}))
    return found


def check_result(name: str, tallies: Tallies, variants: Iterable[str], matchups: Iterable[Matchup]) -> CheckResult:
    """Return a check's rate for each variant, and its paired differences.

    `matchups` are those of the pass rate. They say which variants are compared, and on which tasks.
    """
    own = check_matchups(tallies, matchups)
    ps = [matchup.worst_p for matchup in own]
    corrected = [min(1.0, p * len(ps)) for p in ps] if any(matchup.sequential for matchup in own) else holm(ps)
    return CheckResult(
        name=name,
        variants=tuple(_rate(variant, [*tallies[variant].values()]) for variant in variants if variant in tallies),
        pairs=tuple(map(_pair, own, corrected)),
    )


def unknown_notes(results: Iterable[CheckResult], rows: Sequence[TrialRow]) -> Iterator[str]:
    for result in results:
        if unknown := sum(rate.unknown for rate in result.variants):
            checks = (check for row in rows for check in row.checks[: len(row.named_checks)])
            reasons = Counter(check.detail for check in checks if check.name == result.name and check.passed is None)
            reason = reasons.most_common(1)[0][0] if reasons else "it was never graded"
            why = "Why" if reasons[reason] in (0, unknown) else "One reason"
            yield (
                f"The check {result.name!r} is unknown in {count(unknown, 'trial')}, which its rate leaves out. "
                f"{why}: {' '.join(clip(reason, _REASON_CHARACTERS).split()).rstrip('.')}."
            )


def _rate(variant: str, tasks: Sequence[Tally]) -> CheckRate:
    rates = [task.rate for task in tasks if task.decided]
    return CheckRate(
        variant=variant,
        passed=sum(task.passed for task in tasks),
        failed=sum(task.failed for task in tasks),
        unknown=sum(task.error for task in tasks),
        rate=fmean(rates) if rates else None,
        interval=rate_interval(Sample.of(rates)) if rates else None,
        tasks=len(rates),
    )


def _pair(matchup: Matchup, p: float) -> CheckPair:
    tasks, lead = matchup.decided.values(), sum(matchup.differences)
    return CheckPair(
        a=matchup.a,
        b=matchup.b,
        a_rate=fmean(a.rate for a, _ in tasks) if tasks else None,
        b_rate=fmean(b.rate for _, b in tasks) if tasks else None,
        difference=round(lead / len(tasks), 12) + 0.0 if tasks else None,
        interval=matchup.interval() if tasks else None,
        p=p if tasks else None,
        verdict=verdict_of(p, matchup.differences),
        tasks=len(tasks),
        unknown=matchup.errors,
    )
