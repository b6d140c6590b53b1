"""The takeover part of a report: the funnel, and the cost of each phase."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from proctor.analysis.takeover import Funnel
from proctor.core.records import Spend, TrialRecord
from proctor.core.takeover import TakeoverProgress
from proctor.core.text import count
from proctor.reports.blocks import Block, Heading, Paragraph, Table, trials_link
from proctor.reports.numbers import dollars, number, percent, span

STAGES = {
    "started": "Started",
    "passed_alone": "Passed alone",
    "failed_alone": "Failed alone",
    "stopped": "Stopped",
    "handed_off": "Handed off",
    "rescued": "Rescued",
    "undecided": "No verdict",
}


def funnel_blocks(by_variant: Mapping[str, Funnel | None]) -> Iterator[Block]:
    funnels = {name: funnel for name, funnel in by_variant.items() if funnel}
    if not funnels:
        return
    yield Heading("Takeover")
    if any(funnel.kind != "P3" for funnel in funnels.values()):
        yield Paragraph(
            "A variant's pass rate includes its teacher's passes. The student's own rate counts every handoff as a "
            "failure, so it is a lower bound; P3 measures the student alone.",
            warning=True,
        )
    yield Table(
        ("Funnel", *STAGES.values()),
        [
            (name, *(trials_link(getattr(funnel, stage), variant=name, stage=stage) for stage in STAGES))
            for name, funnel in funnels.items()
        ],
    )
    yield Table(
        ("By phase", "Student's own rate", "95% interval", "Student calls", "Cost", "Teacher calls", "Cost"),
        [
            (
                name,
                percent(f.student_pass_rate),
                span(f.student_interval),
                *_bill(f.student_spend),
                *_bill(f.teacher_spend),
            )
            for name, f in funnels.items()
        ],
    )
    if rows := [row for name, funnel in funnels.items() for row in _trigger_rows(name, funnel)]:
        yield Table(("Variant", "Trigger", "Fired in", "Handed off", "Rescued"), rows, labels=2)


def proxy_summary(record: TrialRecord, folder: Path) -> str:
    """Say how a proxy's trajectory went: its handoff, each phase's spend, and its end."""
    assert record.attempt
    progress, stop = TakeoverProgress.of(record.attempt.facts) or TakeoverProgress(), record.attempt.stop
    handoff, fired = progress.handoff, ", ".join(progress.fired) or "none"
    lines = [f"Handed off at request {handoff.request_index}, on {handoff.trigger.kind}." if handoff else "No handoff."]
    lines.append(f"Triggers that fired: {fired}.")
    for phase, spend in (("Student", progress.student), ("Teacher", progress.teacher)):
        lines.append(f"{phase}: {count(spend.calls, 'call')}, cost {_bill(spend)[1]}.")
    return "\n".join([*lines, f"End: {stop.reason} ({stop.detail}).", f"Journal and receipts: {folder}"])


def _bill(spend: Spend) -> tuple[str, str]:
    at_least = "" if spend.complete or spend.cost_usd is None else "at least "
    return number(spend.calls), at_least + dollars(spend.cost_usd)


def _trigger_rows(name: str, funnel: Funnel) -> Iterator[tuple[str, ...]]:
    handoffs = {entry.trigger: (entry.handed_off, entry.rescued) for entry in funnel.by_trigger}
    for kind, trials in sorted(funnel.fired.items()):
        counts = zip(("handed_off", "rescued"), handoffs.get(kind, (0, 0)), strict=True)
        yield name, kind, number(trials), *(trials_link(n, variant=name, trigger=kind, stage=s) for s, n in counts)
