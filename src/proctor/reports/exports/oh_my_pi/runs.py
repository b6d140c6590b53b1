"""The `runs` of oh-my-pi's report: one for each task and repeat, inside a batch or not."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from proctor.analysis.trials import TrialRow
from proctor.core.conversation import ToolCall
from proctor.core.profile import Profile
from proctor.core.records import StepWork
from proctor.core.task import Task
from proctor.core.transcript import ToolUse
from proctor.core.trees import Blob, Change
from proctor.core.values import Json
from proctor.graders.prettier import Formatter
from proctor.reports.exports import Source
from proctor.reports.exports.oh_my_pi.totals import TIMED_OUT
from proctor.reports.exports.oh_my_pi.verification import script_length, verify

_LABELS = {
    "seed": "seed",
    "mutationType": "mutation",
    "mutationCategory": "category",
    "difficultyScore": "difficulty_score",
}


async def runs_of(
    source: Source, tasks: Mapping[str, Task], variants: Collection[str]
) -> dict[str, dict[str, list[Json]]]:
    """Return the runs that have a verdict, by variant and then by task."""
    profiles = {planned.variant.name: planned.profile for planned in source.directory.manifest.variants}
    runs: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    async with Formatter.open() as formatter:
        for trial in source.report.trials:
            record, whole = source.directory.record(trial.key), tasks[trial.task]
            if trial.variant not in variants or not (record.attempt and record.grading):
                continue
            folder, journal = source.directory.attempt(trial.key, record.attempt.number), source.last_attempt(record)
            transcript = journal.transcript() if journal else None
            for number, (row, task) in enumerate(zip(trial.member_rows or (trial,), whole.unbatched, strict=True)):
                if row.decided:
                    work = record.attempt.steps[number]
                    uses = transcript.of_step(number).tool_uses() if transcript else None
                    checked = (
                        {} if work.oversize else await verify(_files(task, folder.load_changes(number)), formatter)
                    )
                    runs[row.variant][row.task].append(
                        _run(row, task, work, checked) | _tools(row, work, uses, profiles[row.variant])
                    )
    return runs


def _files(task: Task, changes: Sequence[Change]) -> dict[str, tuple[Blob | None, Blob | None]]:
    """Return the expected and the found version of each of the task's own files."""
    given, wanted = (dict(tree.files()) if tree else {} for tree in (task.input, task.steps[0].expected))
    found = given | {change.path: change.after for change in changes}
    return {path: (wanted[path], found.get(path)) for path in sorted(wanted)}


def _run(row: TrialRow, task: Task, work: StepWork, checked: Json) -> Json:
    # Proctor also fails what oh-my-pi's verifier overlooks, such as a stray file.
    error = None if row.verified else checked.get("error") or "; ".join(row.findings)
    optional = {
        **{key: task.metadata.get(label) for key, label in _LABELS.items()},
        **checked,
        "error": TIMED_OUT if error and row.stop_reason == "timeout" else error,
        "agentResponse": work.last_reply or None,
    }
    usage = work.spend.usage
    return {
        "runIndex": row.repeat,
        "success": row.status == "passed",
        "patchApplied": "edit" in row.calls_by_kind if row.observed else None,
        "verificationPassed": row.verified,
        "tokens": {kind: getattr(usage, kind) if usage else None for kind in ("input", "output", "total")},
        "duration": round(row.seconds * 1000),
        **{key: value for key, value in optional.items() if value is not None},
    }


def _tools(row: TrialRow, work: StepWork, uses: Sequence[ToolUse] | None, profile: Profile) -> Json:
    """Return a run's keys on its tool calls, of which a `write` is no edit. `uses` is None for a damaged journal."""
    edits = [tool for tool in work.tools if tool.kind == "edit"]
    counts = {
        **{kind: row.calls_by_kind.get(kind, 0) for kind in ("read", "edit", "write")},
        "editSuccesses": sum(tool.calls - tool.errors - tool.unanswered for tool in edits),
        "editFailures": sum(tool.errors for tool in edits),
        "totalInputChars": row.argument_characters if uses is None else sum(_length(use.call) for use in uses),
    }
    failures = [
        {"toolCallId": use.call.id, "args": _arguments(use.call), "error": use.result.text}
        for use in uses or ()
        if use.result and profile.tool(use.call.name).kind == "edit" and profile.failed(use.result)
    ]
    return {"toolCalls": counts if row.observed else dict.fromkeys(counts), "editFailures": failures}


def _arguments(call: ToolCall) -> Json | str:
    """Return a call's arguments, or their text if JavaScript would not read them as JSON."""
    parsed = call.parsed()
    try:
        json.dumps(parsed, allow_nan=False)
    except ValueError:
        return call.arguments
    return call.arguments if parsed is None else parsed


def _length(call: ToolCall) -> int:
    return script_length(json.dumps(_arguments(call), ensure_ascii=False, separators=(",", ":")))
