"""Scoring trials on an objective for the search, and giving the verdict of the test."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from proctor.analysis.checks import check_matchups, check_tallies
from proctor.analysis.intervals import ALPHA, Sample, difference_interval, difference_p
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.pairs import Pair
from proctor.analysis.tallies import mean_of_all, tallies
from proctor.analysis.trials import TrialRow
from proctor.core.manifest import PlannedTask
from proctor.core.text import count
from proctor.optimizer.results import Outcome, Score, Verdict
from proctor.optimizer.settings import OptimizeSettings
from proctor.reports.numbers import dollars, points

ORIGINAL = "original"
_VERDICTS: dict[str, Verdict] = {"a_better": "better", "b_better": "worse", "inconclusive": "inconclusive"}


def result_of(row: TrialRow, settings: OptimizeSettings) -> bool | None:
    """Say whether a trial passed what the objective asks. None if that, or a cost that it needs, is unknown."""
    if settings.check is not None:
        return row.named_checks.get(settings.check)
    spend = row.last_attempt
    if not row.decided or (settings.objective == "cost" and (spend.cost_usd is None or not spend.complete)):
        return None
    return row.status == "passed"


def task_scores(rows: Sequence[TrialRow], settings: OptimizeSettings, usual_cost: float | None) -> dict[str, float]:
    """Return the score of each task that has one. A saving adds less than 1, so it never makes up for a failure."""
    scores = defaultdict(list)
    for row in rows:
        if (passed := result_of(row, settings)) is not None:
            saving = usual_cost / (usual_cost + (row.last_attempt.cost_usd or 0)) if usual_cost else 0
            scores[row.task].append(passed + saving)
    return {task: fmean(own) for task, own in scores.items()}


def score_of(rows: Sequence[TrialRow], settings: OptimizeSettings, usual_cost: float | None) -> Score:
    decided = [tally for tally in tallies(rows).values() if tally.decided]
    return Score(
        value=fmean(task_scores(rows, settings, usual_cost).values()),
        pass_rate=mean_of_all([tally.rate for tally in decided]),
        cost_usd=mean_of_all([tally.cost_usd for tally in decided]),
        unknown=sum(result_of(row, settings) is None for row in rows),
    )


def least_wins(tasks: int, comparisons: int) -> int | None:
    """Return how many tasks a text must win, with none lost, for a verdict. None if even all would not do."""
    clear = (wins for wins in range(1, tasks + 1) if difference_p(Sample(tasks, wins, wins)) * comparisons < ALPHA)
    return next(clear, None)


def can_give_verdict(tasks: int, comparisons: int, settings: OptimizeSettings) -> bool:
    """Say whether the test could say `better`. For cost, that is of a text which passes the same tasks."""
    if settings.objective == "cost":
        return 0.5 ** (tasks - 1) < ALPHA and difference_interval(Sample(tasks, 0, 0))[0] > -settings.max_loss
    return least_wins(tasks, comparisons) is not None


def outcomes(
    rows: Sequence[TrialRow], names: Sequence[str], tasks: Sequence[PlannedTask], settings: OptimizeSettings
) -> list[Outcome]:
    """Compare each of these variants with the original, corrected for the number of comparisons."""
    original = tallies(row for row in rows if row.variant == ORIGINAL)
    matchups = []
    for name in names:
        own = tallies(row for row in rows if row.variant == name)
        matchups.append(Matchup(name, ORIGINAL, {task: (own[task], original[task]) for task in original}))
    pairs = compare(matchups)
    if settings.objective == "cost":
        return [_on_cost(pair, settings.max_loss) for pair in pairs]
    if settings.check is None:
        return [_outcome(pair, pair, _VERDICTS[pair.verdict], pair.sentence) for pair in pairs]
    on_check = compare(check_matchups(check_tallies(rows, tasks)[settings.check], matchups))
    return [_on_check(check, pair, settings.check) for check, pair in zip(on_check, pairs, strict=True)]


def _outcome(deciding: Pair, passes: Pair, verdict: Verdict, sentence: str) -> Outcome:
    figures = deciding.model_dump(include={"difference", "interval", "p"})
    return Outcome(verdict=verdict, sentence=sentence, pass_rate=passes, **figures)


def _on_check(check: Pair, passes: Pair, name: str) -> Outcome:
    verdict, sentence = _VERDICTS[check.verdict], f"On the check {name!r}: {check.sentence}"
    if verdict == "better" and passes.verdict == "b_better":
        verdict, sentence = "inconclusive", f"{sentence} But it passes fewer tasks: {passes.sentence}"
    return _outcome(check, passes, verdict, sentence)


def _on_cost(pair: Pair, max_loss: float) -> Outcome:
    gap = pair.cost_usd
    if not (gap and gap.interval and gap.p is not None and pair.interval):
        sentence = "Too few test tasks have a known cost."
        return Outcome(
            verdict="inconclusive", difference=None, interval=None, p=None, sentence=sentence, pass_rate=pair
        )
    verdict: Verdict = "inconclusive"
    if pair.verdict == "b_better":
        verdict, why = "worse", "It passes clearly fewer tasks."
    elif pair.errors or not gap.complete:
        why = "The cost or the result of some trials is unknown, which could overturn that."
    elif gap.p >= ALPHA:
        why = "That could be chance."
    elif gap.difference > 0:
        verdict, why = "worse", "It clearly costs more."
    elif pair.interval[0] <= -max_loss:
        why = f"It is cheaper, but may have lost up to {points(-pair.interval[0])} points of pass rate."
    else:
        verdict, why = "better", f"It is cheaper, and a loss of {points(max_loss)} points of pass rate is ruled out."
    costs = f"A trial costs {dollars(gap.a)} with {pair.a} and {dollars(gap.b)} with {pair.b}"
    sentence = f"{costs}, over {count(gap.tasks, 'task')}. {why}"
    return Outcome(
        verdict=verdict, difference=gap.difference, interval=gap.interval, p=gap.p, sentence=sentence, pass_rate=pair
    )
