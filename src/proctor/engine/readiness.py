"""Whether a run can be graded, found before any clock starts: its judges, targets and evaluators."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from proctor.core.audit import Problem
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.engine.plan import Plan
from proctor.gateway import prices, providers
from proctor.graders import grader_for


def judge_problems(plan: Plan) -> Iterator[str]:
    specs = (spec for task in plan.tasks.values() for step in task.steps for spec in step.graders)
    models = {model.ref: model for spec in specs for model in grader_for(spec).models}
    is_scored = any(task.scoring for task in plan.tasks.values())
    for model in models.values():
        if (connection := providers.connect(model.provider, plan.settings.providers)).lacks_key:
            others = ", name another with --judge-model, or add --skip-judge" * is_scored
            yield f"{connection.key_variable} is not set, and the judge {model.ref} needs it. Export it{others}."
        if plan.settings.max_cost and not prices.is_priced(model):
            where = "--set 'judge={price={input=1.0, output=4.0}}'" if is_scored else "price = {input=1.0, output=4.0}"
            yield (
                f"The judge {model.ref} has no known price, so a cost cap cannot be kept. "
                f"Give dollars per million tokens: {where}."
            )


async def audit(tasks: Sequence[Task], sandbox: str, run_id: str, scratch: Path) -> dict[str, list[Problem | str]]:
    """For `proctor check`: each scored task's targets and warnings, and any problem with its evaluator."""
    from proctor.scoring.evaluator import Evaluator, sandbox_for

    found: dict[str, list[Problem | str]] = {}
    async with AsyncExitStack() as stack:
        resources = Resources(stack)
        for task in tasks:
            if scoring := task.scoring:
                found[task.id] = [*(f"Target {target.describe()}" for target in scoring.targets), *scoring.warnings]
                evaluator = Evaluator(scoring, sandbox_for(scoring, sandbox), run_id, scratch, resources)
                if problem := await evaluator.problem():
                    found[task.id].append(Problem(kind="error", detail=problem))
    return found
