"""Estimating a planned run's cost and time from an earlier run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from proctor.analysis.intervals import Interval, Sample
from proctor.analysis.report import Report, VariantRow
from proctor.analysis.trials import TrialRow
from proctor.core.conversation import Usage
from proctor.core.manifest import Manifest, Preview
from proctor.core.values import Value
from proctor.core.variant import Variant
from proctor.gateway import prices


class Estimate(Value):
    """The estimated cost and time of all of one variant's trials. None means unknown."""

    variant: str
    basis: str | None = None
    """The earlier variant that it goes by."""
    repriced: bool = False
    """Whether that one's tokens are taken at this one's prices."""
    tasks_seen: int = 0
    """The planned tasks that the earlier run holds unchanged. The others count as its mean task."""
    cost_usd: float | None = None
    cost_range: Interval | None = None
    """From the 95% interval of the earlier mean cost of a task."""
    seconds: float | None = None
    """The agent's time, summed."""


class CostedPreview(Preview):
    estimated_from: str | None = None
    estimates: tuple[Estimate, ...] = ()


class ExtensionPreview(Value):
    """What `extend` would do."""

    held: int
    """The trials that the run has already."""
    added: int
    spent_usd: float
    """What counts against the run's cap so far."""
    notes: tuple[str, ...]
    to_run: CostedPreview | None
    """The added trials, and the held ones without a verdict. None if there are none."""


def estimates(plan: Manifest, earlier: Report) -> tuple[Estimate, ...]:
    hashes = {task.id: task.hash for task in earlier.tasks}
    unchanged = {task.id for task in plan.tasks if hashes.get(task.id) == task.hash}
    trials: dict[str, Counter[str | None]] = defaultdict(Counter)
    for key in plan.trials():
        trials[key.variant][key.task if key.task in unchanged else None] += 1
    return tuple(_estimate(p.variant, trials[p.variant.name], earlier) for p in plan.variants)


def _estimate(variant: Variant, trials: Counter[str | None], earlier: Report) -> Estimate:
    if not (basis := _most_alike(variant, earlier.variants)):
        return Estimate(variant=variant.name)
    rows = [row for row in earlier.trials if row.variant == basis.name and row.decided]
    repriced = _tariff(variant) != _tariff(basis.settings)
    costs = _by_task(rows, [_repriced(row, variant) if repriced else row.cost_usd for row in rows])
    times = _by_task(rows, [row.seconds for row in rows])
    cost, sample = _total(costs, trials), Sample.of(list(costs.values()))
    spread = None
    if cost and sample.n > 1:
        low, high = (max(0.0, end) * cost / sample.mean for end in sample.t_interval())
        spread = low, high
    return Estimate(
        variant=variant.name,
        basis=basis.name,
        repriced=repriced,
        tasks_seen=len(times.keys() & trials.keys()),
        cost_usd=cost,
        cost_range=spread,
        seconds=_total(times, trials),
    )


def _most_alike(variant: Variant, earlier: Sequence[VariantRow]) -> VariantRow | None:
    """Return the most similar earlier variant. It must have the same agent, and be simulated only if this one is."""

    def likeness(row: VariantRow) -> tuple[bool, ...]:
        old = row.settings
        same_model = _tariff(old)[:1] == _tariff(variant)[:1]
        return same_model, old.model == variant.model, old.tools == variant.tools, old.name == variant.name

    able = (row for row in earlier if row.tasks and (row.agent, row.simulated) == (variant.agent, variant.simulated))
    return max(able, key=likeness, default=None)


def _tariff(variant: Variant) -> tuple[object, ...]:
    return tuple(part for model in variant.models for part in (model.ref, model.price))


def _repriced(row: TrialRow, variant: Variant) -> float | None:
    if row.usage is None or len(variant.models) != 1:
        return None
    # Prices rise with the size of one call, so a whole trial must not be priced as one.
    calls = max(row.last_attempt.calls, 1)
    cost = prices.cost(variant.models[0], Usage(**{kind: round(tokens / calls) for kind, tokens in row.usage}))
    return None if cost is None else cost * calls


def _by_task(rows: Sequence[TrialRow], values: Sequence[float | None]) -> dict[str, float]:
    known = defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        if value is not None:
            known[row.task].append(value)
    return {task: fmean(found) for task, found in known.items()}


def _total(means: dict[str, float], trials: Counter[str | None]) -> float | None:
    if not means:
        return None
    usual = fmean(means.values())
    return sum(number * (means.get(task, usual) if task else usual) for task, number in trials.items())
