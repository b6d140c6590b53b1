"""The funnel of a takeover variant: where its trials went, and what each phase cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from proctor.analysis.intervals import Sample, rate_interval
from proctor.analysis.trials import TrialRow
from proctor.core.records import Spend
from proctor.core.takeover import PREFIX_LIMIT, TakeoverProgress
from proctor.core.values import Value
from proctor.core.variant import TakeoverKind, Variant


class ByTrigger(Value):
    trigger: str
    handed_off: int
    rescued: int


class Funnel(Value):
    """Where a takeover variant's trials went.

    Each started trial counts once: passed alone, failed alone, stopped, handed off, or undecided.
    """

    kind: TakeoverKind
    teacher: str | None
    started: int
    passed_alone: int
    failed_alone: int
    stopped: int
    """At the prefix limit, with work that did not pass."""
    handed_off: int
    """In P1, every trial with a verdict."""
    rescued: int
    undecided: int
    """Errors, and trials that await a verdict."""
    by_trigger: tuple[ByTrigger, ...]
    fired: dict[str, int]
    """The trials with a verdict in which each kind of trigger fired, whether or not it handed off."""
    student_pass_rate: float | None
    """A trial that was handed off counts as failed, so in P2 this is a lower bound. None in P1."""
    student_interval: tuple[float, float] | None
    student_spend: Spend
    """Like `teacher_spend`, over last attempts."""
    teacher_spend: Spend


def funnel(variant: Variant, rows: Sequence[TrialRow]) -> Funnel | None:
    """Return the funnel of one variant's trials, or None for a variant without takeover."""
    if not (takeover := variant.takeover):
        return None
    started = [(row, TakeoverProgress.of(row.facts) or TakeoverProgress()) for row in rows if row.attempts]
    decided = [(row, progress) for row, progress in started if row.decided]
    helped = [(row, progress) for row, progress in decided if progress.handoff or takeover.kind == "P1"]
    alone = [row for row, progress in decided if not progress.handoff and takeover.kind != "P1"]
    failed = [row for row in alone if row.status == "failed"]
    stopped = sum(row.stop_reason == PREFIX_LIMIT for row in failed)
    rates = None if takeover.kind == "P1" or not decided else _own_rates(decided)
    return Funnel(
        kind=takeover.kind,
        teacher=takeover.teacher.ref if takeover.teacher else None,
        started=len(started),
        passed_alone=len(alone) - len(failed),
        failed_alone=len(failed) - stopped,
        stopped=stopped,
        handed_off=len(helped),
        rescued=sum(row.status == "passed" for row, _ in helped),
        undecided=len(started) - len(decided),
        by_trigger=_by_trigger(helped),
        fired=Counter(kind for _, progress in decided for kind in progress.fired),
        student_pass_rate=rates.mean if rates else None,
        student_interval=rate_interval(rates) if rates else None,
        student_spend=_total([(row, progress.student) for row, progress in started]),
        teacher_spend=_total([(row, progress.teacher) for row, progress in started]),
    )


def stages_of(kind: TakeoverKind, row: TrialRow) -> tuple[str, ...]:
    """Return the fields of `Funnel` that count this trial."""
    if not row.decided:
        return ("started", "undecided") if row.attempts else ()
    passed, progress = row.status == "passed", TakeoverProgress.of(row.facts)
    if kind == "P1" or (progress and progress.handoff):
        return ("started", "handed_off", "rescued") if passed else ("started", "handed_off")
    return "started", "passed_alone" if passed else "stopped" if row.stop_reason == PREFIX_LIMIT else "failed_alone"


def _own_rates(decided: Sequence[tuple[TrialRow, TakeoverProgress]]) -> Sample:
    by_task = defaultdict(list)
    for row, progress in decided:
        by_task[row.task].append(row.status == "passed" and not progress.handoff)
    return Sample.of([sum(passes) / len(passes) for passes in by_task.values()])


def _by_trigger(helped: Sequence[tuple[TrialRow, TakeoverProgress]]) -> tuple[ByTrigger, ...]:
    ends = [(progress.handoff.trigger.kind, row.status) for row, progress in helped if progress.handoff]
    return tuple(
        ByTrigger(trigger=kind, handed_off=times, rescued=ends.count((kind, "passed")))
        for kind, times in Counter(kind for kind, _ in ends).most_common()
    )


def _total(spends: Sequence[tuple[TrialRow, Spend]]) -> Spend:
    total = Spend.total(spend for _, spend in spends)
    # An attempt that was killed has its calls in the journal, but no account of its phases.
    lost = any(row.last_attempt.calls and not TakeoverProgress.of(row.facts) for row, _ in spends)
    return total.model_copy(update={"complete": False}) if lost else total
