"""Reading a report that oh-my-pi's edit benchmark stored, as JSON or Markdown, to compare it like a run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from pydantic import ConfigDict, Field, JsonValue, NonNegativeInt
from pydantic.alias_generators import to_camel

from proctor.analysis.report import Report, build
from proctor.core.conversation import Usage
from proctor.core.errors import BadInput
from proctor.core.manifest import FORMAT_VERSION, Checkout, Manifest, PlannedTask, PlannedVariant, RunRequest
from proctor.core.records import UNKNOWN_SPEND, Attempt, Grading, Spend, StepWork, Stop, TrialRecord
from proctor.core.text import count, some
from proctor.core.userfiles import read_json, read_text, validate
from proctor.core.values import Json, Value
from proctor.core.variant import Model, Variant

_TITLE = "# Edit Benchmark Report"
_MOST_RUNS = 1000
_SETTINGS = {
    "Thinking Level": "thinkingLevel",
    "Runs per task": "runsPerTask",
    "Edit Variant": "editVariant",
    "Edit Fuzzy": "editFuzzy",
    "Edit Fuzzy Threshold": "editFuzzyThreshold",
    "Guided Mode": "guided",
    "Max Attempts": "maxAttempts",
    "Require Edit Tool": "requireEditToolCall",
}


class _Part(Value):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class _Config(_Part):
    provider: str
    model: str
    runs_per_task: int = Field(ge=1, le=_MOST_RUNS)
    thinking_level: str | None = None
    timeout: float | None = None
    require_edit_tool_call: bool = False
    auto_format: bool = False
    edit_variant: str = "auto"
    edit_fuzzy: JsonValue = None
    edit_fuzzy_threshold: JsonValue = None
    guided: bool = False
    max_attempts: int = 1


class _Tokens(_Part):
    input: NonNegativeInt | None = None
    output: NonNegativeInt | None = None
    total: NonNegativeInt | None = None


class _Run(_Part):
    success: bool
    duration: float = Field(ge=0)
    tokens: _Tokens = _Tokens()


class _Task(_Part):
    id: str
    files: tuple[str, ...] = ()
    runs: tuple[_Run, ...]


class _Summary(_Part):
    total_tasks: int
    successful_runs: int
    ghost_runs: int = 0


class _Stored(_Part):
    config: _Config
    tasks: tuple[_Task, ...] = Field(min_length=1)
    summary: _Summary
    start_time: datetime
    notes: tuple[str, ...] = ()
    """Only Proctor's export has these."""


def display_name(task_id: str) -> str:
    return " ".join(part[:1].upper() + part[1:] for part in re.split("[-_]", task_id))


def is_markdown(path: Path) -> bool:
    return read_text(path).lstrip().startswith(_TITLE)


def read_report(path: Path, known_ids: Iterable[str] = ()) -> Report:
    """Read a stored report. Markdown has only the tasks' display names, which are looked up among `known_ids`."""
    given = _from_markdown(path, known_ids) if is_markdown(path) else _from_json(path)
    stored = validate(_Stored, given, path)
    found = len(stored.tasks), sum(run.success for task in stored.tasks for run in task.runs)
    if found != (stated := (stored.summary.total_tasks, stored.summary.successful_runs)):
        raise BadInput(
            f"{path}: lists {count(found[0], 'task')} with {found[1]} passes, "
            f"and its summary says {stated[0]} with {stated[1]}. Use the file as it was written."
        )
    if repeated := [task for task, times in Counter(task.id for task in stored.tasks).items() if times > 1]:
        raise BadInput(f"{path}: lists {some(repeated)} more than once. Use the file as it was written.")
    variant = _variant(stored.config)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        id=path.name,
        created=stored.start_time,
        versions={},
        checkout=Checkout(),
        order=RunRequest(directory=path.parent),
        suite=path.name,
        suite_format="native",
        sandbox=None,
        seed=0,
        repeats=stored.config.runs_per_task,
        variants=(PlannedVariant(variant=variant),),
        tasks=tuple(
            PlannedTask(id=task.id, hash="", given_hash="", prompt="", files=task.files) for task in stored.tasks
        ),
        notes=(*stored.notes, *_notes(stored)),
    )
    return build(manifest, (record for task in stored.tasks for record in _records(stored, task, variant.name)), ())


def _from_json(path: Path) -> Json:
    given = read_json(path) if read_text(path).lstrip().startswith("{") else {}
    if not {"config", "tasks", "summary"} <= given.keys():
        raise BadInput(f"{path}: is not a report of oh-my-pi's edit benchmark. Name one, or the folder of a run.")
    return given


