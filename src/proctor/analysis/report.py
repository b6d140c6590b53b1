"""A run's report as one value. Its JSON is `report --json`, and every other form is drawn from it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import combinations
from statistics import fmean

from pydantic import Field, PrivateAttr, computed_field

from proctor.analysis import sentences
from proctor.analysis.batches import SHARED_CONVERSATIONS, suite_tasks
from proctor.analysis.caveats import caveat_notes, simulation_notes
from proctor.analysis.checks import CheckResult, check_result, check_tallies, unknown_notes
from proctor.analysis.effects import effects
from proctor.analysis.factors import Design
from proctor.analysis.figures import Figures, figures
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.pairs import Effect, Pair
from proctor.analysis.regrades import regrade_notes
from proctor.analysis.scored import ScoredReport, scored_report
from proctor.analysis.sequential import EarlyStopping, is_sequential
from proctor.analysis.servers import server_notes
from proctor.analysis.skills import SkillReport, skill_report
from proctor.analysis.stages import Stages, Timing
from proctor.analysis.takeover import Funnel, funnel
from proctor.analysis.tallies import Tally, tallies
from proctor.analysis.trials import TrialRow, trial_row, unbatched
from proctor.core.manifest import Checkout, HistoryEntry, Manifest, PlannedTask
from proctor.core.records import TrialRecord
from proctor.core.revision import Revision
from proctor.core.text import count
from proctor.core.values import Value
from proctor.core.variant import Variant

_DIFFICULTIES = ("easy", "medium", "hard", "nightmare")

DIFFERENT_TASKS = "The variants have different tasks, so their pass rates are not of the same work."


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
    levels: dict[str, str] = {}
    """Its level of each factor that varies in the run."""
    takeover: Funnel | None
    scored: ScoredReport | None
    task_rates: dict[str, float]
    """The pass rate on each task that has a verdict."""
    unbatched: Figures | None = Field(default=None, exclude_if=lambda found: found is None)
    """In a run with batches, the same figures with each task of a batch as a trial."""
    _rows: Sequence[TrialRow] = PrivateAttr(())
    _tasks: dict[str, PlannedTask] = PrivateAttr({})

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def by(self) -> dict[str, tuple[Group, ...]]:
        """Keyed by `task`, `category`, `mutation`, `difficulty`, `difficulty_score` and `batch`.

        All but `batch` count each task of a batch by itself. It is slow on a large run.
        """
        rows = unbatched(self._rows)
        by = {name: _groups(rows, self._tasks, value_of) for name, value_of in _BREAKDOWNS.items()}
        by["batch"] = _groups([row for row in self._rows if row.member_rows], self._tasks, _BREAKDOWNS["task"])
        return {name: groups for name, groups in by.items() if groups}


class Report(Value):
    run: str
    suite: str
    created: datetime
    ended: datetime | None
    """When the last trial got its verdict. None while any has none."""
    versions: dict[str, str]
    checkout: Checkout
    revisions: tuple[Revision, ...] = Field(default=(), exclude_if=lambda revisions: not revisions)
    """The commits at which a suite from git or the Hub was read."""
    sandbox: str | None
    seed: int
    repeats: int
    planned: int
    passed: int
    failed: int
    error: int
    pending: int
    not_needed: int
    """Those of the pending trials that `until_decided` saved."""
    sequential: bool
    """Whether it was run with `until_decided`."""
    verdict: str
    """The answer, in one sentence, or one for each factor."""
    notes: tuple[str, ...]
    """What a reader must know before trusting the figures."""
    variants: tuple[VariantRow, ...]
    effects: tuple[Effect, ...] = ()
    """Every two levels of each factor."""
    pairs: tuple[Pair, ...]
    """Every two variants that share a task."""
    checks: tuple[CheckResult, ...] = ()
    """The named graders. An optional one has no part in any other figure."""
    skills: SkillReport | None = None
    """For a run of a skill's evals."""
    tasks: tuple[PlannedTask, ...]
    trials: tuple[TrialRow, ...]
    _design: Design = PrivateAttr(Design({}, {}))
    _matchups: Sequence[Matchup] = PrivateAttr(())
    _timings: dict[str, Timing] = PrivateAttr({})
    _suite_tasks: tuple[PlannedTask, ...] = PrivateAttr(())

    def unbatched(self) -> "Report":
        """Return a copy whose `tasks` and `trials` have each batch's tasks in its place."""
        return self.model_copy(update={"tasks": self._suite_tasks, "trials": tuple(unbatched(self.trials))})

    def grew_after_result(self, variant: str) -> bool:
        """Say whether a variant was given more trials once it had a result."""
        return self._timings.get(variant, Timing()).grew_after_result

    def effects_among(self, names: Sequence[str]) -> tuple[Effect, ...]:
        """Return the effects that only these variants show."""
        return effects(self._design, self._matchups, names, check_tallies(self.trials, self.tasks))

    @property
    def complete(self) -> bool:
        """Whether nothing is left for `resume` to do."""
        return not self.error and self.pending == self.not_needed


