"""Showing a plan and a result, and writing the result's files."""

from collections.abc import Iterator
from pathlib import Path

from proctor.analysis.report import build
from proctor.core.diffs import unified
from proctor.core.records import Spend
from proctor.core.text import count
from proctor.optimizer.final import TEST
from proctor.optimizer.results import Optimization, OptimizationPlan, Score, Search, SectionOutcome
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim
from proctor.reports.exports import Source
from proctor.reports.exports.html import findings_document
from proctor.reports.numbers import UNKNOWN, dollars, number, percent, points
from proctor.store.directory import RunDirectory, is_run
from proctor.store.disk import write_atomically, writing

RESULT, PAGE, DIFF, BEST = "result.json", "report.html", "best.diff", "best"
_FINDINGS = {"worse": "earns its tokens", "better": "does harm", "inconclusive": "no effect shown"}


def plan_lines(plan: OptimizationPlan) -> Iterator[str]:
    splits = plan.splits
    yield f"{plan.target} is {plan.role}, in the variant {plan.variant}. The objective is {plan.objective}."
    if splits.train:
        yield f"Tasks: {len(splits.train)} train, {len(splits.validation)} validation, {len(splits.test)} test."
        yield f"The text has {count(plan.length, 'character')}, and may grow to {plan.max_length:,}."
    cap = f" and {dollars(plan.max_cost)}" if plan.max_cost else ", and no cap on cost"
    yield f"At most {count(plan.max_trials, 'trial')}{cap}. The test takes {plan.test_trials:,} of the trials."
    yield from plan.notes


def plan_blocks(plan: OptimizationPlan) -> Iterator[Block]:
    yield from map(Paragraph, plan_lines(plan))
    yield Table(["Split", "Tasks"], [[name, ", ".join(tasks)] for name, tasks in plan.splits if tasks], labels=2)
    yield from (Paragraph(f"It would not start: {obstacle}", warning=True) for obstacle in plan.obstacles)


def summary(result: Optimization) -> Iterator[Block]:
    yield Heading(f"{result.target}: {result.verdict}", level=1)
    yield Paragraph(result.sentence)
    yield from _remarks(result)
    yield from _tables(result)


def _remarks(result: Optimization) -> Iterator[Block]:
    if result.pass_rate and result.objective != "pass_rate":
        yield Paragraph(f"Pass rate: {result.pass_rate.sentence}")
    if result.diff:
        growth = result.length - result.original_length
        lengths = f"Length: {result.original_length:,} to {result.length:,} characters ({growth:+,})"
        yield Paragraph(lengths + f", with a cap of {result.max_length:,}" * bool(result.search) + ".")
    reflections = f", and {count(result.reflection_spend.calls, 'reflection')} {_cost(result.reflection_spend)}"
    yield Paragraph(
        f"{count(result.trials, 'trial')} cost {_cost(result.trial_spend)}{reflections * bool(result.search)}."
    )
    yield from (Paragraph(note, warning=True) for note in result.notes)


def _tables(result: Optimization) -> Iterator[Block]:
    if result.search:
        yield from _candidates(result.search)
    if result.sections:
        header = ["Section", "Finding", "Characters", "Points without it", "95% interval", "p", "Tokens without it"]
        yield Table(header, [_section(section) for section in result.sections], labels=2)
        yield Paragraph("Each p is corrected for the other sections. No effect shown does not mean that there is none.")


def write(result: Optimization, file_text: str, out: Path) -> None:
    """Write result.json last, so that the other files are whole wherever it is found."""
    with writing(out):
        (out / BEST).mkdir(exist_ok=True)
    write_atomically(out / BEST / result.target, file_text.encode())
    write_atomically(out / DIFF, result.diff.encode())
    write_atomically(out / PAGE, _page(result, out / "runs" / TEST).encode())
    write_atomically(out / RESULT, result.model_dump_json(indent=1).encode(), durable=True)


def _candidates(search: Search) -> Iterator[Block]:
    header = ["Candidate", "Parent", "Outcome", "Characters", "Train: parent", "Train", "Validation"]
    rows = [
        [
            str(c.number),
            number(c.parent),
            "best" if c.number == search.best and c.number else c.outcome,
            number(len(c.text)),
            *map(_score, (c.parent_train, c.train, c.validation)),
            percent(c.validation.pass_rate if c.validation else None),
            dollars(c.validation.cost_usd) if c.validation else UNKNOWN,
        ]
        for c in search.candidates
    ]
    yield Table([*header, "Passed", "Cost of a trial"], rows, labels=3)
    yield Paragraph(f"The search ended as {search.ended}. Its scores chose the best, so they overstate the gain.")


def _section(section: SectionOutcome) -> list[str]:
    tokens = section.pass_rate.tokens if section.pass_rate else None
    return [
        section.title,
        _FINDINGS[section.verdict],
        number(section.characters),
        UNKNOWN if section.difference is None else points(section.difference),
        " to ".join(map(points, section.interval)) if section.interval else UNKNOWN,
        UNKNOWN if section.p is None else f"{section.p:.2g}",
        f"{tokens.difference:+,.0f}" if tokens else UNKNOWN,
    ]


def _page(result: Optimization, test: Path) -> str:
    """Return the findings as a run's pages, which also hold the test's trials if there was a test."""
    run = RunDirectory(test)
    source = Source(run, build(run.manifest, run.records(), run.history())) if is_run(test) else None
    return findings_document(f"{result.target}: {result.verdict}", result.sentence, _findings(result, source), source)


def _findings(result: Optimization, test: Source | None) -> Iterator[Block]:
    yield from _remarks(result)
    if result.diff:
        yield from (Heading("The best text, against the original"), Verbatim(result.diff))
    yield Heading("Candidates" if result.search else "Sections")
    yield from _tables(result)
    candidates = result.search.candidates if result.search else ()
    for candidate in (candidate for candidate in candidates if candidate.text):
        if candidate.parent is None:
            yield from (Heading("Candidate 0, the original", level=3), Verbatim(candidate.text))
        elif changes := unified(candidates[candidate.parent].text + "\n", candidate.text + "\n"):
            yield Heading(f"Candidate {candidate.number}: its changes to candidate {candidate.parent}", level=3)
            yield Verbatim(changes)
    yield Heading("How the tasks were split")
    yield Table(["Split", "Tasks"], [[name, ", ".join(tasks)] for name, tasks in result.splits if tasks], labels=2)
    if test:
        yield Heading("The test")
        yield Paragraph("The rest of these pages shows the trials on the test tasks.")
        if result.objective != "pass_rate":
            yield Paragraph(f"The verdict is about {result.objective}, but the chart and the marks show passes.")


def _score(score: Score | None) -> str:
    return f"{score.value:.2f}" + f" ({score.unknown} unknown)" * bool(score.unknown) if score else UNKNOWN


def _cost(spend: Spend) -> str:
    if spend.cost_usd is None:
        return "an unknown amount"
    return "at least " * (not spend.complete) + dollars(spend.cost_usd)
