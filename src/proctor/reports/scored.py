"""The scored tasks' part of a report. Rates and medians lead, since one very low score can rule the mean."""

from collections.abc import Iterator, Mapping

from proctor.analysis.scored import ScoredFigures, ScoredReport, Series
from proctor.core.scored import MATCH, SURPASS
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Link, Paragraph, Table
from proctor.reports.numbers import UNKNOWN, number, percent, seconds, span

_RATES = ("Surpass", "95% interval", "Match", "95% interval", "Median", "Median valid", "Mean")
_COUNTS = ("Trials", "No score", "Invalid", "Unjudged", "< -0.5", "-0.5 to 0", "0 to 0.1", "0.1 to 0.5", "> 0.5")


def scored_blocks(by_variant: Mapping[str, ScoredReport | None], *, with_trials: bool = False) -> Iterator[Block]:
    reports = {name: report for name, report in by_variant.items() if report}
    if not reports:
        return
    yield Heading("Scores")
    yield Paragraph(
        f"A valid score above {SURPASS:g} surpasses the published result, and one of {MATCH:g} or more matches it. "
        "The median and the mean count every other trial as -1. A score has no floor, so a voided trial can raise "
        "the mean."
    )
    yield from (Paragraph(doubt, warning=True) for name, report in reports.items() for doubt in _doubts(name, report))
    yield Table(("Variant", *_RATES), [row for name, report in reports.items() for row in _overall(name, report)])
    yield Table(
        ("Variant", *_COUNTS),
        [(name, *map(number, (r.overall.task_count, *r.overall.distribution.values()))) for name, r in reports.items()],
    )
    domains = [(name, domain, found) for name, report in reports.items() for domain, found in report.domains.items()]
    if domains:
        rows = [(name, domain, number(f.task_count), number(f.valid_count), *_rates(f)) for name, domain, f in domains]
        yield Table(("Variant", "Domain", "Trials", "Valid", *_RATES), rows, labels=2)
    if with_trials:
        yield Paragraph("The best of many submissions is chosen on the test set, so it overstates the method.")
        yield Table(
            ("Variant", "Task", "Judged", "Repeat", "Submissions", "First", "Last", "Best", "Best at"),
            [_trial(name, series) for name, report in reports.items() for series in report.series],
            labels=3,
        )


def _doubts(name: str, report: ScoredReport) -> Iterator[str]:
    if unjudged := report.overall.unjudged_count:
        yield f"{name} has {count(unjudged, 'unjudged score')}. Only its second row below counts such scores as valid."
    if report.undecided:
        yield f"{name} has {count(report.undecided, 'trial')} with no verdict yet, so its rates are lower bounds."


def _overall(name: str, report: ScoredReport) -> Iterator[tuple[str, ...]]:
    yield name, *_rates(report.overall)
    if report.if_unjudged_valid:
        yield f"{name} (unjudged)", *_rates(report.if_unjudged_valid)


def _rates(found: ScoredFigures) -> tuple[str, ...]:
    rates = ((found.surpass_sota, found.surpass_sota_interval), (found.match_sota, found.match_sota_interval))
    return (
        *(cell for rate, (low, high) in rates for cell in (percent(rate / 100), span((low / 100, high / 100)))),
        *map(_score, (found.median_g_all, found.median_g_valid, found.mean_g_all)),
    )


def _trial(variant: str, series: Series) -> tuple[str, ...]:
    scores = [g for g in series.aggregates if g is not None]
    first, last, best = (scores[0], scores[-1], max(scores)) if scores else (None, None, None)
    best_at = series.seconds[series.aggregates.index(best)] if scores else None
    counts = number(series.repeat), number(len(series.aggregates))
    task = Link(series.task, task=series.task, variant=variant, repeat=series.repeat)
    return variant, task, series.state.replace("_", " "), *counts, *map(_score, (first, last, best)), seconds(best_at)


def _score(g: float | None) -> str:
    return UNKNOWN if g is None else f"{g:+.4f}"
