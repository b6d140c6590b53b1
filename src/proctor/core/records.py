"""A trial's record: its attempts, its gradings, and the one verdict that follows from them."""

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import zip_longest
from typing import Literal, NamedTuple

from pydantic import Field, JsonValue

from proctor.core.conversation import Usage
from proctor.core.facts import GradeFacts
from proctor.core.profile import ToolKind
from proctor.core.values import Numerous, Value, now

Status = Literal["passed", "failed", "error", "pending"]
CheckStatus = Literal["passed", "failed", "skipped", "unknown"]

JUDGE, REQUIRE_EDIT = "judge", "require_edit"
"""The stored names of the graders that reports treat differently."""


class TrialKey(NamedTuple):
    task: str
    variant: str
    repeat: int


class Stop(Value):
    """Why the agent stopped, which says nothing about whether it succeeded."""

    reason: str = "finished"
    detail: str = ""

    @property
    def exit_code(self) -> int | None:
        """The exit code of the agent's process, or None if Proctor ended it."""
        said = re.match(r"exit code (-?\d+)(: |$)", self.detail)
        return 0 if self.reason == "finished" else int(said[1]) if said else None


class Spend(Numerous):
    """Tokens and dollars. None is unknown; `complete` is False when the figures are only a lower bound."""

    calls: int = 0
    usage: Usage | None = Usage()
    cost_usd: float | None = 0.0
    complete: bool = True

    @classmethod
    def total(cls, spends: Iterable["Spend"]) -> "Spend":
        """Add up spends. The cost is unknown if any part has tokens but no price."""
        # Comparing models is slow, and one with calls is never empty.
        parts = [spend for spend in spends if spend.calls or (spend is not NO_SPEND and spend != NO_SPEND)]
        if not parts:
            return NO_SPEND
        if len(parts) == 1 and type(parts[0].usage) is Usage:
            return parts[0]
        usages = [part.usage for part in parts if part.usage is not None]
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        unpriced = any(part.usage is not None and part.cost_usd is None for part in parts)
        return cls(
            calls=sum(part.calls for part in parts),
            usage=Usage.sum_of(usages) if usages else None,
            cost_usd=sum(costs) if costs and not unpriced else None,
            complete=all(part.complete for part in parts),
        )

    def beyond(self, part: "Spend") -> "Spend":
        """Return what is left of this spend without a part of it."""
        if self.calls <= part.calls:
            return UNKNOWN_SPEND if part.complete and not self.complete else NO_SPEND
        counted = part.usage or Usage()
        return Spend(
            calls=self.calls - part.calls,
            usage=self.usage and Usage(**{name: max(n - getattr(counted, name), 0) for name, n in self.usage}),
            cost_usd=self.cost_usd and max(self.cost_usd - (part.cost_usd or 0), 0),
            complete=self.complete,
        )


NO_SPEND = Spend()
UNKNOWN_SPEND = Spend(usage=None, cost_usd=None, complete=False)


class ToolTally(Value):
    name: str
    kind: ToolKind
    calls: int
    errors: int
    unanswered: int = 0
    """Calls whose result was never seen, so they are neither errors nor successes."""
    argument_characters: int = 0
    cut_short: int = 0
    """How many of the errors are calls that the output limit left unfinished."""


class FailedEdit(Value):
    tool: str
    arguments: str
    error: str


class StepWork(Value):
    """What the agent did in one step."""

    name: str = ""
    stop: Stop
    seconds: float
    """The time on the agent's clock, which leaves out set-up, grading and waits for a failing provider."""
    spend: Spend = NO_SPEND
    tools: tuple[ToolTally, ...] = ()
    failed_edits: tuple[FailedEdit, ...] = ()
    last_reply: str = ""
    changed: tuple[str, ...] = ()
    oversize: str | None = None
    """Why the changes could not be kept. The step then fails."""


