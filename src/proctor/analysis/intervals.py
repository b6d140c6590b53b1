"""Intervals, with the task as the unit."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


def rate_interval(task_rates: Sequence[float]) -> tuple[float, float]:
    """Wilson's 95% interval for the mean of the tasks' pass rates. Repeats never add to n."""
    n, rate = len(task_rates), fmean(task_rates)
    centre = rate + _Z**2 / (2 * n)
    reach = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n * n))
    low, high = ((centre + sign * reach) / (1 + _Z**2 / n) for sign in (-1, 1))
    return max(0.0, min(low, rate)), min(1.0, max(high, rate))
