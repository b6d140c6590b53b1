"""From a run's report to a gate's verdict. Its JSON is summary.json."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Literal

from pydantic import Field

from proctor.analysis.figures import figures
from proctor.analysis.intervals import ALPHA
from proctor.analysis.regressions import Counts, can_show_a_drop, chances_of_drop, least_chance_for_one
from proctor.analysis.report import Report
from proctor.analysis.tallies import Tally, tallies
from proctor.analysis.trials import TrialRow
from proctor.core.text import count, some
from proctor.core.values import Settings, Value

_ROUNDING = 1e-9
_FINDINGS = 5


class Thresholds(Settings):
    min_task_rate: float | None = Field(default=None, ge=0, le=1)
    min_pass_rate: float | None = Field(default=None, ge=0, le=1)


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
    """Over one variant's required tasks."""

    name: str
    pass_rate: float | None
    pass_rate_all: float | None = None
    pass_all_k: dict[int, float]
    baseline_rate: float | None
    p: float | None
    failures: tuple[str, ...]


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
    """Judge a run. It passes or fails only if no error, its own or the baseline's, could overturn that."""
    shares = [_Share(report, variant.name, thresholds, baseline) for variant in report.variants]
    results = tuple(result for share in shares for result in share.results())
    variants = tuple(share.overall() for share in shares)
    label = {share.name: f"{share.name}: " * (len(shares) > 1) for share in shares}
    if failures := [label[share.name] + failure for share in shares for failure in share.failures()]:
        code, reason = 1, some(failures, between="; ")
    elif stopped or not report.complete:
        cause = stopped or next((row.error for row in report.trials if row.error), "the run was cut short")
        code, reason = 3, f"no verdict in {count(report.error + report.pending, 'trial')}: {cause}"
    elif baseline and baseline.error and _could_fail(report, thresholds, baseline):
        code, reason = (
            3,
            f"the baseline's {count(baseline.error, 'error')} could hide a regression. Resume the baseline",
        )
    else:
        required = len({result.task for result in results if result.gates})
        code, reason = 0, f"{count(required, 'required task')} met the gate" if required else "no task is required"
    notes = [*report.notes, *(label[share.name] + note for share in shares for note in share.notes())]
    return Gate(
        status="fail" if code else "pass",
        reason=reason,
        exit_code=code,
        notes=(*notes, *_changed_since(baseline, report)),
        variants=variants,
        results=results,
    )


def _could_fail(report: Report, thresholds: Thresholds, baseline: Report) -> bool:
    """Say whether the gate would fail had every error of the baseline passed."""
    shares = (_Share(report, v.name, thresholds, baseline, baseline_errors_pass=True) for v in report.variants)
    return any(share.failures() for share in shares)


class _Share:
    """One variant's trials, beside the baseline's.

    So that an outage can never fail a gate, the run's errors count as passes, and the baseline's as failures.
    """

    def __init__(
        self,
        report: Report,
        name: str,
        thresholds: Thresholds,
        baseline: Report | None,
        *,
        baseline_errors_pass: bool = False,
    ) -> None:
        self.name, self._thresholds, self._has_baseline = name, thresholds, baseline is not None
        self._variants, self._tiers = len(report.variants), {task.id: task.tier for task in report.tasks}
        self._rows: dict[str, list[TrialRow]] = defaultdict(list)
        for row in (row for row in report.trials if row.variant == name):
            self._rows[row.task].append(row)
        self._required = [task for task in self._rows if self._tiers[task] == "required"]
        earlier = _earlier(baseline, name, alone=self._variants == 1) if baseline else {}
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
        return VariantResult(
            name=self.name,
            pass_rate=found.pass_rate if found else None,
            pass_rate_all=found.pass_rate_all if found else None,
            pass_all_k=found.pass_all_k if found else {},
            baseline_rate=before,
            p=self._chances.overall if self._chances else None,
            failures=tuple(failures),
        )

    def failures(self) -> list[str]:
        of_tasks = (f"{task} {failure}" for task in self._required if (failure := self._failure(task)))
        return [*self.overall().failures, *of_tasks]

    def notes(self) -> Iterator[str]:
        if self._has_baseline and (new := [task for task in self._required if task not in self._before]):
            yield f"The baseline has no verdict on {some(new)}, so thresholds alone apply there."
        if self._is_blind:
            yield "No result could show a drop from this baseline, so thresholds apply where it passed. Add repeats."
        elif self._compared and least_chance_for_one(self._compared, self._variants) >= ALPHA:
            yield "With so few repeats, one broken task cannot be told from noise. Add repeats, or --min-task-rate."

    def _failure(self, task: str) -> str | None:
        passed, least = sum(row.status == "passed" for row in self._rows[task]), self._least_rate(task)
        score = f"passed {passed} of {len(self._rows[task])}"
        if self._best_rate(task) < least - _ROUNDING:
            return f"{score}, under the threshold of {least:.0%}"
        if self._chances and (p := self._chances.by_task.get(task, 1)) < ALPHA:
            before = self._before[task]
            return f"regressed: {score}, and {before.passed} of {before.decided} in the baseline (p = {p:.2g})"
        return None

    def _least_rate(self, task: str) -> float:
        """Every trial must pass, unless something else judges the task."""
        if self._thresholds.min_task_rate is not None:
            return self._thresholds.min_task_rate
        in_overall = self._thresholds.min_pass_rate is not None and self._tiers[task] == "required"
        # A baseline that nothing could fall short of must not leave a gate that cannot fail.
        by_baseline = task in self._compared and not (self._is_blind and self._before[task].rate == 1)
        return 0 if in_overall or by_baseline else 1

    def _unfailed(self, task: str) -> int:
        return sum(row.status != "failed" for row in self._rows[task])

    def _best_rate(self, task: str) -> float:
        return self._unfailed(task) / len(self._rows[task])


def _earlier(baseline: Report, name: str, *, alone: bool) -> dict[str, Tally]:
    """A lone variant meets a lone one of any name, as a change of model renames it."""
    lone = alone and len(baseline.variants) == 1
    return tallies(row for row in baseline.trials if lone or row.variant == name)


def _changed_since(baseline: Report | None, report: Report) -> Iterator[str]:
    """They are compared all the same, since a changed skill or prompt is what a gate is for."""
    hashes = {task.id: task.hash for task in baseline.tasks} if baseline else {}
    if changed := [task.id for task in report.tasks if hashes.get(task.id, task.hash) != task.hash]:
        yield f"Changed since the baseline, and compared by name: {some(changed)}."
    if baseline and any(variant.simulated for variant in baseline.variants):
        yield "The baseline is of a simulated model."
