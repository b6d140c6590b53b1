"""The stored submissions of a scored task, which graders and reports read."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from pydantic import Field, JsonValue

from proctor.core.journal import FACTS, Event, Noted, notes_on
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
"""The agent's environment variables. EVAL_SERVICE_URL and EVAL_TOKEN are added once the trial has its endpoint."""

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
    """Say whether a workspace's file is code, and lies outside the folders for data and libraries."""
    name = PurePosixPath(path)
    return (name.suffix.lower() in _CODE or name.name == "Makefile") and _NO_SOURCE.isdisjoint(name.parts[:-1])


class Submission(Value):
    """One request for a score. A failed evaluation has an `error` in place of the scores."""

    number: int
    """The submission's number within the trial, from 1. A failed evaluation also takes a number."""
    seconds: float
    """The time on the agent's clock when it asked for the score."""
    at: datetime = Field(default_factory=now)
    """When the evaluation ended."""
    raw_scores: dict[str, JsonValue] | None = None
    improvements: dict[str, float] | None = None
    aggregate: float | None = None
    error: str | None = None
    output_digest: str = ""
    """The hash of the output snapshot that was evaluated."""

    def note(self) -> Noted:
        """Return the submission as a journal note, which is stored before the agent is answered.

        Graders and exports read only the last attempt's journal, so after a resume it must hold the earlier submissions
        and model calls too.
        """
        return Noted(at=self.at, topic=SUBMISSION, data=self.model_dump(mode="json"))

    def line(self) -> dict[str, JsonValue]:
        """Return the submission as a line of NatureBench's submissions.jsonl."""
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
    """Return a journal's submissions sorted by number, since evaluations that overlap may end in any order."""
    return sorted(map(Submission.model_validate, notes_on(SUBMISSION, events)), key=lambda found: found.number)


def best_of(submissions: Iterable[Submission]) -> Submission | None:
    """Return the submission with the highest aggregate, or the earliest of those that tie."""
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
    """Return the note that lists each submission's time and score. Reports see submissions only through it."""
    return Noted(topic=FACTS, data={SERIES: [[found.seconds, found.aggregate] for found in submissions]})


def series_in(facts: Mapping[str, JsonValue]) -> list[Point]:
    series = facts.get(SERIES)
    pairs = (pair for pair in series if isinstance(pair, list) and len(pair) == 2) if isinstance(series, list) else ()
    return [
        Point(seconds, aggregate if isinstance(aggregate, int | float) else None)
        for seconds, aggregate in pairs
        if isinstance(seconds, int | float)
    ]