def build(manifest: Manifest, records: Iterable[TrialRecord], history: Sequence[HistoryEntry]) -> Report:
    rows = (trial_row(record, manifest.batches.get(record.task, ())) for record in records)
    return from_rows(manifest, rows, history)


def from_rows(manifest: Manifest, trials: Iterable[TrialRow], history: Sequence[HistoryEntry]) -> Report:
    place = {planned.variant.name: index for index, planned in enumerate(manifest.variants)}
    rows = sorted(trials, key=lambda row: (row.task, place[row.variant], row.repeat))
    members = tuple(suite_tasks(manifest))
    tasks = {task.id: task for task in (*manifest.tasks, *members)}
    shares = {name: [row for row in rows if row.variant == name] for name in place}
    ended = {name: tallies(share) for name, share in shares.items()}
    design = Design.of(manifest)
    variants = tuple(
        _variant_row(p.variant, design, shares[p.variant.name], ended[p.variant.name], tasks) for p in manifest.variants
    )
    early_stopping = _early_stopping(manifest, rows) if is_sequential(manifest.order) else None
    stages = Stages(manifest, rows)
    matchups = list(_matchups(shares, ended, early_stopping, stages))
    by_check = check_tallies(rows, manifest.tasks)
    pairs, found = compare(matchups), effects(design, matchups, list(place), by_check)
    checks = tuple(check_result(name, results, place, matchups) for name, results in by_check.items())
    not_needed = sum(
        variant.pending for variant in variants if early_stopping and not early_stopping.needs(variant.name)
    )
    finished = sum(row.decided for row in rows) + not_needed == len(rows)
    skills = skill_report(manifest, rows, matchups)
    verdict = sentences.of_run(found, pairs) if len(variants) > 1 else _lone_verdict(variants[0])
    report = Report(
        run=manifest.id,
        suite=manifest.suite,
        created=manifest.created,
        ended=max((row.ended for row in rows if row.ended), default=None) if finished else None,
        versions=manifest.versions,
        checkout=manifest.checkout,
        revisions=manifest.revisions,
        sandbox=manifest.sandbox,
        seed=manifest.seed,
        repeats=manifest.repeats,
        planned=len(rows),
        passed=sum(variant.passed for variant in variants),
        failed=sum(variant.failed for variant in variants),
        error=sum(variant.error for variant in variants),
        pending=sum(variant.pending for variant in variants),
        not_needed=not_needed,
        sequential=early_stopping is not None,
        verdict=(skills and skills.verdict) or verdict,
        notes=(
            *_notes(manifest, rows, history),
            *_batch_notes(variants),
            *((_resolved(v, shares[v.name]) for v in variants) if manifest.suite_format == "swe-bench" else ()),
            *stages.notes(sequential=not early_stopping and any(p.method == "sequential" for p in (*pairs, *found))),
            *unknown_notes(checks, rows),
            *_doubts(variants, found if sentences.is_matrix(found) else pairs, not_needed),
        ),
        variants=variants,
        effects=found,
        pairs=pairs,
        checks=checks,
        skills=skills,
        tasks=manifest.tasks,
        trials=tuple(rows),
    )
    report._design, report._matchups, report._suite_tasks = design, matchups, members
    report._timings = {name: stages.timing(name) for name in place}
    return report


def _early_stopping(manifest: Manifest, rows: Sequence[TrialRow]) -> EarlyStopping:
    early_stopping = EarlyStopping(manifest)
    for row in rows:
        early_stopping.note(row.key, row.status)
    return early_stopping


def _matchups(
    shares: dict[str, list[TrialRow]],
    ended: dict[str, dict[str, Tally]],
    early_stopping: EarlyStopping | None,
    stages: Stages,
) -> Iterable[Matchup]:
    planned = {name: {row.task for row in rows} for name, rows in shares.items()}
    for a, b in combinations(shares, 2):
        if not planned[a].isdisjoint(planned[b]):
            tasks = early_stopping.tested((a, b)) if early_stopping else [task for task in ended[a] if task in ended[b]]
            sides = {task: (ended[a][task], ended[b][task]) for task in tasks}
            yield Matchup(a, b, sides, early_stopping is not None, timing=stages.timing(a, b))


def _lone_verdict(variant: VariantRow) -> str:
    if variant.pass_rate is None or variant.interval is None:
        return f"{variant.name} has no verdict on any task yet."
    low, high = variant.interval
    tasks = count(variant.tasks, "task")
    verdict = f"{variant.name} passes {variant.pass_rate:.1%} on {tasks} (95% interval {low:.0%} to {high:.0%})"
    if variant.pass_rate_all != variant.pass_rate:
        verdict += f", or {variant.pass_rate_all:.1%} with {count(variant.error, 'error')} counted as failed"
    return f"{verdict}."


def _batch_notes(variants: Sequence[VariantRow]) -> Iterable[str]:
    rates = [
        f"{variant.name} passes {own.pass_rate:.1%} of {count(own.tasks, 'task')}"
        for variant in variants
        if (own := variant.unbatched) and own.pass_rate is not None
    ]
    if rates:
        yield f"A batch counts as one task, which passes only if all of its tasks do. Task by task, {'; '.join(rates)}."
        yield SHARED_CONVERSATIONS


