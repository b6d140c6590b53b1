"""From an attempt's stored work to its verdict."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from statistics import fmean

from proctor.core.errors import RunStopped
from proctor.core.journal import Journal
from proctor.core.records import Attempt, Grade, Grading, StepVerdict, StepWork
from proctor.core.values import now
from proctor.engine.contacts import way_out
from proctor.engine.faults import explain
from proctor.engine.spec import Services, TrialSpec, open_sandbox
from proctor.graders import grader_for
from proctor.graders.base import Evidence
from proctor.sandboxes.base import Sandbox


async def grade(spec: TrialSpec, attempt: Attempt, journal: Journal, services: Services) -> Grading:
    verdicts = tuple([await _grade_step(spec, n, work, journal, services) for n, work in enumerate(attempt.steps)])
    statuses = {verdict.status for verdict in verdicts}
    return Grading(
        attempt=attempt.number,
        at=now(),
        status="error" if "error" in statuses else "failed" if "failed" in statuses else "passed",
        score=None if "error" in statuses else fmean(verdict.score or 0 for verdict in verdicts),
        steps=verdicts,
    )


async def _grade_step(
    spec: TrialSpec, number: int, work: StepWork, journal: Journal, services: Services
) -> StepVerdict:
    step, grades = spec.task.steps[number], []
    if work.oversize:
        too_much = Grade(grader="size", passed=False, summary=work.oversize)
        return StepVerdict(name=step.name, status="failed", score=0, grades=(too_much,))
    try:
        fresh_sandbox = partial(_fresh_sandbox, spec, services, journal)
        evidence = Evidence(
            spec.task, step, journal.load_changes(number), work, journal, services.resources, fresh_sandbox
        )
        for grader in map(grader_for, step.graders):
            found = await grader.grade(evidence)
            # A grade that cannot be stored must fail here, where it costs one trial and not the run.
            found.model_dump_json()
            grades.append(found)
    except RunStopped:
        raise
    except (Exception, SystemExit) as error:
        cause = f"grading failed: {explain(error, journal)}"
        return StepVerdict(name=step.name, status="error", score=None, grades=tuple(grades), error=cause)
    if spec.variant.require_edit:
        called = any(tool.kind == "edit" for tool in work.tools)
        grades.append(
            Grade(grader="require_edit", passed=called, summary=f"{'an' if called else 'no'} edit tool was called")
        )
    passed = all(grade.passed for grade in grades)
    score = next((grade.score for grade in grades if grade.score is not None), float(passed))
    return StepVerdict(name=step.name, status="passed" if passed else "failed", score=score, grades=tuple(grades))


@asynccontextmanager
async def _fresh_sandbox(spec: TrialSpec, services: Services, journal: Journal) -> AsyncIterator[Sandbox]:
    network = spec.task.environment.network
    async with (
        open_sandbox(spec, services, network) as sandbox,
        nullcontext() if network == "none" else way_out(sandbox, network, journal),
    ):
        yield sandbox
