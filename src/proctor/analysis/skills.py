"""The results of a skill's evals: its gain, the assertions that do not discriminate, and its trigger rates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from proctor.analysis.intervals import Interval
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.pairs import Gap, Pair, Verdict
from proctor.analysis.sentences import p_clause
from proctor.analysis.tallies import Tally, tallies
from proctor.analysis.trials import CheckRow, TrialRow
from proctor.core.manifest import Manifest, PlannedTask
from proctor.core.skill_evals import FACTOR, OLD_SKILL, TRIGGER_CHECK, TRIGGERS, WITH_SKILL, WITHOUT_SKILL, SkillEval
from proctor.core.text import count
from proctor.core.values import Value


class Gain(Value):
    """The paired difference in the share of assertions passed, over the cases in which both have a verdict."""

    variant: str
    control: str
    skill: str | None
    """None for several skills together."""
    cases: int
    score: float | None
    control_score: float | None
    difference: float | None
    interval: Interval | None
    p: float | None
    """Corrected for the run's other gains of its kind, and with every error counted against the lead."""
    verdict: Verdict
    tokens: Gap | None
    cost_usd: Gap | None
    seconds: Gap | None
    errors: int
    sentence: str = ""


class Score(Value):
    """One variant's mean share of assertions passed on one skill's cases, each of which counts once."""

    variant: str
    skill: str
    cases: int
    score: float


class UntellingAssertion(Value):
    """An assertion that passes as often with the skill as in its control."""

    variant: str
    control: str
    task: str
    text: str
    rate: float


class Query(Value):
    variant: str
    task: str
    skill: str
    query: str
    should_trigger: bool
    runs: int
    """Those that were planned."""
    decided: int
    triggered: int
    passed: bool | None
    """Whether most runs were on the right side. None while those without a verdict could still decide that."""


class TriggerRate(Value):
    """How often a skill was loaded for the queries that should trigger it, or for those that should not."""

    variant: str
    skill: str
    should_trigger: bool
    queries: int
    passed: int
    undecided: int
    rate: float | None
    """The mean share of a query's runs in which the skill was loaded."""


class SkillReport(Value):
    roles: dict[str, str]
    """Which of `with_skill`, `without_skill`, `old_skill`, `triggers` and `old_triggers` each variant is."""
    scores: tuple[Score, ...]
    gains: tuple[Gain, ...]
    """For each variant with the skill, the gain over all its cases."""
    gains_by_skill: tuple[Gain, ...]
    untelling_assertions: tuple[UntellingAssertion, ...]
    triggers: tuple[TriggerRate, ...]
    queries: tuple[Query, ...]

    @property
    def verdict(self) -> str:
        """The skill's gains and trigger results in words. It is empty if there are neither."""
        decided = [
            query for query in self.queries if query.passed is not None and self.roles[query.variant] == TRIGGERS
        ]
        right = (
            f"{sum(bool(query.passed) for query in decided):,} of {len(decided):,} trigger queries go the right way."
        )
        return " ".join([*(gain.sentence for gain in self.gains), *([right] if decided else [])])


def skill_report(manifest: Manifest, rows: Sequence[TrialRow], matchups: Iterable[Matchup]) -> SkillReport | None:
    """Return the results of a skill's evals, or None if the run has none.

    `matchups` say on which tasks two variants are compared.
    """
    if not (roles := roles_of(manifest)):
        return None
    evals = evals_of(manifest.tasks)
    shares: dict[str, list[TrialRow]] = {name: [] for name in roles}
    for row in (row for row in rows if row.variant in roles and row.task in evals):
        shares[row.variant].append(row)
    scored = {name: assertion_tallies(share, evals) for name, share in shares.items()}
    whole = [
        replace(m, tasks={task: (scored[m.a][task], scored[m.b][task]) for task in m.tasks if task in scored[m.a]})
        for m in matchups
        if _is_beside_control(m, roles)
    ]
    skills = sorted({found.skill for found in evals.values() if found.assertions})
    parts = [
        (skill, replace(m, tasks={task: both for task, both in m.tasks.items() if evals[task].skill == skill}))
        for m in whole
        for skill in skills
    ]
    queries = tuple(_queries(shares, evals, {task.id: task.prompt for task in manifest.tasks}))
    return SkillReport(
        roles=roles,
        scores=tuple(_scores(scored, evals)),
        gains=gains([(skills[0] if len(skills) == 1 else None, m) for m in whole], evals),
        gains_by_skill=gains(parts, evals),
        untelling_assertions=tuple(found for m in whole for found in _untelling(m, shares, evals)),
        triggers=tuple(_trigger_rates(queries)),
        queries=queries,
    )


