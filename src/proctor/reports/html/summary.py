"""What the pages show of the whole run. Every figure is the report's own, in the words that the terminal uses."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from proctor.analysis.causes import CAUSES
from proctor.analysis.factors import title
from proctor.analysis.pairs import Effect, Pair
from proctor.analysis.report import Report, VariantRow
from proctor.analysis.scored import case_of, is_scored
from proctor.analysis.sentences import is_matrix
from proctor.analysis.takeover import stages_of
from proctor.analysis.trials import TrialRow
from proctor.core.facts import FileStatus
from proctor.core.records import Spend, TrialKey
from proctor.core.takeover import TakeoverProgress
from proctor.core.text import count, printable
from proctor.core.values import Json
from proctor.reports.details import details
from proctor.reports.differences import rate_cells
from proctor.reports.effects import effect_blocks, leading
from proctor.reports.html.sections import sections
from proctor.reports.html.texts import improvement
from proctor.reports.numbers import UNKNOWN, dollars, number, pass_rates, seconds, span
from proctor.reports.overview import overview
from proctor.reports.takeover import STAGES

_FILE_STATUSES = get_args(FileStatus)


def summary(report: Report, numbers: Mapping[TrialKey, int], running: Collection[TrialKey] = ()) -> Json:
    """Return the data of the front page and of the list of trials. `numbers` name each trial's own part."""
    opening, *further = sections(overview(report))
    tasks = sorted(task.id for task in report.tasks)
    causes = sum((Counter(variant.causes) for variant in report.variants), Counter[str]())
    failed_checks = {variant.name: Counter[str]() for variant in report.variants}
    for row in report.trials:
        failed_checks[row.variant].update(_failed_checks(row))
    checks = [name for name, _ in sum(failed_checks.values(), Counter[str]()).most_common()]
    sizes = (count(len(tasks), "task"), count(len(report.variants), "variant"), count(report.repeats, "repeat"))
    ended = {"passed": report.passed, "failed": report.failed, "error": report.error}
    return {
        "title": printable(report.suite),
        "sizes": ", ".join(sizes),
        "about": f"Run {report.run}, {report.created:%Y-%m-%d %H:%M} UTC, Proctor {report.versions['proctor']}"
        + "".join(f", suite {printable(str(revision))}" for revision in report.revisions),
        "counts": ended | {"running": len(running), "pending": report.pending - len(running)},
        "spent": _spent(report),
        "notes": [block["text"] for block in opening["blocks"] if block.get("warning")],
        "verdict": printable(report.verdict),
        "unfinished": report.pending - report.not_needed,
        "variants": [_variant(v, tasks) | {"checks": failed_checks[v.name]} for v in report.variants],
        "effects": _effects(report.effects) if is_matrix(report.effects) else None,
        "pairs": [_pair(pair, pair.a, pair.b) for pair in report.pairs],
        "causes": [CAUSES[cause] for cause, _ in causes.most_common()],
        "checks": checks,
        "stages": STAGES if any(variant.takeover for variant in report.variants) else {},
        "sections": further,
        "series": [
            series.model_dump() | {"variant": place}
            for place, variant in enumerate(report.variants)
            for series in (variant.scored.series if variant.scored else ())
        ],
        "tasks": tasks,
        "trials": list(_trials(report, tasks, checks, numbers, running)),
    }


def tables(report: Report) -> list[Json]:
    return sections([*overview(report), *details(report)])


def _spent(report: Report) -> str:
    """Say what the agents and the graders have cost, over all attempts."""
    agents = (Spend(usage=v.usage, cost_usd=v.cost_usd, complete=v.usage_complete) for v in report.variants)
    spend = Spend.total([*agents, *(row.grader_spend for row in report.trials)])
    if spend.cost_usd is None:
        return "cost unknown" if spend.usage or not spend.complete else ""
    return f"{'' if spend.complete else 'at least '}{dollars(spend.cost_usd)} spent"


def _failed_checks(row: TrialRow) -> Iterable[str]:
    """Return the named graders, tests and assertions that a trial failed. A file that differs is none of those."""
    failed = (check for check in row.checks if check.passed is False and check.detail not in _FILE_STATUSES)
    return dict.fromkeys(printable(check.name) for check in failed).keys()


