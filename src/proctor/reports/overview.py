"""The first part of a report: how each variant did, and at what cost."""

from collections import Counter
from collections.abc import Iterator

from proctor.analysis.report import Report
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Paragraph, Table
from proctor.reports.numbers import UNKNOWN, dollars, number, percent, seconds, span

_NAMED_ERRORS = 5


def overview(report: Report) -> Iterator[Block]:
    sizes = (count(len(report.tasks), "task"), count(len(report.variants), "variant"), count(report.repeats, "repeat"))
    yield Heading(f"{report.suite}: {', '.join(sizes)}", level=1)
    yield Paragraph(
        f"{report.planned:,} planned = {report.passed:,} passed + {report.failed:,} failed + "
        f"{report.error:,} error + {report.pending:,} pending"
    )
    yield from (Paragraph(note, warning=True) for note in report.notes)
    yield Table(
        ("Variant", "Pass rate", "95% interval", "Passed", "Failed", "Error", "Pending"),
        [
            (v.name, percent(v.pass_rate), span(v.interval), *map(number, (v.passed, v.failed, v.error, v.pending)))
            for v in report.variants
        ],
    )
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
    )
    errors = Counter(row.error for row in report.trials if row.error and row.status == "error")
    for error, trials in errors.most_common(_NAMED_ERRORS):
        yield Paragraph(f"Error in {count(trials, 'trial')}: {error}", warning=True)
    if len(errors) > _NAMED_ERRORS:
        yield Paragraph(f"The JSON report has {count(len(errors) - _NAMED_ERRORS, 'other error')}.")
    yield Paragraph(report.verdict)
