"""The result of comparing two variants."""

from typing import Literal

from proctor.analysis import power
from proctor.analysis.intervals import Interval
from proctor.core.values import Value

Verdict = Literal["a_better", "b_better", "inconclusive"]


class Flip(Value):
    """A task on which the two pass rates differ."""

    task: str
    a: float
    b: float


class Gap(Value):
    """The paired difference, a - b, in what a trial uses. With one task there is no interval."""

    a: float
    b: float
    difference: float
    interval: Interval | None
    p: float | None
    tasks: int
    complete: bool
    """False if usage is missing for some task or call, so that the gap may be one of reporting."""


class Pair(Value):
    """The comparison of two variants.

    Every figure is over the tasks in which both have a verdict, and every `p` is corrected for the other pairs.
    """

    a: str
    b: str
    difference: float | None
    """In pass rate, a - b. None if there is no such task."""
    interval: Interval | None
    p: float | None
    """The larger of two: with errors left out, and with every error counted against the variant that leads."""
    verdict: Verdict
    sentence: str
    method: Literal["paired", "sequential"]
    tasks: int
    a_rate: float | None
    b_rate: float | None
    flipped: tuple[Flip, ...]
    """The largest change first."""
    cost_usd: Gap | None
    tokens: Gap | None
    seconds: Gap | None
    needed: power.Needed | None
    errors: int
    """Trials left out."""
    warnings: tuple[str, ...]
    rates_all: tuple[float, float] | None = None
    """Those of a and b with errors as failures, also over the tasks without a verdict. None without errors."""
    withheld: bool = False
    """Whether the tasks with verdicts show a clear lead that the errors could overturn."""


class CheckEffect(Value):
    """An effect on a named check. An unknown result counts as an error does in the pass rate's."""

    name: str
    a_rate: float | None
    b_rate: float | None
    difference: float | None
    interval: Interval | None
    p: float | None
    """It is corrected for the other effects on this check."""
    verdict: Verdict
    tasks: int
    unknown: int
    by: dict[str, dict[str, float]]


class Effect(Pair):
    """A pair whose `a` and `b` are two levels of a factor. Its `p` is corrected for the other effects."""

    factor: str
    pooled: int
    """How many pairs of variants it is the mean of."""
    by: dict[str, dict[str, float]] = {}
    """Under `agent` and `model`, the difference with each, if there are several."""
    checks: tuple[CheckEffect, ...] = ()
