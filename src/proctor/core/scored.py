"""The stored submissions of a scored task, which graders and reports read."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from pydantic import Field, JsonValue

from proctor.core.journal import FACTS, Event, Noted
from proctor.core.values import Json, Value, now

Mode = Literal["base", "reproduce"]

MATCH = 0.0
"""The aggregate that equals the published result. From here on, a trial passes."""
SURPASS = 0.1
"""An aggregate above this surpasses the published result."""
MISSING = -1.0
"""The improvement on an instance that has no score."""

PROBLEM = "/task/problem"
OUTPUT = "/workspace/output"
VARIABLES = {"DATA_DIR": f"{PROBLEM}/data", "OUTPUT_DIR": OUTPUT}
"""The agent's. EVAL_SERVICE_URL and EVAL_TOKEN join them once the trial has its endpoint."""

SUBMISSION = "submission"
"""The topic of the notes that hold submissions."""
SERIES = "submissions"
"""The attempt's fact that lists each submission as [seconds, aggregate]."""

_CODE = {
    ".py",
    ".sh",
    ".bash",
    ".r",
    ".jl",
    ".m",
    ".c",
    ".cc",
    ".cpp",
    ".h",
    ".hpp",
    ".yaml",
    ".yml",
    ".toml",
    ".ipynb",
}
_LIBRARIES = {"__pycache__", ".git", "node_modules", ".venv", "venv", "site-packages"}
_NO_SOURCE = _LIBRARIES | {"output", "outputs", "data", "checkpoints", ".cache", "cache"}


def is_source(path: str) -> bool:
    """Whether a workspace's file is code, and lies outside the folders for data and libraries."""
    name = PurePosixPath(path)
    return (name.suffix.lower() in _CODE or name.name == "Makefile") and _NO_SOURCE.isdisjoint(name.parts[:-1])


class Submission(Value):
    """One request for a score. A failed evaluation has an `error` in place of the scores."""

    number: int
    """From 1, over the whole trial. A failure uses one up."""
    seconds: float
    """On the agent's clock, when it asked."""
    at: datetime = Field(default_factory=now)
    """When the evaluation ended."""
    raw_scores: dict[str, JsonValue] | None = None
    improvements: dict[str, float] | None = None
    aggregate: float | None = None
    error: str | None = None
    output_digest: str = ""
    """Of the snapshot that was evaluated."""

    def note(self) -> Noted:
        """For the journal, before the agent is answered.

        Graders and exports read the last attempt's journal alone, so after a resume it must hold the earlier
        submissions and model calls too.
        """
        return Noted(at=self.at, topic=SUBMISSION, data=self.model_dump(mode="json"))

    def line(self) -> dict[str, JsonValue]:
        """As NatureBench's submissions.jsonl has it."""
        line: dict[str, JsonValue] = {
            "type": "failure" if self.aggregate is None else "success",
            "attempt": self.number,
            "timestamp": self.at.timestamp(),
            "raw_scores": self.raw_scores,
            "per_instance_improvement": None if self.improvements is None else {**self.improvements},
            "aggregate_improvement": self.aggregate,
        }
        return line | {"error": self.error, "traceback": ""} if self.aggregate is None else line


def submissions_in(events: Iterable[Event]) -> list[Submission]:
    """By number, as evaluations that overlap may end in any order."""
    notes = (event for event in events if isinstance(event, Noted) and event.topic == SUBMISSION)
    return sorted((Submission.model_validate(note.data) for note in notes), key=lambda found: found.number)


def best_of(submissions: Iterable[Submission]) -> Submission | None:
    """A tie goes to the earlier one."""
    scored = [submission for submission in submissions if submission.aggregate is not None]
    return max(scored, key=lambda found: (found.aggregate, -found.number), default=None)


def best_score(submissions: Sequence[Submission]) -> Json:
    """Return the reply of /best_score."""
    best = best_of(submissions)
    return {
        "best_attempt": best.number if best else None,
        "best_aggregate_improvement": best.aggregate if best else None,
        "best_per_instance_improvement": best.improvements if best else {},
        "best_raw_scores": best.raw_scores if best else {},
        "total_attempts": len(submissions),
    }


class ScoredMetadata(Value):
    """A scored task's `metadata`. The field names are the stored keys."""

    scored: Literal[True] = True
    mode: str | None = None
    domain: str | None = None
    lacks_targets: bool = Field(default=False, exclude_if=lambda lacks: not lacks)
    """Whether it cannot run because its metadata.json gives no target."""

    @classmethod
    def of(cls, metadata: Mapping[str, JsonValue]) -> "ScoredMetadata | None":
        """Parse a task's metadata. Returns None if the task is not scored."""
        return cls.model_validate(metadata) if metadata.get("scored") is True else None


class Point(NamedTuple):
    seconds: float
    aggregate: float | None


def series_note(submissions: Sequence[Submission]) -> Noted:
    """For the journal, once the agent has stopped for any reason. Reports see submissions only through it."""
    return Noted(topic=FACTS, data={SERIES: [[found.seconds, found.aggregate] for found in submissions]})


def series_in(facts: Mapping[str, JsonValue]) -> list[Point]:
    series = facts.get(SERIES)
    pairs = (pair for pair in series if isinstance(pair, list) and len(pair) == 2) if isinstance(series, list) else ()
    return [
        Point(seconds, aggregate if isinstance(aggregate, int | float) else None)
        for seconds, aggregate in pairs
        if isinstance(seconds, int | float)
    ]
