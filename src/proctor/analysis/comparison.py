"""The result of `proctor compare`, within one run or across two."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from proctor.analysis import sentences
from proctor.analysis.checks import CheckResult, check_names, check_result, check_tallies
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.pairs import Effect, Pair
from proctor.analysis.report import DIFFERENT_TASKS, Report, VariantRow
from proctor.analysis.setups import settings_of
from proctor.analysis.tallies import Tally, tallies
from proctor.core.errors import BadInput
from proctor.core.identity import counterparts
from proctor.core.manifest import PlannedTask
from proctor.core.text import count, some
from proctor.core.values import Value

_IMPORTED = (
    "A stored report has no hashes, so tasks are paired by their names and the names of their files. "
    "Check that both sides had the same fixtures. Its times may include the agent's start and the grading."
)


class Difference(Value):
    """A part of the set-up that is not the same on both sides. None is unset."""

    of: str
    """`run`, or the pair of variants."""
    setting: str
    a: str | None
    b: str | None


class Comparison(Value):
    verdict: str
    effects: tuple[Effect, ...] = ()
    """Of the factors of one run."""
    pairs: tuple[Pair, ...]
    differences: tuple[Difference, ...]
    checks: tuple[CheckResult, ...] = ()
    changed_tasks: tuple[str, ...] = ()
    """In both runs, but with different hashes, so left out."""
    unshared_tasks: tuple[str, ...] = ()
    """In one run only."""
    notes: tuple[str, ...]


class Side(NamedTuple):
    """One of the two runs being compared, with its chosen variants."""

    label: str
    report: Report
    variants: Sequence[VariantRow]
    providers: dict[str, str]
    is_imported: bool = False
    """Whether it is another runner's report, which has no hashes of its tasks."""

    def name_of(self, variant: VariantRow) -> str:
        return f"{variant.name} ({self.label})"

    def tallies_of(self, variant: VariantRow) -> dict[str, Tally]:
        return tallies(row for row in self.report.trials if row.variant == variant.name)


def within(side: Side) -> Comparison:
    """Compare the chosen variants of one run.

    The pairs are the report's own, so choosing variants after seeing the results never shrinks the correction.
    """
    settings = {variant.name: settings_of(variant.settings) for variant in side.variants}
    pairs = [pair for pair in side.report.pairs if pair.a in settings and pair.b in settings]
    if not pairs and side.is_imported:
        return Comparison(verdict=side.report.verdict, pairs=(), differences=(), notes=tuple(_notes(side)))
    if not pairs:
        raise BadInput(f"{side.label}: has no two variants that share a task. Name a second run to compare it with.")
    differences = (d for p in pairs for d in _differences(f"{p.a} and {p.b}", settings[p.a], settings[p.b]))
    effects, notes = side.report.effects, [*_notes(side)]
    if len(settings) < len(side.report.variants):
        of_others = {warning for pair in (*effects, *side.report.pairs) for warning in pair.warnings}
        effects = found if sentences.is_matrix(found := side.report.effects_among(list(settings))) else ()
        notes = [note for note in notes if note not in of_others]
        notes += (warning for pair in effects or pairs for warning in pair.warnings)
        if effects:
            notes.append("The effects are of the chosen variants alone. A choice made on the results overstates them.")
    return Comparison(
        verdict=sentences.of_run(effects, pairs),
        effects=effects,
        pairs=tuple(pairs),
        differences=tuple(differences),
        checks=tuple(check.among(settings) for check in side.report.checks),
        notes=tuple(notes),
    )


def across(a: Side, b: Side) -> Comparison:
    """Compare each variant with its counterpart in the other run, on the tasks that did not change.

    If no variant has a counterpart, every variant of one run is compared with every variant of the other.
    """
    if has_import := a.is_imported or b.is_imported:
        a, b = (side._replace(report=side.report.unbatched()) for side in (a, b))
    tasks_a, tasks_b = ({task.id: task for task in side.report.tasks} for side in (a, b))
    both = [(tasks_a[task], tasks_b[task]) for task in tasks_a if task in tasks_b]
    reinstalled = {} if has_import else _reinstalled(both)
    same = [x.id for x, y in both if x.identity == y.identity or x.id in reinstalled]
    shared = _alike_by_name(both) if has_import else same
    changed = sorted((tasks_a.keys() & tasks_b.keys()) - set(shared))
    if not shared:
        why = f"{some(changed)} changed in between" if changed else "no task's name is in both"
        why = next((f"one has the grading {x.rules}, the other {y.rules}" for x, y in both if x.rules != y.rules), why)
        raise BadInput(f"{a.label} and {b.label} share no task: {why}. Run both on the same tasks.")
    every = list(product(a.variants, b.variants))
    found = counterparts([x.settings for x in a.variants], [y.settings for y in b.variants])
    chosen = [(x, y) for x, y in every if y.name in found and found[y.name].old.name == x.name] or every
    matchups = [_matchup(a, x, b, y, shared) for x, y in chosen]
    pairs, checks = compare(matchups), tuple(_checks(a, b, shared, matchups))
    differences = [] if has_import else [*_differences("run", _circumstances(a), _circumstances(b))]
    for pair, (x, y) in zip(pairs, chosen, strict=True):
        differences += _differences(f"{pair.a} and {pair.b}", settings_of(x.settings), settings_of(y.settings))
    unshared = sorted(tasks_a.keys() ^ tasks_b.keys())
    paired = {name for pair in pairs for name in (pair.a, pair.b)}
    left_out = {
        "they changed between the runs": changed,
        "only one run has them": unshared,
        "one run lacks the check or has it with other settings, for some or all tasks": [
            *dict.fromkeys(repr(name) for x, y in both for name, _ in sorted(x.checks.items() ^ y.checks.items()))
        ],
        "the other run has no variant like them": [
            name for side in (a, b) for name in map(side.name_of, side.variants) if name not in paired
        ],
    }
    notes = [f"{side.label}: {note}" for side in (a, b) for note in _notes(side)]
    if has_import:
        notes += (f"{side.label}: {side.report.verdict}" for side in (a, b) if side.is_imported)
        notes.append(_IMPORTED)
    for why in dict.fromkeys(reinstalled.values()):
        notes.append(f"{why}: {some([task for task in reinstalled if reinstalled[task] == why])}.")
    notes += [f"Left out, as {why}: {some(names)}." for why, names in left_out.items() if names]
    return Comparison(
        verdict=sentences.of_separate_pairs(pairs),
        pairs=pairs,
        differences=tuple(differences),
        checks=checks,
        changed_tasks=tuple(changed),
        unshared_tasks=tuple(unshared),
        notes=(*notes, *(warning for pair in pairs for warning in pair.warnings)),
    )