def _doubts(variants: Sequence[VariantRow], pairs: Sequence[Pair], not_needed: int) -> Iterable[str]:
    if not_needed:
        yield (
            f"--until-decided did not need {count(not_needed, 'trial')}. Stopping on a lead tends to overstate it, so "
            "quote the comparison's sequential interval: the pass rates' own intervals do not allow for the stop."
        )
    for variant in variants:
        if variant.interval and variant.rate_with_errors:
            low, high = variant.rate_with_errors
            if low < variant.interval[0] or high > variant.interval[1]:
                yield (
                    f"{count(variant.error, 'error')} left out could put the pass rate of {variant.name} anywhere "
                    f"from {low:.0%} to {high:.0%}."
                )
    yield from (warning for pair in pairs for warning in pair.warnings)


def _variant_row(
    variant: Variant, design: Design, rows: list[TrialRow], ended: dict[str, Tally], tasks: dict[str, PlannedTask]
) -> VariantRow:
    members = unbatched(rows) if any(row.member_rows for row in rows) else None
    row = VariantRow(
        **dict(figures(rows, ended)),
        name=variant.name,
        agent=variant.agent,
        model=variant.model.ref if variant.model else None,
        simulated=variant.simulated,
        settings=variant,
        levels=dict(design.levels[variant.name]),
        takeover=funnel(variant, rows),
        scored=scored_report(rows, tasks.values()),
        task_rates={task: tally.rate for task, tally in ended.items() if tally.decided},
        unbatched=figures(members, tallies(members)) if members else None,
    )
    row._rows, row._tasks = rows, tasks
    return row


def _groups(
    rows: Sequence[TrialRow], tasks: dict[str, PlannedTask], value_of: Callable[[PlannedTask], object]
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
        found = figures(members[value], tallies(members[value]))
        groups.append(Group(**dict(found), value=value, difficulty_scores=spread))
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


def _resumed(entry: HistoryEntry) -> Iterable[str]:
    """Yield the notes on one command in a run's history, such as the scored tasks that it ran again."""
    if isinstance(notes := entry.details.get("notes"), list):
        yield from map(str, notes)
    if isinstance(afresh := entry.details.get("afresh"), list):
        yield f"Started afresh, with the earlier work and its spend left out: {', '.join(map(str, afresh))}."
    if isinstance(reopened := entry.details.get("reopened"), list):
        yield f"Resumed after they had ended: {', '.join(map(str, reopened))}."
    if isinstance(limits := entry.details.get("time_limits"), dict):
        for limit, tasks in Counter(limit for limit in limits.values() if isinstance(limit, int | float)).items():
            yield f"`resume` changed the time limit of {count(tasks, 'task')} to {limit:g} s."


def _resolved(variant: VariantRow, rows: Sequence[TrialRow]) -> str:
    """Give SWE-bench's own figure, in which every trial that did not pass counts against the variant."""
    # A further try is told that the hidden tests failed, which SWE-bench does not allow.
    later = sum((row.passed_at_try or 1) > 1 for row in rows)
    resolved, undecided = variant.passed - later, variant.error + variant.pending
    return (
        f"{variant.name} resolved {resolved:,} of {variant.planned:,} ({resolved / max(variant.planned, 1):.1%})."
        + (f" That counts {undecided:,} without a verdict as unresolved." if undecided else "")
        + (f" It counts only first tries, and {later:,} more passed at a later one." if later else "")
    )


def _notes(manifest: Manifest, rows: Sequence[TrialRow], history: Sequence[HistoryEntry]) -> Iterable[str]:
    if manifest.refusal:
        yield f"The run never started. {manifest.refusal}"
    if manifest.rerun_of:
        yield f"These are chosen trials of run {manifest.rerun_of}, run again. Their rates are not those of the suite."
    yield from simulation_notes([model for planned in manifest.variants for model in planned.variant.models])
    yield from manifest.all_notes
    yield from caveat_notes(rows)
    yield from server_notes(rows)
    if any(planned.tasks is not None for planned in manifest.variants):
        yield DIFFERENT_TASKS
    if partial := sum(not row.usage_complete for row in rows):
        yield f"The usage of {count(partial, 'trial')} is unknown in whole or in part, so totals are lower bounds."
    unanswered = (r.variant for r in rows if r.stop_reason == "context_overflow" and not r.last_attempt.calls)
    for variant, trials in Counter(unanswered).items():
        yield (
            f"In {count(trials, 'trial')} of {variant} the first request overflowed the model's context, so the agent "
            "had no turn and the untouched workspace was graded. Check the server's context size and max_output_tokens."
        )
    yield from dict.fromkeys(note for entry in history for note in _resumed(entry))
    for entry in history:
        if entry.action == "damaged":
            yield f"{entry.details.get('reason')} What that line recorded, such as a resume or a regrade, is unknown."
    yield from regrade_notes(history)
    if history and history[-1].action == "stopped":
        yield f"The run stopped early: {history[-1].details.get('reason')}"
