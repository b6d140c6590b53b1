"""Deciding whether a run passes a CI gate. The result is stored as summary.json."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Literal

from pydantic import Field

from proctor.analysis.baselines import Baseline, Cost, gated
from proctor.analysis.figures import figures
from proctor.analysis.intervals import ALPHA
from proctor.analysis.regressions import Counts, can_show_a_drop, chances_of_drop, least_chance_for_one
from proctor.analysis.report import Report
from proctor.analysis.skill_gates import refuse_uncheckable, score_failures, score_regressions
from proctor.analysis.skills import evals_of
from proctor.analysis.tallies import tallies
from proctor.analysis.trials import TrialRow
from proctor.core.text import count, some
from proctor.core.values import Settings, Value
from proctor.core.variant import Variant

_ROUNDING = 1e-9
_FINDINGS = 5


class Thresholds(Settings):
    min_task_rate: float | None = Field(default=None, ge=0, le=1)
    min_pass_rate: float | None = Field(default=None, ge=0, le=1)
    min_score: float | None = Field(default=None, ge=0, le=1)
    """Each skill's share of assertions passed."""
    min_gain: float | None = Field(default=None, ge=-1, le=1)
    """Each skill's gain in that share over its control."""
    max_cost_increase: float | None = Field(default=None, ge=0)
    """A share of the baseline's cost."""


class TaskResult(Value):
    """One task under one variant."""

    task: str
    variant: str
    tier: str
    status: Literal["pass", "fail", "error"]
    """`error` is a task with trials that have no verdict, and that they could still save."""
    reason: str
    findings: tuple[str, ...]
    passed: int
    failed: int
    error: int
    pending: int
    baseline_rate: float | None
    p: float | None
    seconds: float

    @property
    def gates(self) -> bool:
        return self.tier == "required"

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.error + self.pending


class VariantResult(Value):
    """One variant's result over its required tasks."""

    name: str
    pass_rate: float | None
    pass_rate_all: float | None = None
    pass_all_k: dict[int, float]
    baseline_rate: float | None
    p: float | None
    failures: tuple[str, ...]
    baseline: str | None = None
    """The baseline's variant that it is compared with."""
    cost_usd: float | None = None
    """The mean of a trial, over the tasks on which both runs have a verdict."""
    baseline_cost_usd: float | None = None


class Gate(Value):
    status: Literal["pass", "fail", "skip"]
    reason: str
    exit_code: int
    trigger: str | None = None
    """Why it ran."""
    changed_files: tuple[str, ...] | None = None
    run: str | None = None
    notes: tuple[str, ...] = ()
    variants: tuple[VariantResult, ...] = ()
    results: tuple[TaskResult, ...] = ()


def judge(report: Report, thresholds: Thresholds, baseline: Report | None, stopped: str | None) -> Gate:
    """Judge a run. It passes or fails only if no error, its own or the baseline's, could overturn that.

    Raises `BadInput` for a baseline that pairs with nothing.
    """
    refuse_uncheckable(report.skills.roles.values() if report.skills else (), thresholds.min_score, thresholds.min_gain)
    paired = Baseline(baseline, gated(report), report.tasks) if baseline else None
    shares = [_Share(report, variant, thresholds, paired) for variant in gated(report)]
    results = tuple(result for share in shares for result in share.results())
    variants = tuple(share.overall() for share in shares)
    label = {share.name: f"{share.name}: " if len(shares) > 1 else "" for share in shares}
    if failures := [label[share.name] + failure for share in shares for failure in share.failures()]:
        code, reason = 1, some(failures, between="; ")
    elif stopped or not report.complete:
        cause = stopped or next((row.error for row in report.trials if row.error), "the run was cut short")
        code, reason = 3, f"no verdict in {count(report.error + report.pending, 'trial')}: {cause}"
    elif paired and (errors := paired.report.error) and _could_fail(report, thresholds, paired):
        code, reason = 3, f"the baseline's {count(errors, 'error')} could hide a regression. Resume the baseline"
    elif unknown := [label[share.name] + why for share in shares for why in share.unknown_costs()]:
        code, reason = 3, f"--max-cost-increase cannot be checked: {some(unknown, between='; ')}"
    else:
        required = len({result.task for result in results if result.gates})
        code, reason = 0, f"{count(required, 'required task')} met the gate" if required else "no task is required"
    notes = [*report.notes, *(label[share.name] + note for share in shares for note in share.notes())]
    return Gate(
        status="fail" if code else "pass",
        reason=reason,
        exit_code=code,
        notes=(*notes, *(paired.notes() if paired else ())),
        variants=variants,
        results=results,
    )


