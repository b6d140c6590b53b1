"""The first part of a report: how each variant did, at what cost, why it failed, and the verdict."""

from collections import Counter
from collections.abc import Iterator

from proctor.analysis.causes import CAUSES
from proctor.analysis.report import Report
from proctor.analysis.sentences import is_matrix
from proctor.core.records import Spend
from proctor.core.text import count
from proctor.reports.beside_reference import reference_blocks
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.checks import check_blocks
from proctor.reports.comparison import pairs_table
from proctor.reports.effects import effect_blocks
from proctor.reports.numbers import UNKNOWN, dollars, number, pass_rates, percent, seconds, span
from proctor.reports.scored import scored_blocks
from proctor.reports.skills import skill_blocks
from proctor.reports.takeover import funnel_blocks

_NAMED_ERRORS = 5
_CAUSE_COLUMNS = 4
_LISTED_PAIRS = 15
_LISTED_SCORES = 200


def overview(report: Report) -> Iterator[Block]:
    sizes = (count(len(report.tasks), "task"), count(len(report.variants), "variant"), count(report.repeats, "repeat"))
    yield Heading(f"{report.suite}: {', '.join(sizes)}", level=1)
    yield Paragraph(
        f"{report.planned:,} planned = {report.passed:,} passed + {report.failed:,} failed + "
        f"{report.error:,} error + {report.pending:,} pending"
    )
    yield from (Paragraph(f"Suite: {revision}.") for revision in report.revisions)
    yield from (Paragraph(note, warning=True) for note in report.notes)
    yield Table(
        ("Variant", "Pass rate", "95% interval", "Passed", "Failed", "Error", "Pending"),
        [
            (
                v.name,
                pass_rates(v.pass_rate, v.pass_rate_all),
                span(v.interval),
                *map(number, (v.passed, v.failed, v.error, v.pending)),
            )
            for v in report.variants
        ],
    )
    yield from _by_try(report)
    yield Table(
        ("Mean of a trial", "Tokens in", "Tokens out", "Cost", "Time", "Tool calls", "Edits OK"),
        [
            (
                v.name,
                number(v.per_trial.input_tokens),
                number(v.per_trial.output_tokens),
                dollars(v.per_trial.cost_usd) if v.tasks else UNKNOWN,
                seconds(v.per_trial.seconds),
                number(v.per_trial.tool_calls, 1),
                percent(v.edit_success_rate),
            )
            for v in report.variants
        ],
    ).without_empty_columns()
    yield from _per_solved(report)
    yield from _grading_cost(report)
    yield from _causes(report)
    errors = Counter(row.error for row in report.trials if row.error and row.status == "error")
    for error, trials in errors.most_common(_NAMED_ERRORS):
        yield Paragraph(f"Error in {count(trials, 'trial')}: {error}", warning=True)
    if len(errors) > _NAMED_ERRORS:
        yield Paragraph(f"The JSON report has {count(len(errors) - _NAMED_ERRORS, 'other error')}.")
    if is_matrix(report.effects):
        yield from effect_blocks(report.effects)
    elif 1 < len(report.pairs) <= _LISTED_PAIRS:
        yield pairs_table(report.pairs)
    yield Paragraph(f"Verdict: {report.verdict}")
    yield from check_blocks(report.checks, with_pairs=not is_matrix(report.effects))
    yield from skill_blocks(report.skills)
    yield from reference_blocks([v.name for v in report.variants], report.trials)
    yield from scored_blocks({v.name: v.scored for v in report.variants}, with_trials=report.planned <= _LISTED_SCORES)
    yield from funnel_blocks({v.name: v.takeover for v in report.variants})


def _by_try(report: Report) -> Iterator[Block]:
    if tries := range(1, max(len(variant.pass_by_try) for variant in report.variants) + 1):
        rows = [
            (v.name, *(percent(v.pass_by_try.get(n, v.pass_rate if n == 1 else None)) for n in tries))
            for v in report.variants
        ]
        yield Table(("Passed by", *(f"Try {n}" for n in tries)), rows)


def _per_solved(report: Report) -> Iterator[Block]:
    rows = [
        (v.name, number(v.tokens_per_solved), dollars(v.cost_per_solved) if v.passed else UNKNOWN)
        for v in report.variants
    ]
    if any(variant.tokens_per_solved for variant in report.variants):
        yield Table(("Per solved task", "Tokens", "Cost"), rows)


def _grading_cost(report: Report) -> Iterator[Block]:
    spend = Spend.total(row.grader_spend for row in report.trials)
    if spend.calls:
        at_least = "" if spend.complete else "at least "
        cost = "no known price" if spend.cost_usd is None else f"a cost of {at_least}{dollars(spend.cost_usd)}"
        yield Paragraph(f"Grading took {count(spend.calls, 'model call')} with {cost}. The costs above leave that out.")


def _causes(report: Report) -> Iterator[Block]:
    total = sum((Counter(variant.causes) for variant in report.variants), Counter[str]())
    rows = [
        (CAUSES[cause], *(number(v.causes.get(cause, 0)) for v in report.variants)) for cause, _ in total.most_common()
    ]
    if rows and len(report.variants) > _CAUSE_COLUMNS:
        found = ((v.name, Counter(v.causes).most_common()) for v in report.variants if v.causes)
        lines = [(name, "; ".join(f"{CAUSES[cause]}: {n:,}" for cause, n in causes)) for name, causes in found]
        yield Table(("Variant", "Causes of failure"), lines, labels=2)
    elif rows:
        yield Table(("Cause of failure", *(variant.name for variant in report.variants)), rows)
