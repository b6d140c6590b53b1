"""A run's report as one value. Its JSON is `report --json`, and every other form is drawn from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from statistics import fmean

from proctor.analysis.figures import Figures, figures
from proctor.analysis.trials import TrialRow, trial_row
from proctor.core.manifest import Checkout, HistoryEntry, Manifest, PlannedTask
from proctor.core.records import TrialRecord
from proctor.core.text import count
from proctor.core.values import Value
from proctor.core.variant import Variant

_DIFFICULTIES = ("easy", "medium", "hard", "nightmare")


class Group(Figures):
    """The trials of one variant that share a task, or a value of its metadata."""

    value: str
    difficulty_scores: tuple[float, float, float] | None
    """The least, the mean and the greatest among its tasks."""


class VariantRow(Figures):
    name: str
    agent: str
    model: str | None
    simulated: bool
    settings: Variant
    by: dict[str, tuple[Group, ...]]
    """Keyed by `task`, `category`, `mutation`, `difficulty` and `difficulty_score`."""


class Report(Value):
    run: str
    suite: str
    created: datetime
    ended: datetime | None
    """When the last trial got its verdict. None while any has none."""
    versions: dict[str, str]
    checkout: Checkout
    sandbox: str | None
    seed: int
    repeats: int
    planned: int
    passed: int
    failed: int
    error: int
    pending: int
    notes: tuple[str, ...]
    """What a reader must know before trusting the figures."""
    variants: tuple[VariantRow, ...]
    tasks: tuple[PlannedTask, ...]
    trials: tuple[TrialRow, ...]

    @property
    def complete(self) -> bool:
        """Whether nothing is left for `resume` to do."""
        return not self.error and not self.pending


def build(manifest: Manifest, records: Iterable[TrialRecord], history: Sequence[HistoryEntry]) -> Report:
    place = {planned.variant.name: index for index, planned in enumerate(manifest.variants)}
    rows = sorted(map(trial_row, records), key=lambda row: (row.task, place[row.variant], row.repeat))
    tasks = {task.id: task for task in manifest.tasks}
    variants = tuple(
        _variant_row(planned.variant, [row for row in rows if row.variant == planned.variant.name], tasks)
        for planned in manifest.variants
    )
    return Report(
        run=manifest.id,
        suite=manifest.suite,
        created=manifest.created,
        ended=max((row.ended for row in rows if row.ended), default=None) if all(r.decided for r in rows) else None,
        versions=manifest.versions,
        checkout=manifest.checkout,
        sandbox=manifest.sandbox,
        seed=manifest.seed,
        repeats=manifest.repeats,
        planned=len(rows),
        passed=sum(variant.passed for variant in variants),
        failed=sum(variant.failed for variant in variants),
        error=sum(variant.error for variant in variants),
        pending=sum(variant.pending for variant in variants),
        notes=tuple(_notes(manifest, rows, history)),
        variants=variants,
        tasks=manifest.tasks,
        trials=tuple(rows),
    )


def _variant_row(variant: Variant, rows: list[TrialRow], tasks: dict[str, PlannedTask]) -> VariantRow:
    by = {name: _groups(rows, tasks, value_of) for name, value_of in _BREAKDOWNS.items()}
    return VariantRow(
        **dict(figures(rows)),
        name=variant.name,
        agent=variant.agent,
        model=variant.model.ref if variant.model else None,
        simulated=variant.simulated,
        settings=variant,
        by={name: groups for name, groups in by.items() if groups},
    )


def _groups(
    rows: list[TrialRow], tasks: dict[str, PlannedTask], value_of: Callable[[PlannedTask], object]
) -> tuple[Group, ...]:
    members: dict[str, list[TrialRow]] = defaultdict(list)
    for row in rows:
        if (value := value_of(tasks[row.task])) is not None:
            members[str(value)].append(row)
    groups = []
    for value in sorted(members, key=lambda v: (_DIFFICULTIES.index(v) if v in _DIFFICULTIES else 9, v)):
        given = (tasks[task].metadata.get("difficulty_score") for task in {row.task for row in members[value]})
        scores = [score for score in given if isinstance(score, int)]
        spread = (min(scores), fmean(scores), max(scores)) if scores else None
        groups.append(Group(**dict(figures(members[value])), value=value, difficulty_scores=spread))
    return tuple(groups)


def _score_band(task: PlannedTask) -> str | None:
    score = task.metadata.get("difficulty_score")
    return ("0-2", "3-5", "6-8", "9+")[min(max(score, 0) // 3, 3)] if isinstance(score, int) else None


_BREAKDOWNS: dict[str, Callable[[PlannedTask], object]] = {
    "task": lambda task: task.id,
    "category": lambda task: task.metadata.get("category"),
    "mutation": lambda task: task.metadata.get("mutation"),
    "difficulty": lambda task: task.metadata.get("difficulty"),
    "difficulty_score": _score_band,
}


def _notes(manifest: Manifest, rows: Sequence[TrialRow], history: Sequence[HistoryEntry]) -> Iterable[str]:
    if manifest.refusal:
        yield f"The run never started. {manifest.refusal}"
    if simulated := sorted({m.ref for p in manifest.variants for m in p.variant.models if m.simulated}):
        yield (
            f"Simulated: {', '.join(simulated)}. A simulated model acts out the known answers. Its figures show that "
            "the set-up works, and say nothing about any real model or tool."
        )
    yield from dict.fromkeys(caveat for row in rows for caveat in row.caveats)
    if any(planned.tasks is not None for planned in manifest.variants):
        yield "The variants have different tasks, so their pass rates are not of the same work."
    if partial := sum(not row.usage_complete for row in rows):
        yield f"The usage of {count(partial, 'trial')} is unknown in whole or in part, so totals are lower bounds."
    regrades = [entry.action for entry in history if entry.action in ("regrade", "regraded")]
    if regrades and regrades[-1] == "regrade":
        yield "A regrade was cut short, so verdicts may come from two sets of rules. Run `proctor regrade` again."
    if history and history[-1].action == "stopped":
        yield f"The run stopped early: {history[-1].details.get('reason')}"