class Attempt(Value):
    """One execution of a trial: how the agent stopped, what it did and what it spent."""

    number: int
    started: datetime
    outcome: Literal["worked", "error", "interrupted"]
    """Only an attempt that `worked` is graded."""
    stop: Stop
    error: str | None = None
    retry: bool = False
    """Whether another attempt might get past the error."""
    spend: Spend = NO_SPEND
    steps: tuple[StepWork, ...] = ()
    """With `tries` above 1, the work of each try that was made."""
    tries: int = Field(default=1, exclude_if=lambda tries: tries == 1)
    """How many tries the agent was allowed."""
    grader_spend: Spend = Field(default=NO_SPEND, exclude_if=lambda spend: spend == NO_SPEND)
    """What graders spent between tries, apart from what a grading already records."""
    sandbox: str | None = None
    """None when no process was started."""
    caveats: tuple[str, ...] = ()
    """Warnings about guarantees that did not hold in this attempt. Every report repeats them."""
    refused_contacts: tuple[str, ...] = ()
    facts: dict[str, JsonValue] = {}
    continues: bool = False
    """Whether it continued a scored task's previous attempt. Its time and spend then include that attempt's."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def final_steps(self) -> tuple[StepWork, ...]:
        """The last try at each step."""
        return self.steps[-1:] if self.tries > 1 else self.steps


class Check(Value):
    """The result of one test, rule or assertion within a grade."""

    name: str
    status: CheckStatus
    message: str = ""


class Grade(Value):
    """One grader's result for one step."""

    grader: str
    passed: bool
    score: float | None = None
    summary: str = ""
    output: str = ""
    """The diff or the command's output, for a person to read."""
    facts: dict[str, JsonValue] = {}
    caveats: tuple[str, ...] = ()
    spend: Spend = NO_SPEND
    """What the grader itself spent, such as a judge's model calls. It is never added to the agent's spend."""
    checks: tuple[Check, ...] = Field(default=(), exclude_if=lambda checks: not checks)
    """The results of single tests or rules. They explain the grade, and only `passed` decides it."""
    name: str = Field(default="", exclude_if=lambda name: not name)
    """The name of its check, which Proctor sets from the grader's settings."""
    feedback: str = Field(default="", exclude=True)
    """What an agent with a further try is told of a failure. It must not give the answer away, and is not stored."""

    @property
    def typed_facts(self) -> GradeFacts:
        return GradeFacts.parse(self.facts)

    @property
    def is_judge(self) -> bool:
        return self.grader == JUDGE

    @property
    def is_about_tools(self) -> bool:
        """Whether it grades which tools were called, and not the work."""
        return self.grader == REQUIRE_EDIT

    @property
    def sees_beyond_changes(self) -> bool:
        """Whether it grades work that the stored changes may not show: a whole container, or a scored task's output."""
        return self.grader in ("reward", "best_score")

    def with_diagnosis(self, cause: str) -> "Grade":
        return self.model_copy(update={"facts": self.facts | GradeFacts(diagnosis=cause).stored()})


class BesideReference(Value):
    """The size of a passing patch, compared with the task's reference patch."""

    lines: int | None
    """The lines added and removed outside tests, or None if a file is too large to count."""
    reference_lines: int | None
    other_files: tuple[str, ...]
    """The files that the patch changes, and that neither the reference nor the hidden tests change."""


class StepVerdict(Value):
    """The verdict on one step or try, with the grades behind it."""

    name: str = ""
    status: Literal["passed", "failed", "error"]
    score: float | None
    grades: tuple[Grade, ...] = ()
    """The grades that decide the verdict."""
    error: str | None = None
    optional_grades: tuple[Grade, ...] = Field(default=(), exclude_if=lambda grades: not grades)
    """The grades that are only reported."""
    named_checks: tuple[Check, ...] = Field(default=(), exclude_if=lambda checks: not checks)
    """The result of each grader that has a name or is optional."""
    beside_reference: BesideReference | None = Field(default=None, exclude_if=lambda found: not found)

    @property
    def all_grades(self) -> tuple[Grade, ...]:
        return self.grades + self.optional_grades


