"""One variant's results on each task: the unit of every statistic."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from proctor.analysis.trials import TrialRow


class Tally(NamedTuple):
    """One variant's counts and mean spend on one task.

    The means are over the last attempts of the trials with a verdict, and None if any of them is unknown.
    """

    passed: int
    failed: int
    error: int
    cost_usd: float | None
    tokens: float | None
    seconds: float | None
    usage_complete: bool = True
    """False when cost and tokens are only lower bounds."""

    @property
    def decided(self) -> int:
        return self.passed + self.failed

    @property
    def rate(self) -> float:
        return self.passed / self.decided

    def rate_if(self, *, errors_pass: bool) -> float:
        return (self.passed + self.error * errors_pass) / (self.decided + self.error)

    def counting_errors(self, *, as_passes: bool) -> "Tally":
        if as_passes:
            return self._replace(passed=self.passed + self.error, error=0)
        return self._replace(failed=self.failed + self.error, error=0)


def tallies(rows: Iterable[TrialRow]) -> dict[str, Tally]:
    """Return the tally of each task in which any trial has ended."""
    by_task = defaultdict(list)
    for row in rows:
        if row.status != "pending":
            by_task[row.task].append(row)
    return {task: _tally(ended) for task, ended in by_task.items()}


def _tally(ended: Sequence[TrialRow]) -> Tally:
    decided = [row for row in ended if row.status != "error"]
    spends, passed = [row.last_attempt for row in decided], sum(row.status == "passed" for row in decided)
    return Tally(
        passed=passed,
        failed=len(decided) - passed,
        error=len(ended) - len(decided),
        cost_usd=mean_of_all([spend.cost_usd for spend in spends]),
        tokens=mean_of_all([spend.usage.total if spend.usage else None for spend in spends]),
        seconds=mean_of_all([row.seconds for row in decided]),
        usage_complete=all(spend.complete for spend in spends),
    )


def mean_of_all(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if any value is unknown, since the known ones may be the cheap ones."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None
