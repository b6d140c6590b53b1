"""The figures of scored tasks, as NatureBench's leaderboard defines them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple

from proctor.analysis.intervals import Interval, Sample, rate_interval
from proctor.analysis.trials import TrialRow
from proctor.core.manifest import PlannedTask
from proctor.core.records import JUDGE
from proctor.core.scored import MATCH, MISSING, SURPASS, ScoredMetadata, series_in
from proctor.core.values import Value

CaseState = Literal["valid", "invalid", "unjudged", "no_score"]
_BINS = ("g_lt_minus_0_5", "g_minus_0_5_to_0", "g_0_to_0_1", "g_0_1_to_0_5", "g_gt_0_5")
_TRACK_SIZES = {"all": 90, "naturebench-25": 25}


class ScoredCase(NamedTuple):
    """One scored trial. `g` is its best aggregate score, whatever the judge said."""

    task: str
    state: CaseState
    g: float | None

    @property
    def counted(self) -> float:
        return self.g if self.g is not None and self.state == "valid" else MISSING


class ScoredFigures(Value):
    """The leaderboard's figures. Rates are percentages of all planned trials, which `task_count` counts."""

    task_count: int
    scored_count: int
    valid_count: int
    invalid_count: int
    unjudged_count: int
    no_score_count: int
    score_rate: float
    completion_rate: float
    match_sota: float
    match_sota_interval: Interval
    surpass_sota: float
    surpass_sota_interval: Interval
    mean_g_all: float
    median_g_all: float
    median_g_valid: float | None
    distribution: dict[str, int]


class Series(Value):
    """One trial's submissions, for a plot of score over time. The three lists run side by side."""

    task: str
    repeat: int
    state: CaseState
    seconds: tuple[float, ...]
    """On the agent's clock."""
    aggregates: tuple[float | None, ...]
    """None is a failed evaluation."""
    best_so_far: tuple[float | None, ...]
    ended: float


class ScoredReport(Value):
    """One variant's figures on scored tasks, overall and by domain."""

    metric_version: str = "naturebench-public-v1"
    overall: ScoredFigures
    domains: dict[str, ScoredFigures]
    if_unjudged_valid: ScoredFigures | None
    """The overall figures with every unjudged score taken as valid. None when there is no such score."""
    undecided: int
    """Trials that are errors or pending, so that the figures may yet change."""
    series: tuple[Series, ...]


def is_scored(task: PlannedTask) -> bool:
    return ScoredMetadata.of(task.metadata) is not None


def track_gaps(tasks: int, track: str | None) -> list[str]:
    """Return a warning if the run has fewer tasks than its leaderboard track, by default all of NatureBench."""
    size = _TRACK_SIZES.get(track or "all", 0)
    return [f"Incomplete: only {tasks} of the track's {size} tasks."] if tasks < size else []


def case_of(row: TrialRow) -> ScoredCase:
    g = max((point.aggregate for point in series_in(row.facts) if point.aggregate is not None), default=None)
    if g is None:
        return ScoredCase(row.task, "no_score", None)
    verdict = row.graders.get(JUDGE) if row.decided else None
    return ScoredCase(row.task, "unjudged" if verdict is None else "valid" if verdict else "invalid", g)


def scored_report(rows: Iterable[TrialRow], tasks: Iterable[PlannedTask]) -> ScoredReport | None:
    """Return the figures of one variant's trials, or None if it has no scored task."""
    domains = {task.id: found.domain for task in tasks if (found := ScoredMetadata.of(task.metadata))}
    scored = [row for row in rows if row.task in domains]
    if not scored:
        return None
    cases = [case_of(row) for row in scored]
    by_domain = defaultdict(list)
    for case in cases:
        if domain := domains[case.task]:
            by_domain[domain].append(case)
    hopeful = [case._replace(state="valid") if case.state == "unjudged" else case for case in cases]
    return ScoredReport(
        overall=figures(cases),
        domains={domain: figures(by_domain[domain]) for domain in sorted(by_domain)},
        if_unjudged_valid=figures(hopeful) if hopeful != cases else None,
        undecided=sum(not row.decided for row in scored),
        series=tuple(map(series_of, scored)),
    )


def figures(cases: Sequence[ScoredCase]) -> ScoredFigures:
    states = Counter(case.state for case in cases)
    valid = [case.counted for case in cases if case.state == "valid"]
    counted, bins = [case.counted for case in cases], Counter(map(_bin, valid))
    match, match_interval = _rate(cases, lambda g: g >= MATCH)
    surpass, surpass_interval = _rate(cases, lambda g: g > SURPASS)
    return ScoredFigures(
        task_count=len(cases),
        scored_count=len(cases) - states["no_score"],
        valid_count=len(valid),
        invalid_count=states["invalid"],
        unjudged_count=states["unjudged"],
        no_score_count=states["no_score"],
        score_rate=_percent(1 - states["no_score"] / len(cases)),
        completion_rate=_percent(len(valid) / len(cases)),
        match_sota=match,
        match_sota_interval=match_interval,
        surpass_sota=surpass,
        surpass_sota_interval=surpass_interval,
        mean_g_all=round(fmean(counted), 6),
        median_g_all=round(median(counted), 6),
        median_g_valid=round(median(valid), 6) if valid else None,
        distribution={
            "no_score": states["no_score"],
            "invalid": states["invalid"],
            "unjudged": states["unjudged"],
            **{name: bins[name] for name in _BINS},
        },
    )


def series_of(row: TrialRow) -> Series:
    points = series_in(row.facts)
    best: list[float | None] = []
    for point in points:
        best.append(max((g for g in (*best[-1:], point.aggregate) if g is not None), default=None))
    return Series(
        task=row.task,
        repeat=row.repeat,
        state=case_of(row).state,
        seconds=tuple(point.seconds for point in points),
        aggregates=tuple(point.aggregate for point in points),
        best_so_far=tuple(best),
        ended=max([row.seconds, *(point.seconds for point in points)]),
    )


def _rate(cases: Sequence[ScoredCase], reaches: Callable[[float], bool]) -> tuple[float, Interval]:
    """Return the percentage of trials that reach a score, and its interval. Repeats do not narrow the interval."""
    by_task = defaultdict(list)
    for case in cases:
        by_task[case.task].append(reaches(case.counted))
    rates = Sample.of([fmean(outcomes) for outcomes in by_task.values()])
    low, high = rate_interval(rates)
    return _percent(rates.mean), (_percent(low), _percent(high))


def _percent(share: float) -> float:
    return round(100 * share, 6)


def _bin(g: float) -> str:
    return _BINS[(g >= -0.5) + (g >= MATCH) + (g > SURPASS) + (g > 0.5)]
