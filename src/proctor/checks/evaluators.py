"""The checks of a scored task: its targets, and whether its evaluator starts."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from proctor.core.audit import Finding, Problem
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.scored.evaluator import Evaluator, sandbox_for
from proctor.scored.task import Scoring


async def inspect(tasks: Sequence[Task], sandbox: str, run_id: str, scratch: Path) -> dict[str, list[Finding]]:
    """Return each scored task's targets and warnings, and any problem with its evaluator."""
    found: dict[str, list[Finding]] = {}
    async with AsyncExitStack() as stack:
        resources = Resources(stack)
        for task in tasks:
            if isinstance(scoring := task.extension, Scoring):
                found[task.id] = [*(f"Target {target.describe()}" for target in scoring.targets), *scoring.warnings]
                evaluator = Evaluator(scoring, sandbox_for(scoring, sandbox), run_id, scratch, resources)
                if problem := await evaluator.problem():
                    found[task.id].append(Problem(kind="error", detail=problem))
    return found
