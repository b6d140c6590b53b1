"""NatureBench's result.json for a trial, and its run_summary.json."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from statistics import fmean

from proctor.core.records import Attempt, TrialRecord
from proctor.core.scored import ScoredMetadata
from proctor.core.values import Json, now
from proctor.core.variant import Variant

_ENDINGS = {"finished": ("success", 0), "timeout": ("timeout", -1), "eval_skip": ("eval_skip", -2)}
_KILLED = (137, 143)


def model_of(variant: Variant) -> str | None:
    """Return the model's name. An agent with a login calls the model itself."""
    return variant.model.ref if variant.model else str(variant.options.get("cli_model") or "") or None


def result_of(record: TrialRecord, variant: Variant, task: ScoredMetadata) -> Json:
    # A continued attempt's time includes that of the ones before it.
    before = [0.0, *accumulate((attempt.seconds for attempt in record.attempts), max)]
    history: list[Json] = [
        {
            "run_idx": index,
            "is_resume_run": index > 0,
            **dict(zip(("status", "returncode"), _ending(attempt), strict=True)),
            "duration": max(attempt.seconds - before[index] * attempt.continues, 0),
            "started_at": attempt.started.isoformat(),
        }
        for index, attempt in enumerate(record.attempts)
    ]
    status, code = _ending(record.attempt) if record.attempt else ("error", None)
    result: Json = {
        "task_name": record.task,
        "agent": variant.agent,
        "model": model_of(variant),
        "mode": task.mode,
        "status": status,
        "returncode": code,
        "duration": sum(entry["duration"] for entry in history),
        "resume_history": history,
    }
    if history[1:]:
        result["is_resume_run"] = True
    if status != "error":
        return result
    message = record.error or "The trial has not run."
    if task.lacks_targets:
        return result | {"status": "incomplete_metadata", "metadata_issues": [message]}
    return result | {"message": message}


def summary_of(results: Sequence[Json]) -> Json:
    """Sum up results that have their best scores. As in NatureBench, the average ignores the judge."""
    scores = [score for result in results if (score := result["best_aggregate_improvement"]) is not None]
    seconds = _seconds_at_work([entry for result in results for entry in result["resume_history"]])
    return {
        "total_tasks": len(results),
        "successes": sum(result["status"] == "success" for result in results),
        "scored_tasks": len(scores),
        "average_best_aggregate_improvement": fmean(scores) if scores else None,
        "total_duration": seconds,
        "average_duration": seconds / len(results),
        "timestamp": now().isoformat(),
        "results": results,
    }


def _ending(attempt: Attempt) -> tuple[str, int | None]:
    """Return an attempt's status and return code."""
    stop = attempt.stop
    if attempt.outcome == "error":
        return "error", None
    if stop.reason in _ENDINGS:
        return _ENDINGS[stop.reason]
    code = stop.exit_code
    if code and code < 0:
        # A signal, as a container reports it. -1 and -2 have other meanings here.
        code = 128 - code
    is_killed = code in _KILLED or stop.reason in ("interrupted", "out_of_memory")
    return "killed" if is_killed else "agent_error", code


def _seconds_at_work(history: Sequence[Json]) -> float:
    """Return how long any agent was at work, so that tasks which ran side by side count once."""
    total = reached = 0.0
    for start, seconds in sorted((datetime.fromisoformat(e["started_at"]).timestamp(), e["duration"]) for e in history):
        total += max(start + seconds - max(start, reached), 0)
        reached = max(reached, start + seconds)
    return total