def roles_of(manifest: Manifest) -> dict[str, str]:
    """Return each variant's part in a skill's evals. In a run of other tasks, the factor's name is a user's own."""
    roles = {p.variant.name: p.levels[FACTOR] for p in manifest.variants if FACTOR in p.levels}
    return roles if roles and evals_of(manifest.tasks) else {}


def evals_of(tasks: Iterable[PlannedTask]) -> dict[str, SkillEval]:
    return {task.id: found for task in tasks if (found := SkillEval.of(task))}


def assertion_tallies(rows: Iterable[TrialRow], evals: Mapping[str, SkillEval]) -> dict[str, Tally]:
    """Tally one variant's cases in assertions and not in trials, so that a tally's rate is the case's mean score."""
    cases = [row for row in rows if row.task in evals and evals[row.task].assertions]
    passes = Counter[str]()
    for row in (row for row in cases if row.decided):
        passes[row.task] += sum(bool(check.passed) for check in assertion_results(row, evals[row.task]))
    found = {}
    for task, trials in tallies(cases).items():
        each, passed = len(evals[task].assertions), passes[task]
        found[task] = trials._replace(passed=passed, failed=trials.decided * each - passed, error=trials.error * each)
    return found


def gains(matchups: Sequence[tuple[str | None, Matchup]], evals: Mapping[str, SkillEval]) -> tuple[Gain, ...]:
    """Compare matchups of `assertion_tallies`, each with the name of its skill."""
    found = []
    for (skill, matchup), pair in zip(matchups, compare([matchup for _, matchup in matchups]), strict=True):
        errors = sum((a.error + b.error) // len(evals[task].assertions) for task, (a, b) in matchup.tasks.items())
        shared = pair.model_dump(include={"difference", "interval", "p", "verdict", "tokens", "cost_usd", "seconds"})
        names = {"variant": pair.a, "control": pair.b, "skill": skill, "sentence": _sentence(pair, errors)}
        found.append(
            Gain(**shared, **names, cases=pair.tasks, score=pair.a_rate, control_score=pair.b_rate, errors=errors)
        )
    return tuple(found)


def _is_beside_control(matchup: Matchup, roles: Mapping[str, str]) -> bool:
    """Say whether two variants differ only in the skill. Their names then differ only in its level."""
    role, other = roles.get(matchup.a), roles.get(matchup.b)
    if role != WITH_SKILL or other not in (WITHOUT_SKILL, OLD_SKILL):
        return False
    return matchup.a.removeprefix(WITH_SKILL) == matchup.b.removeprefix(other)


def _sentence(pair: Pair, errors: int) -> str:
    if pair.difference is None or pair.interval is None or pair.p is None:
        return f"{pair.a} and {pair.b} cannot be compared yet, as no case is finished for both."
    low, high = (end * 100 for end in pair.interval)
    test = p_clause(pair.p)
    if errors and pair.difference:
        test += f" with {count(errors, 'error')} counted against the lead"
    kind = "sequential 95% interval" if pair.method == "sequential" else "95% interval"
    finding = {"a_better": "is better than", "b_better": "is worse than"}.get(
        pair.verdict, "is not clearly different from"
    )
    tokens = f", at {pair.tokens.difference:+,.0f} tokens a trial" if pair.tokens and pair.tokens.complete else ""
    return (
        f"{pair.a} {finding} {pair.b}: it passes {pair.a_rate:.1%} of assertions against {pair.b_rate:.1%}, a gain of "
        f"{pair.difference * 100:+.1f} points on {count(pair.tasks, 'case')} ({kind} {low:+.1f} to {high:+.1f}, {test})"
        f"{tokens}."
    )


def _scores(scored: Mapping[str, Mapping[str, Tally]], evals: Mapping[str, SkillEval]) -> Iterator[Score]:
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for variant, cases in scored.items():
        for task, tally in cases.items():
            if tally.decided:
                rates[variant, evals[task].skill].append(tally.rate)
    return (Score(variant=v, skill=skill, cases=len(found), score=fmean(found)) for (v, skill), found in rates.items())


def assertion_results(row: TrialRow, case: SkillEval) -> list[CheckRow]:
    """Return the result of each of a case's assertions in a trial that has a verdict.

    All fail where the judge was not asked, as for work that was too large to keep.
    """
    checks = {check.name: check for check in reversed(row.checks)}
    unjudged = "; ".join(row.findings)
    return [checks.get(text) or CheckRow(name=text, passed=False, detail=unjudged) for text in case.assertions]


def _untelling(
    matchup: Matchup, shares: Mapping[str, Sequence[TrialRow]], evals: Mapping[str, SkillEval]
) -> Iterator[UntellingAssertion]:
    results: dict[tuple[str, str], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row in (*shares[matchup.a], *shares[matchup.b]):
        if row.decided and row.task in matchup.decided:
            for check in assertion_results(row, evals[row.task]):
                results[row.task, check.name][row.variant].append(bool(check.passed))
    for (task, text), sides in results.items():
        if (rate := fmean(sides[matchup.a])) == fmean(sides[matchup.b]):
            yield UntellingAssertion(variant=matchup.a, control=matchup.b, task=task, text=text, rate=rate)


def _queries(
    shares: Mapping[str, Sequence[TrialRow]], evals: Mapping[str, SkillEval], prompts: Mapping[str, str]
) -> Iterator[Query]:
    runs: dict[tuple[str, str], list[TrialRow]] = defaultdict(list)
    for row in (row for share in shares.values() for row in share if evals[row.task].should_trigger is not None):
        runs[row.variant, row.task].append(row)
    for (variant, task), rows in runs.items():
        should = bool(evals[task].should_trigger)
        # The trigger's own check, as a grader of the experiment may fail the trial for another reason.
        loaded = [
            c.passed == should for r in rows for c in r.checks if c.name == TRIGGER_CHECK and c.passed is not None
        ]
        right, wrong = loaded.count(should), loaded.count(not should)
        yield Query(
            variant=variant,
            task=task,
            skill=evals[task].skill,
            query=prompts[task],
            should_trigger=should,
            runs=len(rows),
            decided=len(loaded),
            triggered=sum(loaded),
            passed=True if 2 * right > len(rows) else False if 2 * wrong >= len(rows) else None,
        )


def _trigger_rates(queries: Iterable[Query]) -> Iterator[TriggerRate]:
    groups: dict[tuple[str, str, bool], list[Query]] = defaultdict(list)
    for query in sorted(queries, key=lambda query: (query.skill, not query.should_trigger)):
        groups[query.variant, query.skill, query.should_trigger].append(query)
    for (variant, skill, should_trigger), group in groups.items():
        rates = [query.triggered / query.decided for query in group if query.decided]
        yield TriggerRate(
            variant=variant,
            skill=skill,
            should_trigger=should_trigger,
            queries=len(group),
            passed=sum(query.passed is True for query in group),
            undecided=sum(query.passed is None for query in group),
            rate=fmean(rates) if rates else None,
        )
