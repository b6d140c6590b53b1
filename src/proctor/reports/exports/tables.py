"""A row for each planned trial: CSV and Parquet with flat columns, and JSON Lines with the report's own rows."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tarfile import TarError
from typing import Any

from proctor.analysis.report import Report, VariantRow
from proctor.analysis.trials import TrialRow
from proctor.core.diffs import diff_size
from proctor.core.errors import BadInput, Fault
from proctor.core.extras import needs_extra
from proctor.core.takeover import TakeoverProgress
from proctor.core.text import count, printable
from proctor.reports.exports import Format, Source

_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("task", "variant"), str),
    "repeat": int,
    "status": str,
    "score": float,
    **dict.fromkeys(("cause", "stop_reason", "error"), str),
    **dict.fromkeys(("attempts", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"), int),
    "usage_complete": bool,
    **dict.fromkeys(("cost_usd", "last_attempt_cost_usd", "grader_cost_usd", "seconds"), float),
    **dict.fromkeys(("turns", "tool_call_count", "edit_successes", "edit_failures"), int),
    **dict.fromkeys(("started", "ended"), datetime),
    **dict.fromkeys(("run", "suite", "agent", "model", "teacher", "handoff"), str),
    "simulated": bool,
    **dict.fromkeys(("task_hash", "sandbox", "reply"), str),
    **dict.fromkeys(("changed", "findings", "tool_calls", "steps", "facts", "caveats", "tags", "metadata"), object),
    **dict.fromkeys(("diff_files", "diff_lines_added", "diff_lines_removed"), int),
    "beside_reference": object,
    **dict.fromkeys(("tries", "passed_at_try"), int),
}
"""Each one's type. An `object` is written as JSON text."""
_TAKEN = {*_COLUMNS, *TrialRow.model_fields}

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")


def _columns(report: Report) -> dict[str, type]:
    checks = {f"check:{check.name}": bool for check in report.checks}
    return _COLUMNS | dict.fromkeys(_factor_cells(report.variants[0]), str) | checks


def _factor_cells(variant: VariantRow) -> dict[str, str]:
    """Return a variant's levels, each under its factor's name, with a prefix if that name is taken."""
    return {(f"factor:{factor}" if factor in _TAKEN else factor): level for factor, level in variant.levels.items()}


def _diff_cells(source: Source, trial: TrialRow) -> dict[str, int | None]:
    """Return the size of a trial's diff. It is counted from the stored work, so that older runs have it too."""
    size, record = None, source.directory.record(trial.key)
    if record.attempt and record.has_work and not record.attempt.steps[-1].oversize:
        with suppress(Fault, OSError, ValueError, TarError):
            work = source.directory.attempt(trial.key, record.attempt.number).load_work(len(record.attempt.steps) - 1)
            # A container's changes are not always found, and then none are stored.
            grades = (grade for grading in record.gradings for grade in grading.grades)
            if work.began_ns or work.changes or not any(grade.sees_beyond_changes for grade in grades):
                size = diff_size(work.changes)
    return {
        "diff_files": size.files if size else None,
        "diff_lines_added": size.added if size else None,
        "diff_lines_removed": size.removed if size else None,
    }


def _rows(source: Source) -> Iterator[dict[str, Any]]:
    report = source.report
    tasks, variants = {task.id: task for task in report.tasks}, {variant.name: variant for variant in report.variants}
    for trial in report.trials:
        task, variant = tasks[trial.task], variants[trial.variant]
        progress = TakeoverProgress.of(trial.facts)
        yield trial.model_dump(mode="json") | {
            "run": report.run,
            "suite": report.suite,
            "agent": variant.agent,
            "model": variant.model,
            "teacher": variant.takeover.teacher if variant.takeover else None,
            "handoff": progress.handoff.trigger.kind if progress and progress.handoff else None,
            "simulated": variant.simulated,
            "task_hash": task.hash,
            "tags": task.tags,
            "metadata": task.metadata,
            **_diff_cells(source, trial),
            **_factor_cells(variant),
            **{f"check:{check.name}": trial.named_checks.get(check.name) for check in report.checks},
        }


def _flat_rows(source: Source) -> Iterator[dict[str, Any]]:
    columns = _columns(source.report)
    for trial, row in zip(source.report.trials, _rows(source), strict=True):
        row |= {f"{kind}_tokens": tokens for kind, tokens in trial.usage or ()}
        row |= {
            "last_attempt_cost_usd": trial.last_attempt.cost_usd,
            "grader_cost_usd": trial.grader_spend.cost_usd,
            "turns": trial.last_attempt.calls if trial.observed else None,
            "tool_call_count": sum(trial.tool_calls.values()) if trial.observed else None,
            "edit_successes": trial.edit_successes if trial.observed else None,
            "edit_failures": trial.edit_failures if trial.observed else None,
            "started": trial.started,
            "ended": trial.ended,
        }
        yield {
            name: json.dumps(row[name], ensure_ascii=False) if kind is object else row.get(name)
            for name, kind in columns.items()
        }


def csv_cell(value: object) -> object:
    """Return a value for a CSV cell, with an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str):
        return f"'{printable(value)}" if _FORMULA.match(value) else printable(value)
    return value.isoformat() if isinstance(value, datetime) else value


def _csv(source: Source, out: Path, _: object) -> str:
    with out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(csv_cell, _columns(source.report)))
        writer.writerows(map(csv_cell, row.values()) for row in _flat_rows(source))
    return _written(source, out)


def _jsonl(source: Source, out: Path, _: object) -> str:
    # In ASCII, since some readers split lines at Unicode's separators too.
    with out.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(row) + "\n" for row in _rows(source))
    return _written(source, out)


def _parquet(source: Source, out: Path, _: object) -> str:
    try:
        import pyarrow as arrow  # type: ignore[import-untyped]
        from pyarrow import parquet
    except ImportError:
        raise BadInput(needs_extra("Parquet", "parquet")) from None
    types = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_(), datetime: arrow.timestamp("us", "UTC")}
    schema = arrow.schema([(name, types.get(kind, arrow.string())) for name, kind in _columns(source.report).items()])
    with out.open("wb") as file:
        parquet.write_table(arrow.Table.from_pylist(list(_flat_rows(source)), schema), file)
    return _written(source, out)


def _written(source: Source, out: Path) -> str:
    return f"Wrote {count(source.report.planned, 'trial')} to {out}."


FORMATS = {"csv": Format(_csv), "jsonl": Format(_jsonl), "parquet": Format(_parquet)}
