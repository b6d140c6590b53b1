"""The figures of any group of trials: a variant's, a task's or a category's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb, inf
from statistics import fmean

from proctor.analysis.intervals import Sample, rate_interval
from proctor.analysis.tallies import Tally, mean_of_all
from proctor.analysis.trials import TrialRow
from proctor.core.conversation import Usage
from proctor.core.records import Spend
from proctor.core.values import Value


class PerTrial(Value):
    """Means over the last attempts of the trials that have a verdict. None is unknown."""

    input_tokens: float | None
    """With cached ones."""
    output_tokens: float | None
    cost_usd: float | None
    seconds: float | None
    turns: float | None
    tool_calls: float | None
    calls_by_kind: dict[str, float]
    argument_characters: float | None
    files_matched: float | None
    indent_score: float | None


class Figures(Value):
    planned: int
    passed: int
    failed: int
    error: int
    pending: int
    pass_rate: float | None
    pass_rate_all: float | None
    """With errors counted as failures. None until a trial has ended."""
    interval: tuple[float, float] | None
    tasks: int
    """Those with a verdict, which is the n of the interval."""
    rate_with_errors: tuple[float, float] | None
    """The pass rate had every error failed, and had every one passed. None without errors."""
    pass_by_try: dict[int, float] = {}
    """By n: the pass rate with only the first n tries of each trial. Empty if no trial was allowed a second."""
    pass_at_k: dict[int, float]
    """By k: the chance that at least one of k repeats passes, over the tasks that have k verdicts."""
    pass_all_k: dict[int, float]
    """pass^k: the chance that all k pass."""
    tasks_at_k: dict[int, int]
    """How many have k verdicts."""
    cost_per_solved: float | None
    """A trial's mean cost over the pass rate, so failures are paid for. None if unknown, or if none passed."""
    tokens_per_solved: float | None
    causes: dict[str, int]
    """Of the failed trials, the commonest first."""
    always_passing: int
    always_failing: int
    flaky: tuple[str, ...]
    verified: int
    edit_used: int
    """Trials with a verdict in which an edit tool was called."""
    edit_successes: int
    edit_failures: int
    edit_success_rate: float | None
    usage: Usage | None
    """Like `cost_usd`, the total over all attempts."""
    cost_usd: float | None
    usage_complete: bool
    retried: int
    seconds: float
    """The agent's time, over last attempts."""
    argument_characters: int
    tool_calls: dict[str, int]
    tool_errors: dict[str, int]
    stop_reasons: dict[str, int]
    per_trial: PerTrial


def figures(rows: Sequence[TrialRow], ended: Mapping[str, Tally]) -> Figures:
    """Return the counts, rates and spend of some trials. `ended` has the tallies of the same rows."""
    statuses = Counter(row.status for row in rows)
    tasks = [tally for tally in ended.values() if tally.decided]
    rates = {task: tally.rate for task, tally in ended.items() if tally.decided}
    pass_at_k, pass_all_k = _chances(tasks)
    decided = [row for row in rows if row.decided]
    spend = Spend.total(_whole_spends(rows))
    successes, failures = (sum(row.edit_successes for row in decided), sum(row.edit_failures for row in decided))
    return Figures(
        planned=len(rows),
        passed=statuses["passed"],
        failed=statuses["failed"],
        error=statuses["error"],
        pending=statuses["pending"],
        pass_rate=fmean(rates.values()) if rates else None,
        pass_rate_all=fmean(tally.rate_if(errors_pass=False) for tally in ended.values()) if ended else None,
        interval=rate_interval(Sample.of(list(rates.values()))) if rates else None,
        tasks=len(rates),
        rate_with_errors=_rate_with_errors(list(ended.values())) if statuses["error"] else None,
        pass_by_try=_by_try(decided),
        pass_at_k=pass_at_k,
        pass_all_k=pass_all_k,
        tasks_at_k={k: sum(task.decided >= k for task in tasks) for k in pass_at_k},
        cost_per_solved=_per_solved([tally.cost_usd for tally in tasks], tasks),
        tokens_per_solved=_per_solved([tally.tokens for tally in tasks], tasks),
        causes=dict(Counter(row.cause for row in decided if row.cause).most_common()),
        always_passing=sum(rate == 1 for rate in rates.values()),
        always_failing=sum(rate == 0 for rate in rates.values()),
        flaky=tuple(sorted(task for task, rate in rates.items() if 0 < rate < 1)),
        verified=sum(bool(row.verified) for row in decided),
        edit_used=sum("edit" in row.calls_by_kind for row in decided),
        edit_successes=successes,
        edit_failures=failures,
        edit_success_rate=successes / (successes + failures) if successes + failures else None,
        usage=spend.usage,
        cost_usd=spend.cost_usd,
        usage_complete=spend.complete,
        retried=sum(row.attempts > 1 for row in rows),
        seconds=sum(row.seconds for row in rows),
        argument_characters=sum(row.argument_characters for row in decided),
        tool_calls=_summed(row.tool_calls for row in decided),
        tool_errors=_summed(row.tool_errors for row in decided),
        stop_reasons=Counter(row.stop_reason for row in decided if row.stop_reason),
        per_trial=_per_trial(decided),
    )


