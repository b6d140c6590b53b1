"""Testing whether a run passes less often than its baseline, by more than chance explains.

A gate asks about these very tasks, so the unit is the trial, and not the task as in `compare`. The tests are exact: if
nothing has changed, each task's passes are split between the two runs at random (hypergeometric).
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from proctor.analysis.intervals import ALPHA, holm
from proctor.analysis.tallies import Tally


class Counts(NamedTuple):
    """One task's passes and trials in this run, with its tally in the baseline."""

    passed: int
    trials: int
    before: Tally

    def chances(self) -> list[float]:
        """Return the probability of each number of passes in this run, given the two runs' total."""
        both, passes = self.trials + self.before.decided, self.passed + self.before.passed
        hands = math.comb(both, self.trials)
        return [
            math.comb(passes, k) * math.comb(both - passes, self.trials - k) / hands for k in range(self.trials + 1)
        ]


class Chances(NamedTuple):
    """Corrected p-values: half of the risk goes to all tasks together, and half to the single tasks."""

    overall: float
    by_task: dict[str, float]


def chances_of_drop(tasks: Mapping[str, Counts], variants: int) -> Chances:
    total, singles = [1.0], []
    for counts in tasks.values():
        chances = counts.chances()
        singles.append(math.fsum(chances[: counts.passed + 1]))
        total = _convolve(total, chances)
    overall = math.fsum(total[: sum(counts.passed for counts in tasks.values()) + 1])
    corrected = [min(1.0, p * 2 * variants) for p in (overall, *holm(singles))]
    return Chances(corrected[0], dict(zip(tasks, corrected[1:], strict=True)))


def can_show_a_drop(tasks: Mapping[str, Counts], variants: int) -> bool:
    """Say whether there are enough trials that failing all of them would count as a regression."""
    worst = chances_of_drop({task: counts._replace(passed=0) for task, counts in tasks.items()}, variants)
    return min(worst.overall, *worst.by_task.values()) < ALPHA


def _convolve(total: list[float], chances: list[float]) -> list[float]:
    """Return the distribution of the sum of two independent counts."""
    sums = [0.0] * (len(total) + len(chances) - 1)
    for start, chance in enumerate(chances):
        if chance:
            span = slice(start, start + len(total))
            sums[span] = [so_far + chance * other for so_far, other in zip(sums[span], total, strict=True)]
    return sums


def least_chance_for_one(tasks: Mapping[str, Counts], variants: int) -> float:
    """Return the corrected p-value of one task that went from always passing to always failing."""
    hands = max(math.comb(counts.trials + counts.before.decided, counts.trials) for counts in tasks.values())
    return 2 * variants * len(tasks) / hands
