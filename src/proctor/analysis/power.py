"""Estimating how many more tasks or repeats an inconclusive comparison needs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist, fmean

from proctor.analysis.intervals import Sample, padded_differences
from proctor.analysis.tallies import Tally
from proctor.core.values import Value

_POWER = 0.8
_SMALLEST_GAP = 0.05
_MOST_TASKS = 100_000
_MOST_REPEATS = 50


class Needed(Value):
    """The further tasks, or else repeats, for an 80% chance of a verdict if the true difference is `gap`."""

    gap: float
    """The size of the difference seen, and at least 5 points."""
    more_tasks: int
    more_repeats: int | None
    """Of each present task. None if repeats would not do, or if one repeat cannot show what they would do."""


def needed(tasks: Sequence[tuple[Tally, Tally]], alpha: float, *, sequential: bool) -> Needed:
    seen = Sample.of([a.rate - b.rate for a, b in tasks])
    gap = max(abs(seen.mean), _SMALLEST_GAP)
    # Tasks that all agree do not show that further ones will.
    variance = max(seen.variance if seen.n > 1 else 0.0, 2 / (seen.n + 2))
    # A bettor wins about z²/2 in logs, and loses about 1 by not knowing the best stake.
    critical = math.sqrt(2 * (math.log(2 / alpha) + 1)) if sequential else NormalDist().inv_cdf(1 - alpha / 2)

    def enough(n: int, variance: float) -> bool:
        expected = padded_differences(Sample(n, n * gap, n * gap**2 + (n - 1) * variance))
        return expected.mean >= (critical + NormalDist().inv_cdf(_POWER)) * expected.standard_error

    more_tasks = 1 + bisect_left(range(1, _MOST_TASKS), True, key=lambda more: enough(seen.n + more, variance))
    more_repeats = None
    if noises := [_noise(a) + _noise(b) for a, b in tasks if min(a.decided, b.decided) > 1]:
        repeats, noise = fmean(side.decided for task in tasks for side in task), min(fmean(noises), variance)
        helpful = (n for n in range(1, _MOST_REPEATS) if enough(seen.n, variance - noise * n / (repeats + n)))
        more_repeats = next(helpful, None)
    return Needed(gap=gap, more_tasks=more_tasks, more_repeats=more_repeats)


def _noise(tally: Tally) -> float:
    """Return the variance of a task's pass rate that comes from having few repeats."""
    return tally.rate * (1 - tally.rate) / (tally.decided - 1)