def _from_markdown(path: Path, known_ids: Iterable[str]) -> Json:
    """Return the tables in the JSON report's form. They lack the total of tokens, and give each task's mean time."""
    # Replies and diffs follow the tables, and may hold anything.
    head, _, rest = read_text(path).partition("\n## Task Results")
    values = {row[0]: row[1] for row in _table_rows(head) if len(row) == 2}
    config = {
        key: values[label] for label, key in _SETTINGS.items() if values.get(label) not in (None, "default", "auto")
    }
    provider, _, model = values.get("Model", "").partition("/")
    ids, tasks = {display_name(task): task for task in known_ids}, []
    for row in list(_table_rows(rest.partition("\n## ")[0]))[2:]:
        passes = len(row) == 8 and re.search(r"\b(\d{1,3})/(\d{1,3})\b", row[2])
        time = len(row) == 8 and re.fullmatch(r"(\d+(?:\.\d+)?)(m?)s", row[6])
        if not (passes and time):
            raise BadInput(
                f"{path}: the row of {row[0]!r} under Task Results cannot be read. Use the file as it was written."
            )
        duration = float(time[1]) * (1 if time[2] else 1000)
        tasks.append(
            {
                "id": ids.get(row[0], row[0].lower().replace(" ", "-")),
                "files": [name for name in row[1].split(", ") if name and not name.endswith("...")],
                "runs": [
                    {"success": number < int(passes[1]), "duration": duration} for number in range(int(passes[2]))
                ],
            }
        )
    return {
        "config": config | {"provider": provider, "model": model},
        "tasks": tasks,
        "summary": {"totalTasks": values.get("Total Tasks"), "successfulRuns": values.get("Successful Runs")},
        "startTime": values.get("Date"),
    }


def _table_rows(text: str) -> Iterator[list[str]]:
    for line in map(str.strip, text.split("\n")):
        if line.startswith("|") and (cells := re.split(r"(?<!\\)\|", line)[1:-1]):
            yield [cell.strip().replace("\\|", "|") for cell in cells]


def _variant(config: _Config) -> Variant:
    options: dict[str, JsonValue] = {
        "thinking": config.thinking_level,
        "edit_variant": config.edit_variant,
        "fuzzy": config.edit_fuzzy,
        "fuzzy_threshold": config.edit_fuzzy_threshold,
        "guided": config.guided or None,
        "max_attempts": config.max_attempts if config.max_attempts > 1 else None,
    }
    return Variant(
        name=f"{config.model.rpartition('/')[2]} {config.edit_variant}",
        agent="oh-my-pi",
        model=Model(provider=config.provider, name=config.model),
        require_edit=config.require_edit_tool_call,
        auto_format=config.auto_format,
        timeout=config.timeout and config.timeout / 1000,
        options={key: value for key, value in options.items() if value not in (None, "auto")},
    )


def _notes(stored: _Stored) -> Iterator[str]:
    yield "The report does not say which tasks shared a conversation. If any did, p-values may be too small."
    if stored.summary.ghost_runs:
        yield f"It left {count(stored.summary.ghost_runs, 'ghost run')} out of its own figures. Here they are failures."
    if stored.config.guided or stored.config.max_attempts > 1:
        yield "The agent was guided, or had further attempts after a failure, which raises its pass rate."


def _records(stored: _Stored, task: _Task, variant: str) -> Iterator[TrialRecord]:
    """Yield a task's trials. A run that the report left out is an error, so that it cannot win a comparison."""
    for repeat in range(max(stored.config.runs_per_task, len(task.runs))):
        record = TrialRecord(task=task.id, variant=variant, repeat=repeat)
        attempt = Attempt(number=1, started=stored.start_time, outcome="error", stop=Stop(), spend=UNKNOWN_SPEND)
        if repeat >= len(task.runs):
            yield record.extended(attempt)
            continue
        run = task.runs[repeat]
        work = StepWork(stop=Stop(), seconds=run.duration / 1000, spend=_spend(run.tokens))
        yield record.extended(
            attempt.model_copy(update={"outcome": "worked", "steps": (work,), "spend": work.spend}),
            Grading(
                attempt=1,
                at=stored.start_time,
                status="passed" if run.success else "failed",
                score=float(run.success),
                steps=(),
            ),
        )


def _spend(tokens: _Tokens) -> Spend:
    # oh-my-pi records no tokens for a run that timed out.
    if not tokens.total or tokens.input is None or tokens.output is None:
        return UNKNOWN_SPEND
    cached = max(tokens.total - tokens.input - tokens.output, 0)
    return Spend(usage=Usage(input=tokens.input, cache_read=cached, output=tokens.output), cost_usd=None)
