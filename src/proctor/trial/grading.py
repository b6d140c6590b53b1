"""Grading an attempt's stored work."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Literal

from proctor.core.errors import RunStopped
from proctor.core.logs import TrialLogger
from proctor.core.records import REQUIRE_EDIT, Attempt, Grade, Grading, StepVerdict, StepWork
from proctor.core.task import PassMark
from proctor.core.threads import offload
from proctor.core.values import now
from proctor.graders import grader_for
from proctor.graders.base import Evidence, NoVerdict
from proctor.sandboxes.base import Sandbox
from proctor.trial.diagnosis import diagnosed
from proctor.trial.faults import explain
from proctor.trial.gateway import grader_gateway
from proctor.trial.sandbox import open_fresh_sandbox
from proctor.trial.spec import TrialContext

_log = TrialLogger(__name__)


async def grade(context: TrialContext, attempt: Attempt) -> Grading:
    """Grade each step, and combine the steps' verdicts into the trial's."""
    task = context.spec.task
    verdicts = tuple([await _grade_step(context, number, work) for number, work in enumerate(attempt.steps)])
    status, score = _overall(verdicts, task.pass_mark)
    if status == "error" and task.is_resumable:
        # Its score was measured while it ran, and a later grader's failure does not take that away.
        score = next((grade.score for grade in verdicts[-1].grades if grade.score is not None), None)
    return Grading(attempt=attempt.number, at=now(), status=status, score=score, steps=verdicts)


async def observe(context: TrialContext, number: int, work: StepWork, sandbox: Sandbox) -> None:
    """Show the agent's sandbox to the step's graders that run in it, as it will be gone when they grade."""
    step = context.spec.task.steps[number]
    for grader in map(grader_for, step.graders):
        if grader.runs_in(step) == "agent_sandbox":
            await grader.observe(await evidence_for(context, number, work, sandbox), sandbox)


async def has_failed(context: TrialContext, done: Sequence[StepWork], sandbox: Sandbox) -> bool:
    """Say whether these first steps already make a failed trial."""
    verdicts = [await _grade_step(context, number, work, sandbox) for number, work in enumerate(done)]
    return bool(verdicts) and _overall(verdicts, context.spec.task.pass_mark)[0] == "failed"


async def evidence_for(context: TrialContext, number: int, work: StepWork, sandbox: Sandbox | None = None) -> Evidence:
    """Load what is stored of a step. `sandbox` is the agent's, while that is still open."""
    spec, journal = context.spec, context.journal
    files, artifacts = await offload(
        lambda: (journal.load_work(number), journal.load_artifacts(number)), journal.stored_size(number)
    )
    return Evidence(
        task=spec.task,
        step=spec.task.steps[number],
        number=number,
        changes=files.changes,
        stored=files,
        artifacts=artifacts,
        work=work,
        journal=journal,
        profile=spec.profile,
        resources=context.services.resources,
        fresh_sandbox=partial(open_fresh_sandbox, context, sandbox),
        gateway_to=partial(grader_gateway, context),
    )


async def _grade_step(
    context: TrialContext, number: int, work: StepWork, sandbox: Sandbox | None = None
) -> StepVerdict:
    step, grades = context.spec.task.steps[number], []
    if work.oversize:
        too_much = Grade(grader="size", passed=False, summary=work.oversize)
        return StepVerdict(name=step.name, status="failed", score=0, grades=(too_much,))
    try:
        evidence = await evidence_for(context, number, work, sandbox)
        for spec in step.graders:
            _log.debug("grading step %d with the %s grader", number + 1, spec.type)
            found = await grader_for(spec).grade(evidence)
            # A grade that cannot be stored must fail here, where it costs one trial and not the run.
            found.model_dump_json()
            grades.append(found)
    except RunStopped:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, NoVerdict):
            grades.append(error.grade)
        cause = f"grading failed: {explain(error, context.journal)}"
        return StepVerdict(name=step.name, status="error", score=None, grades=tuple(grades), error=cause)
    if context.spec.variant.require_edit:
        called = any(tool.kind == "edit" for tool in work.tools)
        summary = "an edit tool was called" if called else "no edit tool was called"
        grades.append(Grade(grader=REQUIRE_EDIT, passed=called, summary=summary))
    passed = all(grade.passed for grade in grades)
    if not passed:
        grades = await offload(partial(diagnosed, grades, evidence), evidence.size)
    score = next((grade.score for grade in grades if grade.score is not None), float(passed))
    return StepVerdict(name=step.name, status="passed" if passed else "failed", score=score, grades=tuple(grades))


def _overall(
    verdicts: Sequence[StepVerdict], mark: PassMark | None
) -> tuple[Literal["passed", "failed", "error"], float | None]:
    if any(verdict.status == "error" for verdict in verdicts):
        return "error", None
    score = fmean(verdict.score or 0 for verdict in (verdicts[-1:] if mark and mark.over == "final" else verdicts))
    if mark is None:
        return "passed" if all(verdict.status == "passed" for verdict in verdicts) else "failed", score
    others = all(grade.passed for verdict in verdicts for grade in verdict.grades if grade.score is None)
    reached = score >= mark.threshold or math.isclose(score, mark.threshold, rel_tol=1e-12)
    return "passed" if reached and others else "failed", score