def _alike_by_name(both: Sequence[tuple[PlannedTask, PlannedTask]]) -> list[str]:
    """Return the tasks that have a file's name in common, or none if most have not."""
    alike = [x.id for x, y in both if not (x.files and y.files) or set(x.files) & set(y.files)]
    # Generated sets use the same ids for other tasks, and a few may have drawn the same file.
    return alike if 2 * len(alike) > len(both) else []


def _reinstalled(both: Sequence[tuple[PlannedTask, PlannedTask]]) -> dict[str, str]:
    """Return the tasks that differ only in the files installed for the agent, such as a skill, each with a note."""
    found = {}
    all_changed = all(x.given_hash != y.given_hash for x, y in both)
    for x, y in ((x, y) for x, y in both if x.given_hash != y.given_hash):
        if x.parts and y.parts:
            if {part for part, _ in x.parts.items() ^ y.parts.items()} == {"install"}:
                found[x.id] = "Compared with different files installed for the agent, and otherwise unchanged"
        elif (x.prompt, x.files) == (y.prompt, y.files):
            # Version 0.1 did not hash a task's parts. An edited skill of a suite changes all of its tasks at once.
            parts = x.parts or y.parts
            if "install" in parts if parts else all_changed:
                found[x.id] = "Assumed to differ only in a skill, as one run is too old to say which parts changed"
    return found


def _checks(a: Side, b: Side, shared: Sequence[str], matchups: Sequence[Matchup]) -> Iterator[CheckResult]:
    """Compare each check on the tasks where it has the same settings in both runs."""
    theirs, wanted = {task.id: task.checks for task in b.report.tasks}, set(shared)
    alike = [
        task.model_copy(update={"checks": {n: h for n, h in task.checks.items() if theirs[task.id].get(n) == h}})
        for task in a.report.tasks
        if task.id in wanted
    ]
    results = [(side, check_tallies(side.report.trials, alike)) for side in (a, b)]
    for name in check_names(alike):
        by_variant = {
            side.name_of(variant): own[name][variant.name]
            for side, own in results
            for variant in side.variants
            if variant.name in own[name]
        }
        yield check_result(name, by_variant, by_variant, matchups)


def _matchup(a: Side, x: VariantRow, b: Side, y: VariantRow, shared: Sequence[str]) -> Matchup:
    left, right = a.tallies_of(x), b.tallies_of(y)
    tasks = {task: (left[task], right[task]) for task in shared if task in left and task in right}
    # A run that stopped on a lead, or grew for want of one, would fool the fixed test.
    sequential = any(side.report.sequential or side.report.grew_after_result(v.name) for side, v in ((a, x), (b, y)))
    return Matchup(a.name_of(x), b.name_of(y), tasks, sequential)


def _notes(side: Side) -> Iterator[str]:
    # A pair's figures are all of the tasks that it shares.
    yield from (note for note in side.report.notes if note != DIFFERENT_TASKS)
    if waiting := side.report.pending - side.report.not_needed:
        yield f"{count(waiting, 'trial')} still pending, so the figures may change."
    for variant in side.variants:
        if variant.settings.replay:
            yield f"{variant.name} is a replay: it cost nothing and waited for no model, so ignore its cost and time."
        if (funnel := variant.takeover) and funnel.rescued:
            passes = f"{funnel.rescued:,} of the {variant.passed:,} passes of {variant.name}"
            yield f"{passes} came with its teacher, {funnel.teacher}. The report gives the student's own rate."


def _circumstances(side: Side) -> dict[str, str]:
    report = side.report
    facts = {
        "suite": report.suite,
        "suite's commit": ", ".join(revision.commit for revision in report.revisions) or None,
        **report.versions,
        "sandbox": report.sandbox,
        "repeats": report.repeats,
        "seed": report.seed,
        "until_decided": report.sequential,
        "commit": report.checkout.commit,
        "uncommitted changes": report.checkout.dirty,
        **{f"provider {name}": url for name, url in side.providers.items()},
    }
    return {name: str(value) for name, value in facts.items() if value is not None}


def _differences(of: str, a: dict[str, str], b: dict[str, str]) -> Iterator[Difference]:
    return (Difference(of=of, setting=key, a=a.get(key), b=b.get(key)) for key in a | b if a.get(key) != b.get(key))