class Grading(Value):
    """One grading of an attempt's stored work. A regrade adds another."""

    attempt: int
    at: datetime
    status: Literal["passed", "failed", "error"]
    score: float | None
    steps: tuple[StepVerdict, ...]
    earlier_tries: tuple[StepVerdict, ...] = Field(default=(), exclude_if=lambda tries: not tries)
    """The failed tries before the one that decides, which is in `steps`."""

    @property
    def grades(self) -> list[Grade]:
        """The grades that decide the verdict."""
        return [grade for step in self.steps for grade in step.grades]

    @property
    def spends(self) -> list[Spend]:
        """What each grader spent, the optional ones included."""
        return [grade.spend for step in (*self.earlier_tries, *self.steps) for grade in step.all_grades]

    @property
    def tampered(self) -> bool:
        return any(grade.typed_facts.tampered for grade in self.grades)

    @property
    def error(self) -> str | None:
        return next((step.error for step in self.steps if step.error), None)


class TrialRecord(Value):
    """A trial's attempts and gradings, which are only ever appended. The latest of each gives the verdict."""

    task: str
    variant: str
    repeat: int
    attempts: tuple[Attempt, ...] = ()
    gradings: tuple[Grading, ...] = ()
    unfinished_grading: Spend = Field(default=NO_SPEND, exclude_if=lambda spend: spend == NO_SPEND)
    """What judges spent on gradings that were cut short, which neither an attempt nor a grading holds."""

    @classmethod
    def pending(cls, key: TrialKey) -> "TrialRecord":
        return cls(task=key.task, variant=key.variant, repeat=key.repeat)

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task, self.variant, self.repeat)

    @property
    def attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def grading(self) -> Grading | None:
        """The latest grading of the latest attempt."""
        if self.attempt and self.gradings and self.gradings[-1].attempt == self.attempt.number:
            return self.gradings[-1]
        return None

    @property
    def status(self) -> Status:
        if self.attempt and self.attempt.outcome == "error":
            return "error"
        return self.grading.status if self.grading else "pending"

    @property
    def has_work(self) -> bool:
        """Whether the latest attempt left finished work, which can be graded."""
        return self.attempt is not None and self.attempt.outcome == "worked"

    @property
    def decided(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def error(self) -> str | None:
        if self.grading:
            return self.grading.error
        return self.attempt.error if self.attempt else None

    @property
    def spends(self) -> list[Spend]:
        """Each attempt's spend. An attempt that the next one continues is left out, as that one includes it."""
        taken_over = [attempt.continues for attempt in self.attempts[1:]]
        return [attempt.spend for attempt, skip in zip_longest(self.attempts, taken_over) if not skip]

    @property
    def spend(self) -> Spend:
        """The agent's total spend over all attempts."""
        return Spend.total(self.spends)

    @property
    def grader_spends(self) -> list[Spend]:
        """What the graders spent, over all attempts and gradings."""
        graded = (spend for grading in self.gradings for spend in grading.spends)
        return [*(attempt.grader_spend for attempt in self.attempts), *graded, self.unfinished_grading]

    def with_judge_spend(self, logged: Spend) -> "TrialRecord":
        """Return the record with any part of its judges' whole spend that it lacks."""
        recorded = Spend.total(self.model_copy(update={"unfinished_grading": NO_SPEND}).grader_spends)
        return self.model_copy(update={"unfinished_grading": logged.beyond(recorded)})

    def extended(self, attempt: Attempt | None = None, grading: Grading | None = None) -> "TrialRecord":
        attempts = (*self.attempts, attempt) if attempt else self.attempts
        gradings = (*self.gradings, grading) if grading else self.gradings
        return self.model_copy(update={"attempts": attempts, "gradings": gradings})

    def with_error(self, error: str) -> "TrialRecord":
        """Return the record with a grading that makes its last attempt an error."""
        steps = (StepVerdict(status="error", score=None, error=error),)
        return self.extended(
            None, Grading(attempt=len(self.attempts), at=now(), status="error", score=None, steps=steps)
        )
