"""What the pages show of the whole run. Every figure is the report's own, in the words that the terminal uses."""

from collections import Counter
from collections.abc import Iterable, Sequence

from proctor.analysis.causes import CAUSES
from proctor.analysis.factors import title
from proctor.analysis.pairs import Effect, Pair
from proctor.analysis.report import Report, VariantRow
from proctor.analysis.sentences import is_matrix
from proctor.analysis.trials import TrialRow
from proctor.core.text import count, printable
from proctor.core.values import Json
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.details import details
from proctor.reports.differences import rate_cells
from proctor.reports.effects import effect_blocks, leading
from proctor.reports.html.timeline import shown
from proctor.reports.numbers import UNKNOWN, dollars, number, pass_rates, seconds, span
from proctor.reports.overview import overview


def summary(report: Report) -> Json:
    """Any section of the overview that has a heading of its own follows the figures on the front page."""
    opening, *further = sections(overview(report))
    tasks = sorted(task.id for task in report.tasks)
    task_places = {task: place for place, task in enumerate(tasks)}
    variant_places = {variant.name: place for place, variant in enumerate(report.variants)}
    causes = sum((Counter(variant.causes) for variant in report.variants), Counter[str]())
    sizes = (count(len(tasks), "task"), count(len(report.variants), "variant"), count(report.repeats, "repeat"))
    return {
        "title": printable(report.suite),
        "sizes": ", ".join(sizes),
        "about": f"Run {report.run}, {report.created:%Y-%m-%d %H:%M} UTC, Proctor {report.versions['proctor']}"
        + "".join(f", suite {printable(str(revision))}" for revision in report.revisions),
        "counts": {"passed": report.passed, "failed": report.failed, "error": report.error, "pending": report.pending},
        "notes": [block["text"] for block in opening["blocks"] if block.get("warning")],
        "verdict": printable(report.verdict),
        "unfinished": report.pending - report.not_needed,
        "variants": [_variant(variant, tasks) for variant in report.variants],
        "effects": _effects(report.effects) if is_matrix(report.effects) else None,
        "pairs": [_pair(pair) for pair in report.pairs],
        "causes": [CAUSES[cause] for cause, _ in causes.most_common()],
        "sections": further,
        "series": [
            series.model_dump() | {"variant": place}
            for place, variant in enumerate(report.variants)
            for series in (variant.scored.series if variant.scored else ())
        ],
        "tasks": tasks,
        "trials": [(task_places[row.task], variant_places[row.variant], *_trial(row)) for row in report.trials],
    }


def tables(report: Report) -> list[Json]:
    return sections([*overview(report), *details(report)])


def sections(blocks: Iterable[Block]) -> list[Json]:
    """Cut at each second-level heading."""
    found: list[Json] = [{"title": "Summary", "blocks": []}]
    for block in blocks:
        if not isinstance(block, Heading) or block.level > 2:
            found[-1]["blocks"].append(_block(block))
        elif block.level == 2:
            found.append({"title": printable(block.text), "blocks": []})
    return found


def _block(block: Block) -> Json:
    if isinstance(block, Table):
        header, *rows = ([printable(cell) for cell in row] for row in (block.header, *block.rows))
        return {"type": "Table", "header": header, "rows": rows, "labels": block.labels}
    warning = isinstance(block, Paragraph) and block.warning
    return {"type": type(block).__name__, "text": shown(block.text), "warning": warning}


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
        _pair(effect) | {"a": title(effect.factor, effect.a), "b": title(effect.factor, effect.b)}
        for effect in leading(effects)
    ]
    return {"drawn": drawn, "blocks": list(map(_block, effect_blocks(effects, whole=True)))}


def _pair(pair: Pair) -> Json:
    return {
        "a": pair.a,
        "b": pair.b,
        "sentence": printable(pair.sentence),
        "decided": pair.verdict != "inconclusive",
        "difference": pair.difference,
        "interval": pair.interval,
        "texts": rate_cells(pair),
        "won": [flip.task for flip in pair.flipped if flip.a > flip.b],
        "lost": [flip.task for flip in pair.flipped if flip.a < flip.b],
    }


def _trial(row: TrialRow) -> tuple[object, ...]:
    cost = f"{'' if row.usage_complete or row.cost_usd is None else '≥ '}{dollars(row.cost_usd)}"
    spent = (cost if row.attempts else UNKNOWN, seconds(row.seconds if row.decided else None))
    return row.repeat, row.status, row.cause and CAUSES[row.cause], number(row.score, 2), *spent
