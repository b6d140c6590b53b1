"""A paired difference as the cells of a table."""

from collections.abc import Callable

from proctor.analysis.checks import CheckPair
from proctor.analysis.intervals import Interval
from proctor.analysis.pairs import CheckEffect, Gap, Pair
from proctor.analysis.sentences import p_value
from proctor.reports.numbers import UNKNOWN, number, points


def rate_cells(pair: Pair | CheckPair | CheckEffect) -> tuple[str, ...]:
    """Return the difference in points, its interval and its p."""
    return _test(pair.difference, pair.interval, pair.p, points)


def gap_cells(gap: Gap | None, show: Callable[[float], str]) -> tuple[str, ...]:
    """Return a, b, their difference, its interval, its p and the number of tasks."""
    if gap is None:
        return ("unknown", "unknown", *[UNKNOWN] * 4)
    return (show(gap.a), show(gap.b), *_test(gap.difference, gap.interval, gap.p, show), number(gap.tasks))


def _test(
    difference: float | None, interval: Interval | None, p: float | None, show: Callable[[float], str]
) -> tuple[str, ...]:
    def signed(value: float) -> str:
        return ("-" if value < 0 else "+" if value else "") + show(abs(value))

    return (
        UNKNOWN if difference is None else signed(difference),
        UNKNOWN if interval is None else " to ".join(map(signed, interval)),
        UNKNOWN if p is None else p_value(p),
    )
