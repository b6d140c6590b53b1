"""One flat row for each trial."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from pydantic import Field, JsonValue

from proctor.analysis.batches import split
from proctor.analysis.causes import cause_of
from proctor.core.conversation import Usage
from proctor.core.records import (
    NO_SPEND,
    BesideReference,
    Check,
    FailedEdit,
    Spend,
    Status,
    StepVerdict,
    StepWork,
    TrialKey,
    TrialRecord,
)
from proctor.core.text import clip
from proctor.core.values import Numerous, Value

_REPLY_CHARACTERS = 500
_OUTPUT_CHARACTERS = 2000
_PASSED = {"passed": True, "failed": False}


class StepRow(Numerous):
    name: str
    status: Status
    score: float | None
    stop_reason: str
    usage: Usage | None
    cost_usd: float | None
    seconds: float


class CheckRow(Value):
    name: str
    passed: bool | None
    """None if the check was skipped, or its result is unknown."""
    detail: str


class TrialRow(Numerous):
    """One trial in a report. `usage` and `cost_usd` cover all attempts, and the rest is about the last one."""

    task: str
    variant: str
    repeat: int
    status: Status
    score: float | None
    stop_reason: str | None
    stop_detail: str
    cause: str | None
    """A key of `CAUSES`, for a trial that failed."""
    error: str | None
    attempts: int
    tries: int = 1
    """How many the agent made."""
    tries_allowed: int = 1
    passed_at_try: int | None = None
    usage: Usage | None
    cost_usd: float | None
    usage_complete: bool
    last_attempt: Spend
    grader_spend: Spend
    seconds: float
    started: datetime | None
    ended: datetime | None
    """When it was first graded."""
    sandbox: str | None
    refused_contacts: tuple[str, ...]
    tool_calls: dict[str, int]
    tool_errors: dict[str, int]
    calls_by_kind: dict[str, int]
    argument_characters: int
    edit_successes: int
    edit_failures: int
    failed_edits: tuple[FailedEdit, ...]
    verified: bool | None
    """Whether the work was right, whatever tools made it."""
    graders: dict[str, bool]
    """Whether the work passed all the graders of each type."""
    checks: tuple[CheckRow, ...]
    """The named graders, then the deciding tests and judged assertions."""
    named_checks: dict[str, bool | None] = {}
    """The results of the named graders alone, which reports give rates for."""
    beside_reference: BesideReference | None = None
    """For a passed trial of a task that has a solution.patch."""
    files_matched: int | None
    files_total: int | None
    lines_changed: int | None
    chars_changed: int | None
    indent_score: float | None
    changed: tuple[str, ...]
    findings: tuple[str, ...]
    """What each grader that failed it said."""
    output: str
    """Both ends of the diff or the test output, for a failure."""
    reply: str
    """The start of the agent's last words."""
    caveats: tuple[str, ...]
    steps: tuple[StepRow, ...]
    facts: dict[str, JsonValue]
    member_rows: tuple["TrialRow", ...] = Field(default=(), exclude=True, repr=False)
    """For a batch, a row for each of its tasks."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task, self.variant, self.repeat)

    @property
    def decided(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def observed(self) -> bool:
        """Whether the gateway saw the agent's calls. Otherwise its turns and tool calls are unknown."""
        return bool(self.last_attempt.usage or self.last_attempt.calls)


def unbatched(rows: Iterable[TrialRow]) -> list[TrialRow]:
    """Return the rows, with each batch's replaced by those of its tasks."""
    return [member for row in rows for member in row.member_rows or (row,)]