def _could_fail(report: Report, thresholds: Thresholds, baseline: Baseline) -> bool:
    """Say whether the gate would fail had every error of the baseline passed."""
    shares = (_Share(report, variant, thresholds, baseline, baseline_errors_pass=True) for variant in gated(report))
    return any(share.failures() for share in shares)


class _Share:
    """The gate's rules, applied to one variant's trials and to those of its baseline.

    So that an outage can never fail a gate, the run's errors count as passes, and the baseline's as failures.
    """

    def __init__(
        self,
        report: Report,
        variant: Variant,
        thresholds: Thresholds,
        baseline: Baseline | None,
        *,
        baseline_errors_pass: bool = False,
    ) -> None:
        self.name, self._thresholds = variant.name, thresholds
        self._earlier = baseline.earlier.get(self.name) if baseline else None
        self._evals = evals_of(report.tasks)
        self._skill_failures = [*score_failures(report, self.name, thresholds.min_score, thresholds.min_gain)]
        if baseline and self._earlier:
            self._skill_failures += score_regressions(report, self.name, baseline.report, self._earlier.variant.name)
        self._variants, self._tiers = len(gated(report)), {task.id: task.tier for task in report.tasks}
        self._rows: dict[str, list[TrialRow]] = defaultdict(list)
        for row in (row for row in report.trials if row.variant == self.name):
            self._rows[row.task].append(row)
        self._required = [task for task in self._rows if self._tiers[task] == "required"]
        earlier = self._earlier.tasks if self._earlier else {}
        self._before = {
            task: tally.counting_errors(as_passes=baseline_errors_pass)
            for task, tally in earlier.items()
            if tally.decided or baseline_errors_pass
        }
        self._compared = {
            task: Counts(self._unfailed(task), len(self._rows[task]), self._before[task])
            for task in self._required
            if task in self._before
        }
        self._chances = chances_of_drop(self._compared, self._variants) if self._compared else None
        self._is_blind = bool(self._compared) and not can_show_a_drop(self._compared, self._variants)
        self._costs = self._costs_before_and_now(variant)

    def results(self) -> Iterator[TaskResult]:
        for task, rows in self._rows.items():
            statuses = Counter[str](row.status for row in rows)
            undecided = sum(not row.decided for row in rows)
            failure = self._failure(task)
            findings = (finding for row in rows for finding in ((row.error,) if row.error else row.findings))
            yield TaskResult(
                task=task,
                variant=self.name,
                tier=self._tiers[task],
                status="fail" if failure else "error" if undecided else "pass",
                reason=failure or (f"has no verdict in {count(undecided, 'trial')}" if undecided else ""),
                findings=tuple(dict.fromkeys(findings))[:_FINDINGS],
                **{status: statuses[status] for status in ("passed", "failed", "error", "pending")},
                baseline_rate=self._before[task].rate if task in self._before else None,
                p=self._chances.by_task.get(task) if self._chances else None,
                seconds=sum(row.seconds for row in rows),
            )

    def overall(self) -> VariantResult:
        rows = [row for task in self._required for row in self._rows[task]]
        found = figures(rows, tallies(rows)) if rows else None
        before = fmean(counts.before.rate for counts in self._compared.values()) if self._compared else None
        least, failures = self._thresholds.min_pass_rate, []
        if least and rows and (best := fmean(map(self._best_rate, self._required))) < least - _ROUNDING:
            failures.append(f"the pass rate is {best:.1%}, under the threshold of {least:.1%}")
        if self._chances and self._chances.overall < ALPHA:
            now = fmean(map(self._best_rate, self._compared))
            failures.append(f"the pass rate regressed from {before:.1%} to {now:.1%} (p = {self._chances.overall:.2g})")
        failures += [*self._skill_failures, *self._cost_failures()]
        return VariantResult(
            name=self.name,
            pass_rate=found.pass_rate if found else None,
            pass_rate_all=found.pass_rate_all if found else None,
            pass_all_k=found.pass_all_k if found else {},
            baseline_rate=before,
            p=self._chances.overall if self._chances else None,
            failures=tuple(failures),
            baseline=self._earlier.variant.name if self._earlier else None,
            baseline_cost_usd=self._costs[0].known if self._costs else None,
            cost_usd=self._costs[1].known if self._costs else None,
        )

    def failures(self) -> list[str]:
        of_tasks = (f"{task} {failure}" for task in self._required if (failure := self._failure(task)))
        return [*self.overall().failures, *of_tasks]

    def notes(self) -> Iterator[str]:
        if self._earlier and (new := [task for task in self._required if task not in self._before]):
            yield f"The baseline has no verdict on {some(new)}, so thresholds alone apply there."
        if self._is_blind:
            yield (
                "There are too few trials to show a drop from this baseline, so the tasks that always passed in it "
                "must meet the thresholds instead. Add repeats."
            )
        elif self._compared and least_chance_for_one(self._compared, self._variants) >= ALPHA:
            yield "With so few repeats, one broken task cannot be told from noise. Add repeats, or --min-task-rate."

    def unknown_costs(self) -> Iterator[str]:
        """Yield why the limit on cost, if there is one, cannot be checked."""
        if self._costs and self._thresholds.max_cost_increase is not None:
            for whose, cost in zip(("the baseline's", "this run's"), self._costs, strict=True):
                if cost.unknown:
                    yield f"{whose} cost is unknown on {some(cost.unknown)}"

    def _costs_before_and_now(self, variant: Variant) -> tuple[Cost, Cost] | None:
        if not self._earlier:
            return None
        before, now = self._earlier.tasks, tallies(row for rows in self._rows.values() for row in rows)
        shared = [task for task in now if now[task].decided and task in before and before[task].decided]
        if not shared:
            return None
        return (
            Cost.of(self._earlier.variant, {task: before[task] for task in shared}),
            Cost.of(variant, {task: now[task] for task in shared}),
        )

    def _cost_failures(self) -> Iterator[str]:
        limit = self._thresholds.max_cost_increase
        # The trials that an outage left without a verdict could bring the mean down again.
        is_finished = all(row.decided for rows in self._rows.values() for row in rows)
        if limit is None or not is_finished or not self._costs or (before := self._costs[0].known) is None:
            return
        if (now := self._costs[1].at_least) > before * (1 + limit + _ROUNDING):
            rise = f" by {now / before - 1:.1%}," if before else ""
            yield f"a trial's cost rose{rise} from ${before:.4g} to ${now:.4g}, over the limit of {limit * 100:g}%"

    def _failure(self, task: str) -> str | None:
        passed, least = sum(row.status == "passed" for row in self._rows[task]), self._least_rate(task)
        score = f"passed {passed} of {len(self._rows[task])}"
        if self._is_query(task):
            if least and self._best_rate(task) <= 0.5:
                return f"{score}, and a trigger query must pass most of its runs"
        elif self._best_rate(task) < least - _ROUNDING:
            return f"{score}, under the threshold of {least:.0%}"
        if self._chances and (p := self._chances.by_task.get(task, 1)) < ALPHA:
            before = self._before[task]
            return f"regressed: {score}, and {before.passed} of {before.decided} in the baseline (p = {p:.2g})"
        return None

    def _least_rate(self, task: str) -> float:
        """Return the pass rate that a task needs. It is 1 unless a threshold or the baseline judges the task."""
        if self._thresholds.min_task_rate is not None:
            return self._thresholds.min_task_rate
        of_scores = () if self._is_query(task) else (self._thresholds.min_score, self._thresholds.min_gain)
        has_overall = any(least is not None for least in (self._thresholds.min_pass_rate, *of_scores))
        in_overall = has_overall and self._tiers[task] == "required"
        # A baseline that nothing could fall short of must not leave a gate that cannot fail.
        by_baseline = task in self._compared and not (self._is_blind and self._before[task].rate == 1)
        return 0 if in_overall or by_baseline else 1

    def _is_query(self, task: str) -> bool:
        return task in self._evals and self._evals[task].should_trigger is not None

    def _unfailed(self, task: str) -> int:
        return sum(row.status != "failed" for row in self._rows[task])

    def _best_rate(self, task: str) -> float:
        return self._unfailed(task) / len(self._rows[task])