def _rate_with_errors(tasks: Sequence[Tally]) -> tuple[float, float]:
    return fmean(t.rate_if(errors_pass=False) for t in tasks), fmean(t.rate_if(errors_pass=True) for t in tasks)


def _by_try(decided: Sequence[TrialRow]) -> dict[int, float]:
    """Return the pass rate after each number of tries. Tasks weigh equally, so the last equals the pass rate."""
    most = max((row.tries_allowed for row in decided), default=1)
    if most == 1:
        return {}
    tasks = defaultdict(list)
    for row in decided:
        tasks[row.task].append(row.passed_at_try or inf)
    return {n: fmean(fmean(at <= n for at in task) for task in tasks.values()) for n in range(1, most + 1)}


def _chances(tasks: Sequence[Tally]) -> tuple[dict[int, float], dict[int, float]]:
    """Return unbiased estimates of pass@k and pass^k, over all choices of k among each task's verdicts."""
    most = max((task.decided for task in tasks), default=0)
    at_least_one, every_one = {}, {}
    for k in (k for k in range(1, most + 1) if k <= 5 or k in (10, 100, most)):
        able = [task for task in tasks if task.decided >= k]
        at_least_one[k] = fmean([1 - comb(task.failed, k) / comb(task.decided, k) for task in able])
        every_one[k] = fmean([comb(task.passed, k) / comb(task.decided, k) for task in able])
    return at_least_one, every_one


def _per_solved(spent: Sequence[float | None], tasks: Sequence[Tally]) -> float | None:
    mean, solved = mean_of_all(spent), sum(task.rate for task in tasks)
    return mean * len(tasks) / solved if mean is not None and solved else None


def _whole_spends(rows: Sequence[TrialRow]) -> Iterable[Spend]:
    """Yield one summed spend for each combination of unknown parts, since adding thousands one by one is slow."""
    kinds = defaultdict(list)
    for row in rows:
        kinds[row.usage is None, row.cost_usd is None, row.usage_complete].append(row)
    for (no_usage, no_cost, complete), alike in kinds.items():
        tokens = {kind: sum(getattr(row.usage, kind, 0) for row in alike) for kind in Usage.model_fields}
        cost = sum(row.cost_usd or 0 for row in alike)
        yield Spend(usage=None if no_usage else Usage(**tokens), cost_usd=None if no_cost else cost, complete=complete)


def _per_trial(rows: Sequence[TrialRow]) -> PerTrial:
    spends = [row.last_attempt for row in rows]
    seen = [row for row in rows if row.observed]
    usages = [spend.usage for spend in spends if spend.usage]
    return PerTrial(
        input_tokens=_mean(usage.total - usage.output for usage in usages),
        output_tokens=_mean(usage.output for usage in usages),
        cost_usd=None
        if any(spend.usage and spend.cost_usd is None for spend in spends)
        else _mean(spend.cost_usd for spend in spends),
        seconds=_mean(row.seconds for row in rows),
        turns=_mean(row.last_attempt.calls for row in seen),
        tool_calls=_mean(sum(row.tool_calls.values()) for row in seen),
        calls_by_kind={kind: calls / len(seen) for kind, calls in _summed(r.calls_by_kind for r in seen).items()},
        argument_characters=_mean(row.argument_characters for row in seen),
        files_matched=_mean(row.files_matched for row in rows),
        indent_score=_mean(row.indent_score for row in rows),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _summed(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total: dict[str, int] = defaultdict(int)
    for count in counts:
        for name, number in count.items():
            total[name] += number
    return dict(sorted(total.items()))