def trial_row(record: TrialRecord, members: Sequence[str] = ()) -> TrialRow:
    """Return a trial's row. `members` names the tasks of a batch."""
    attempt, grading, status = record.attempt, record.grading, record.status
    spend = record.spend
    steps = attempt.steps if attempt else ()
    grades = grading.grades if grading else []
    named = list(_named_rows(grading.steps)) if grading else []
    failures = [grade for grade in grades if not grade.passed]
    facts = [grade.typed_facts for grade in grades]
    indents = [fact.indent_score for fact in facts if fact.indent_score is not None]
    tools = [tool for step in steps for tool in step.tools]
    calls: dict[str, int] = {}
    errors: dict[str, int] = {}
    kinds: dict[str, int] = {}
    characters = edit_successes = edit_failures = 0
    for tool in tools:
        characters += tool.argument_characters
        calls[tool.name] = calls.get(tool.name, 0) + tool.calls
        kinds[tool.kind] = kinds.get(tool.kind, 0) + tool.calls
        if tool.errors:
            errors[tool.name] = errors.get(tool.name, 0) + tool.errors
        if tool.kind in ("edit", "write"):
            edit_successes += tool.calls - tool.errors - tool.unanswered
            edit_failures += tool.errors
    return TrialRow(
        task=record.task,
        variant=record.variant,
        repeat=record.repeat,
        status=status,
        score=grading.score if grading else None,
        stop_reason=attempt.stop.reason if attempt else None,
        stop_detail=attempt.stop.detail if attempt else "",
        cause=cause_of(record) if status == "failed" else None,
        error=record.error,
        attempts=len(record.attempts),
        tries=len(steps) if attempt and attempt.tries > 1 else min(len(steps), 1),
        tries_allowed=attempt.tries if attempt else 1,
        passed_at_try=len(grading.earlier_tries) + 1 if grading and status == "passed" else None,
        usage=spend.usage,
        cost_usd=spend.cost_usd,
        usage_complete=spend.complete,
        last_attempt=attempt.spend if attempt else NO_SPEND,
        grader_spend=Spend.total(record.grader_spends),
        seconds=attempt.seconds if attempt else 0.0,
        started=attempt.started if attempt else None,
        ended=next((g.at for g in record.gradings if grading and g.attempt == grading.attempt), None),
        sandbox=attempt.sandbox if attempt else None,
        refused_contacts=attempt.refused_contacts if attempt else (),
        tool_calls=calls,
        tool_errors=errors,
        calls_by_kind=kinds,
        argument_characters=characters,
        edit_successes=edit_successes,
        edit_failures=edit_failures,
        failed_edits=tuple(edit for step in steps for edit in step.failed_edits),
        verified=all(grade.is_about_tools for grade in failures) if status in ("passed", "failed") else None,
        graders={grade.grader: grade.passed for grade in grades + failures},
        checks=(*named, *_check_rows(grading.steps)) if grading else (),
        named_checks={check.name: check.passed for check in named},
        beside_reference=grading.steps[-1].beside_reference if grading and grading.steps else None,
        files_matched=_sum(fact.files_matched for fact in facts),
        files_total=_sum(fact.files_total for fact in facts),
        lines_changed=_sum(fact.lines_changed for fact in facts),
        chars_changed=_sum(fact.chars_changed for fact in facts),
        indent_score=sum(indents) / len(indents) if indents else None,
        changed=steps[-1].changed if steps else (),
        findings=tuple(f"{grade.name or grade.grader}: {grade.summary}" for grade in failures),
        output=clip("\n".join(grade.output for grade in failures if grade.output), _OUTPUT_CHARACTERS),
        reply=steps[-1].last_reply[:_REPLY_CHARACTERS] if steps else "",
        caveats=tuple(dict.fromkeys([*(attempt.caveats if attempt else ()), *(c for g in grades for c in g.caveats)])),
        steps=_step_rows(steps, (*grading.earlier_tries, *grading.steps) if grading else (), status),
        facts=attempt.facts if attempt else {},
        member_rows=tuple(map(trial_row, split(record, members))) if members else (),
    )


def _step_rows(steps: Sequence[StepWork], verdicts: Sequence[StepVerdict], status: Status) -> tuple[StepRow, ...]:
    return tuple(
        StepRow(
            name=work.name,
            status=verdicts[number].status if number < len(verdicts) else status,
            score=verdicts[number].score if number < len(verdicts) else None,
            stop_reason=work.stop.reason,
            usage=work.spend.usage,
            cost_usd=work.spend.cost_usd,
            seconds=work.seconds,
        )
        for number, work in enumerate(steps)
    )


def _named_rows(steps: Sequence[StepVerdict]) -> Iterator[CheckRow]:
    """Yield each named check. Where several steps have it, the worst result counts."""
    results: dict[str, list[Check]] = {}
    for check in (check for step in steps for check in step.named_checks):
        results.setdefault(check.name, []).append(check)
    for name, checks in results.items():
        worst = min(checks, key=lambda check: (check.status != "failed", check.status == "passed"))
        yield CheckRow(name=name, passed=_PASSED.get(worst.status), detail=worst.message)


def _check_rows(steps: Sequence[StepVerdict]) -> Iterator[CheckRow]:
    """Yield every grade's checks. With several steps, a name starts with its step's."""
    for number, step in enumerate(steps, 1):
        prefix = f"{step.name or number}: " if len(steps) > 1 else ""
        for check in (check for grade in step.all_grades for check in grade.checks):
            passed = _PASSED.get(check.status)
            detail = check.message or (check.status if passed is None else "")
            yield CheckRow(name=prefix + check.name, passed=passed, detail=detail)


def _sum(counts: Iterable[float | None]) -> int | None:
    known = [round(count) for count in counts if count is not None]
    return sum(known) if known else None
