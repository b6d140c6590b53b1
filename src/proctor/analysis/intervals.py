"""Intervals and p-values, with the task as the unit. docs/reference/statistics.md gives the methods."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

ALPHA = 0.05
Interval = tuple[float, float]


class Sample(NamedTuple):
    """The count, sum and sum of squares of one number per task. Repeats never add to n."""

    n: int
    total: float
    squares: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        return cls(len(values), math.fsum(values), math.fsum(value * value for value in values))

    @property
    def mean(self) -> float:
        return self.total / self.n

    @property
    def variance(self) -> float:
        return max(self.squares - self.total * self.mean, 0.0) / (self.n - 1)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.variance / self.n)

    @property
    def freedom(self) -> int:
        return self.n - 1

    def t_interval(self) -> Interval:
        reach = t_critical(self.freedom) * self.standard_error
        return self.mean - reach, self.mean + reach

    def t_test(self) -> float:
        """Return the two-sided p-value for a mean of 0."""
        if not self.standard_error:
            return float(self.total == 0)
        return t_tails(self.mean / self.standard_error, self.freedom)


class Padded(Sample):
    """A sample with pseudo-observations added, which keeps its interval honest on a small suite."""

    @property
    def freedom(self) -> int:
        """The degrees of freedom, chosen by simulation.

        Padding already protects a small suite, and a large one needs 2 standard errors to allow for skew.
        """
        return min(2 * self.n, 60)


def padded_rates(rates: Sample) -> Padded:
    """Add two tasks that always pass and two that always fail, for the kinds of task that a small suite missed."""
    return Padded(rates.n + 4, rates.total + 2, rates.squares + 2)


def padded_differences(differences: Sample, size: float = 1) -> Padded:
    """Add one task that each side wins by `size`."""
    return Padded(differences.n + 2, differences.total, differences.squares + 2 * size**2)


def rate_interval(rates: Sample) -> Interval:
    """Return the 95% interval for the mean of the tasks' pass rates."""
    return _around(rates.mean, padded_rates(rates).t_interval(), least=0.0)


def difference_interval(differences: Sample) -> Interval:
    """Return the 95% interval for the mean of the tasks' differences in pass rate."""
    return _around(differences.mean, padded_differences(differences).t_interval(), least=-1.0)


def difference_p(differences: Sample) -> float:
    """Return the p-value for no difference. It is below 0.05 exactly when `difference_interval` excludes 0."""
    return padded_differences(differences).t_test()


def pooled_p(differences: Sequence[float], width: int) -> float:
    """Return the p-value for no difference, where each task's difference is a mean over `width` pairs of variants."""
    return _padded_pool(differences, width).t_test()


def pooled_interval(differences: Sequence[float], width: int) -> Interval:
    """Return the 95% interval for pooled differences.

    It is `difference_interval`, except that if `pooled_p` rules out 0, the end nearer to 0 comes from that test.
    """
    sample = Sample.of(differences)
    low, high = difference_interval(sample)
    tested_low, tested_high = _around(sample.mean, _padded_pool(differences, width).t_interval(), least=-1.0)
    return tested_low if tested_low > 0 else low, tested_high if tested_high < 0 else high


def _padded_pool(differences: Sequence[float], width: int) -> Padded:
    """Pad pooled differences with tasks as large as the median flip, and at least as large as one pair's flip.

    Many pairs seldom flip together, so padding with whole flips would be too cautious.
    """
    flips = [size for size in map(abs, differences) if size > 1e-9]
    return padded_differences(Sample.of(differences), max(median(flips or [1]), 1 / width))


def spend_interval(differences: Sequence[float]) -> Interval:
    """Return the 95% interval for the mean of two or more tasks' differences in cost, tokens or time.

    A small suite tends to miss the few tasks that hold much of the spend. So the end further from 0 allows for one more
    task, with twice the largest difference.
    """
    sample = Sample.of(differences)
    low, high = sample.t_interval()
    if sample.mean > 0:
        return low, max(high, Sample.of([*differences, 2 * max(differences)]).t_interval()[1])
    return min(low, Sample.of([*differences, 2 * min(differences)]).t_interval()[0]), high


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction, which keeps the chance of any false alarm among the tests at their common level."""
    family = Family(p_values, [1] * len(p_values))
    return [family.corrected(test, p) for test, p in enumerate(p_values)]


class Family:
    """Tests that share one risk of a false alarm, by Holm's correction, each in proportion to its weight."""

    def __init__(self, p_values: Sequence[float], weights: Sequence[float]) -> None:
        self._weights, self._total = weights, math.fsum(weights)
        self._ranked = sorted((p / weight, n) for n, (p, weight) in enumerate(zip(p_values, weights, strict=True)))

    def share(self, test: int) -> float:
        return self._weights[test] / self._total

    def corrected(self, test: int, p: float) -> float:
        """Correct a test's p-value, or another in its place."""
        own, left, highest = p / self._weights[test], self._total, 0.0
        for other, n in self._ranked:
            if other >= own or highest >= 1:
                break
            if n != test:
                highest = max(highest, other * left)
                left -= self._weights[n]
        return min(1.0, max(highest, own * left))


def t_tails(t: float, freedom: int) -> float:
    """Return the two-sided tail probability of Student's t, by the finite series for whole degrees of freedom."""
    angle, odd = math.atan2(abs(t), math.sqrt(freedom)), freedom % 2
    shrink, term, series = math.cos(angle) ** 2, math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= shrink * (power + 1) / (power + 2)
    inside = 2 / math.pi * (angle + math.sin(angle) * series) if odd else math.sin(angle) * series
    # Below this the subtraction holds only rounding, and a p of 0 would claim certainty.
    return max(1 - inside, 1e-12)


@cache
def t_critical(freedom: int) -> float:
    return boundary(lambda t: t_tails(t, freedom) > ALPHA, 0.0, 13.0)


def boundary(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Find by bisection where `holds` turns from true to false, between `low` and `high`."""
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _around(mean: float, interval: Interval, least: float) -> Interval:
    return max(least, min(interval[0], mean)), min(1.0, max(interval[1], mean))
