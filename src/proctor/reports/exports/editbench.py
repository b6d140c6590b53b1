"""The runs.json and summary.json of Ouroboros's editbench."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from proctor.analysis.trials import TrialRow
from proctor.core.errors import BadInput
from proctor.core.manifest import PlannedTask, PlannedVariant
from proctor.core.records import Grade, Spend
from proctor.core.text import count
from proctor.core.values import Json, Settings
from proctor.reports.exports import NO_VERDICT, Format, Source, require_empty, undecided_notes

_BUILTIN_TOOLS = {"write": "write_file", "replace": "edit_text", "batch": "edit_batch"}
_STATUSES = {"finished": "completed", "timeout": "timeout->cancelled", "crashed": "failed", "out_of_memory": "failed"}
_DIFF_HEAD = re.compile(r"^(?=--- expected/(.*)\n\+\+\+ found/\1\n)", re.MULTILINE)
_DIFF_LINES = 80
_OUTPUT_CHARACTERS = 500


def _write(source: Source, out: Path, options: Settings) -> str:
    require_empty(out)
    report = source.report
    tasks = {task.id: task for task in report.tasks}
    variants = {planned.variant.name: planned for planned in source.directory.manifest.variants}
    decided = [row for row in report.trials if row.decided]
    if not decided:
        raise BadInput(NO_VERDICT)
    runs = sorted(
        (_run(source, row, tasks[row.task], variants[row.variant]) for row in decided), key=lambda r: r["run"]
    )
    cells = defaultdict(list)
    for run in runs:
        cells[f"{run['task']}/{run['config']}"].append(run)
    out.mkdir(exist_ok=True)
    for name, content in (("runs.json", runs), ("summary.json", {key: _cell(cells[key]) for key in sorted(cells)})):
        (out / name).write_text(json.dumps(content, indent=2) + "\n", encoding="ascii")
    written = f"Wrote {count(len(runs), 'trial')} to runs.json and summary.json in {out}."
    return " ".join([written, *undecided_notes(len(report.trials) - len(decided))])


def _run(source: Source, row: TrialRow, task: PlannedTask, planned: PlannedVariant) -> Json:
    grading = source.directory.record(row.key).grading
    grades = grading.grades if grading else []
    behavior = _behavior([grade for grade in grades if grade.grader == "command"])
    totals = {"files_matched": row.files_matched, "files_total": row.files_total}
    passed = row.status == "passed"
    names = _BUILTIN_TOOLS if planned.variant.agent == "builtin" else {}

    def tools(counts: Mapping[str, int], *, only_edits: bool = False) -> dict[str, int] | None:
        kept = (name for name in counts if not only_edits or planned.profile.tool(name).changes_files)
        return {names.get(name, name): counts[name] for name in kept} if row.observed else None

    return {
        "run": f"{row.task}.{row.variant}_{row.repeat + 1}",
        "task": row.task,
        "config": row.variant,
        "task_id": None,
        "status": _STATUSES.get(row.stop_reason or "", "cancelled"),
        "wall_sec": round(row.seconds, 1),
        "pass": passed,
        **totals,
        "behavior_ok": behavior["ok"],
        "grade": {
            "candidate": str(source.directory.attempt(row.key, row.attempts).path),
            **_files(task, [grade for grade in grades if grade.typed_facts.files is not None]),
            "behavior": behavior,
            **totals,
            "all_files_match": None if row.files_total is None else row.files_matched == row.files_total,
            "pass": passed,
        },
        "usage": _usage(row.last_attempt, observed=row.observed),
        "tool_calls": tools(row.tool_calls),
        "tool_errors": tools(row.tool_errors),
        "edit_tool_calls": tools(row.tool_calls, only_edits=True),
        "edit_tool_errors": tools(row.tool_errors, only_edits=True),
    }


def _files(task: PlannedTask, grades: Sequence[Grade]) -> Json:
    graded = task.metadata.get("graded_files")
    names = (graded if isinstance(graded, list) else task.files) if grades else ()
    files: Json = {str(name): {"status": "match"} for name in names}
    extra = []
    for grade in grades:
        pieces = _DIFF_HEAD.split(grade.output)
        diffs = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        for name, status in (grade.typed_facts.files or {}).items():
            if status == "stray":
                extra.append(name)
            elif status == "mismatch":
                files[name] = {"status": status, "diff": "\n".join(diffs.get(name, "").splitlines()[:_DIFF_LINES])}
            else:
                files[name] = {"status": status}
    return {"files": files, "extra_files": extra}


def _behavior(checks: Sequence[Grade]) -> Json:
    if not checks:
        return {"ok": True}
    check = min(checks, key=lambda grade: grade.passed)
    if (exit_code := check.facts.get("exit_code")) is None:
        return {"ok": check.passed, "error": check.summary}
    # A grade keeps the two streams as one text.
    return {
        "ok": check.passed,
        "exit_code": exit_code,
        "stdout": check.output.strip()[:_OUTPUT_CHARACTERS],
        "stderr": "",
    }


def _usage(spend: Spend, *, observed: bool) -> Json:
    usage = spend.usage if spend.complete else None
    return {
        "prompt_tokens": usage.total - usage.output if usage else None,
        "completion_tokens": usage.output if usage else None,
        "cached_tokens": usage.cache_read if usage else None,
        "cache_write_tokens": usage.cache_write if usage else None,
        "cost_usd": round(spend.cost_usd, 4) if usage and spend.cost_usd is not None else None,
        "llm_calls": spend.calls if observed else None,
        # The original's own name for a source that it does not know.
        "calls_by_source": {"?": spend.calls} if spend.calls else {},
    }


def _cell(runs: Sequence[Json]) -> Json:
    return {
        "runs": len(runs),
        "pass_rate": _mean((run["pass"] for run in runs), 2),
        "avg_files_matched": _mean((run["files_matched"] for run in runs), 1),
        "avg_wall_sec": _mean((run["wall_sec"] for run in runs), 1),
        **{
            f"avg_{key}": _mean((run["usage"][key] for run in runs), places)
            for key, places in (("prompt_tokens", None), ("completion_tokens", None), ("cost_usd", 4), ("llm_calls", 1))
        },
        **{key: _total([run[key] for run in runs]) for key in ("edit_tool_calls", "edit_tool_errors")},
    }


def _mean(values: Iterable[float | None], places: int | None) -> float | None:
    given = list(values)
    return None if None in given else round(sum(filter(None, given)) / len(given), places)


def _total(counts: Sequence[dict[str, int] | None]) -> dict[str, int] | None:
    return None if None in counts else dict(sum((Counter(own) for own in counts), Counter[str]()))


FORMATS = {"editbench": Format(_write)}
