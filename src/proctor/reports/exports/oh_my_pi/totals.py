"""The sums and means of oh-my-pi's report. A figure is None if any of its parts is unknown."""

import math
from collections.abc import Sequence
from statistics import fmean

from proctor.core.values import Json

TIMED_OUT = "Timeout waiting for agent_end"
"""The error by which oh-my-pi's scripts know a timeout."""


def task_totals(runs: Sequence[Json]) -> Json:
    calls = _sums(runs, "toolCalls")
    scores = [run["indentScore"] for run in runs if "indentScore" in run]
    return {
        "successRate": fmean(run["success"] for run in runs),
        "avgTokens": {kind: total and _rounded(total / len(runs)) for kind, total in _sums(runs, "tokens").items()},
        "avgDuration": _rounded(fmean(run["duration"] for run in runs)),
        # oh-my-pi defines this as 0 without a score, and the rate as 1 without an edit.
        "avgIndentScore": fmean(scores) if scores else 0,
        "avgToolCalls": {kind: total and total / len(runs) for kind, total in calls.items()},
        "editSuccessRate": calls["editSuccesses"] / calls["edit"]
        if calls["edit"]
        else None
        if calls["edit"] is None
        else 1,
    }


def summary(tasks: Sequence[Json]) -> Json:
    runs = [run for task in tasks for run in task["runs"]]
    means = task_totals(runs)
    return {
        "totalTasks": len(tasks),
        "totalRuns": len(runs),
        "successfulRuns": sum(run["success"] for run in runs),
        "overallSuccessRate": means["successRate"],
        "tasksWithAllPassing": sum(task["successRate"] == 1 for task in tasks),
        "tasksWithAnyFailing": sum(task["successRate"] < 1 for task in tasks),
        "totalTokens": _sums(runs, "tokens"),
        "avgTokensPerRun": means["avgTokens"],
        "totalDuration": sum(run["duration"] for run in runs),
        "avgDurationPerRun": means["avgDuration"],
        "avgIndentScore": means["avgIndentScore"],
        "totalToolCalls": _sums(runs, "toolCalls"),
        "avgToolCallsPerRun": means["avgToolCalls"],
        "editSuccessRate": means["editSuccessRate"],
        "timeoutRuns": sum(run.get("error") == TIMED_OUT for run in runs),
    }


def _sums(runs: Sequence[Json], key: str) -> Json:
    columns = {kind: [run[key][kind] for run in runs] for kind in runs[0][key]}
    return {kind: None if None in values else sum(values) for kind, values in columns.items()}


def _rounded(value: float) -> int:
    """Round a half up, as JavaScript does."""
    return math.floor(value + 0.5)