def _variant(variant: VariantRow, tasks: list[str]) -> Json:
    mean = variant.per_trial
    return {
        "name": variant.name,
        "simulated": variant.simulated,
        "rate": variant.pass_rate,
        "rateText": pass_rates(variant.pass_rate, variant.pass_rate_all),
        "interval": variant.interval,
        "intervalText": span(variant.interval),
        "cost": {"value": mean.cost_usd, "text": dollars(mean.cost_usd) if variant.tasks else UNKNOWN},
        "input": {"value": mean.input_tokens, "text": f"{number(mean.input_tokens)} input tokens"},
        "output": {"value": mean.output_tokens, "text": f"{number(mean.output_tokens)} output tokens"},
        "time": {"value": mean.seconds, "text": seconds(mean.seconds)},
        "costPerSolved": dollars(variant.cost_per_solved) if variant.passed else UNKNOWN,
        "causes": {CAUSES[cause]: trials for cause, trials in variant.causes.items()},
        "taskRates": [variant.task_rates.get(task) for task in tasks],
    }


def _effects(effects: Sequence[Effect]) -> Json:
    drawn = [
        _pair(effect, title(effect.factor, effect.a), title(effect.factor, effect.b)) for effect in leading(effects)
    ]
    return {"drawn": drawn, "blocks": sections(effect_blocks(effects, whole=True))[0]["blocks"]}


def _pair(pair: Pair, a: str, b: str) -> Json:
    """Return a difference with its leader first, as the verdict words it, since a minus sign is easy to misread."""
    won = [flip.task for flip in pair.flipped if flip.a > flip.b]
    lost = [flip.task for flip in pair.flipped if flip.a < flip.b]
    if pair.difference and pair.difference < 0:
        a, b, won, lost = b, a, lost, won
        interval = pair.interval and (-pair.interval[1], -pair.interval[0])
        pair = pair.model_copy(update={"difference": -pair.difference, "interval": interval})
    return {
        "a": a,
        "b": b,
        "sentence": printable(pair.sentence),
        "decided": pair.verdict != "inconclusive",
        "difference": pair.difference,
        "interval": pair.interval,
        "texts": rate_cells(pair),
        "won": won,
        "lost": lost,
    }


def _trials(
    report: Report,
    tasks: Sequence[str],
    checks: Sequence[str],
    numbers: Mapping[TrialKey, int],
    running: Collection[TrialKey],
) -> Iterator[tuple[object, ...]]:
    """Yield a row for each trial, as `readSummary` in data.js reads it. Names are given by place, to save room."""
    variants = [variant.name for variant in report.variants]
    task_at, variant_at, check_at = ({name: at for at, name in enumerate(names)} for names in (tasks, variants, checks))
    kinds = {variant.name: variant.takeover.kind for variant in report.variants if variant.takeover}
    scored = {task.id for task in report.tasks if is_scored(task)}
    for row in report.trials:
        key, rare = row.key, dict[str, object]()
        if failed := _failed_checks(row):
            rare["checks"] = [check_at[name] for name in failed]
        if row.variant in kinds:
            handoff = (TakeoverProgress.of(row.facts) or TakeoverProgress()).handoff
            rare |= {"stages": stages_of(kinds[row.variant], row), "trigger": handoff and handoff.trigger.kind}
        outcome = "running" if key in running else row.status, row.cause and CAUSES[row.cause]
        figures = _score(row, row.task in scored), _cost(row), seconds(row.seconds if row.decided else None)
        yield numbers[key], task_at[row.task], variant_at[row.variant], row.repeat, *outcome, figures, rare


def _score(row: TrialRow, is_scored_task: bool) -> str:
    if is_scored_task:
        best = case_of(row).g
        return UNKNOWN if best is None else improvement(best)
    return UNKNOWN if row.score is None else f"{row.score:.4g}"


def _cost(row: TrialRow) -> str:
    if not row.attempts or (row.usage is None and row.status == "pending"):
        return UNKNOWN
    return f"{'' if row.usage_complete or row.cost_usd is None else '≥ '}{dollars(row.cost_usd)}"
