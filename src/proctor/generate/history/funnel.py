"""What became of each commit that was looked at."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from proctor.core.values import Value

Reason = Literal[
    "no_source",
    "no_tests",
    "too_large",
    "revert",
    "repeat",
    "thin_message",
    "unusable",
    "no_runner",
    "prepare_failed",
    "tests_do_not_run",
    "tests_fail_after",
    "no_failing_test",
    "flaky",
    "later_copy",
]
REASONS: dict[Reason, str] = {
    "no_source": "no change to the source",
    "no_tests": "no change to a test",
    "too_large": "too large",
    "revert": "a revert of an earlier commit",
    "repeat": "the same change as on another branch",
    "thin_message": "message too thin to work from",
    "unusable": "files cannot be checked out or patched",
    "no_runner": "no test runner found",
    "prepare_failed": "dependencies could not be installed",
    "tests_do_not_run": "tests do not run",
    "tests_fail_after": "new tests fail after the change",
    "no_failing_test": "no test fails before the change",
    "flaky": "flaky",
    "later_copy": "an installed package holds the fix",
}
OF_THE_MACHINE: frozenset[Reason] = frozenset({"no_runner", "prepare_failed", "tests_do_not_run"})
"""The reasons that may go away with another command, or once the machine is fixed."""
OF_THE_COMMIT: frozenset[Reason] = frozenset({"tests_fail_after", "no_failing_test", "flaky", "later_copy"})
"""The reasons that took test runs to find, and that hold while the commands stay the same."""


class Dropped(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason


class Outcome(Value):
    """A line of funnel.jsonl, which says what became of a commit that changes both source and tests."""

    commit: str
    subject: str
    task: str | None = None
    dropped: Reason | None = None
    detail: str = ""
    """Why it was dropped, or what is special about its task."""
    flaky: tuple[str, ...] = ()
    """The tests whose results differed between two runs of the same code."""
    fingerprint: str = ""
    """A hash of the changed lines."""
    settings: str = ""
    """A hash of the commands that the user gave."""


@dataclass
class Funnel:
    """Counts the commits that became tasks or were dropped, including those that an earlier command settled."""

    looked_at: int = 0
    tasks: int = 0
    new_tasks: int = 0
    dropped: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, Outcome] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    """The number of new tasks for each remark."""

    def add(self, outcome: Outcome, *, is_new: bool) -> None:
        self.looked_at += 1
        if outcome.dropped:
            self.dropped[outcome.dropped] += 1
            self.examples.setdefault(outcome.dropped, outcome)
        else:
            self.tasks += 1
            self.new_tasks += is_new
            self.notes.update(outcome.detail.splitlines() if is_new else ())

    def take_back(self, task: Outcome) -> None:
        """Remove a new task from the counts."""
        self.looked_at -= 1
        self.tasks -= 1
        self.new_tasks -= 1
        self.notes.subtract(task.detail.splitlines())

    def lines(self) -> Iterator[str]:
        yield f"{self.looked_at:>6,}  commits and merged branches looked at"
        yield from (f"{-self.dropped[reason]:>6,}  {text}" for reason, text in REASONS.items() if self.dropped[reason])
        made_before = self.tasks - self.new_tasks
        earlier = f", {made_before:,} made before" if made_before else ""
        yield f"{self.tasks:>6,}  {'task' if self.tasks == 1 else 'tasks'}{earlier}"
