"""From an attempt's stored work to its verdict."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from statistics import fmean
from typing import Literal

from proctor.core.clock import Clock
from proctor.core.errors import RunStopped
from proctor.core.journal import Journal
from proctor.core.profile import Profile
from proctor.core.records import Attempt, Grade, Grading, StepVerdict, StepWork
from proctor.core.task import PassMark, Verifier
from proctor.core.values import now
from proctor.core.variant import Model
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import FixedRouter
from proctor.graders import grader_for
from proctor.graders.base import Evidence, NoVerdict
from proctor.sandboxes.base import Sandbox
from proctor.suites.harbor import reward
from proctor.trial.faults import explain
from proctor.trial.gateway import route_to
from proctor.trial.network import network_policy
from proctor.trial.setup import await_health
from proctor.trial.spec import Services, TrialSpec, open_sandbox


async def grade(spec: TrialSpec, attempt: Attempt, journal: Journal, services: Services) -> Grading:
    verdicts = tuple([await _grade_step(spec, n, work, journal, services) for n, work in enumerate(attempt.steps)])
    status, score = _overall(verdicts, spec.task.pass_mark)
    if status == "error" and spec.task.scoring:
        # A judge's failure leaves the score as it was measured.
        score = next((grade.score for grade in verdicts[-1].grades if grade.score is not None), None)
    return Grading(attempt=attempt.number, at=now(), status=status, score=score, steps=verdicts)


async def verify_now(
    spec: TrialSpec, number: int, work: StepWork, sandbox: Sandbox, journal: Journal, services: Services
) -> bool:
    """Run a verifier that needs the agent's container, or that later steps wait for. Returns whether they go on."""
    step = spec.task.steps[number]
    if not step.verifier or not (step.shares_container or step.min_rewards):
        return True
    if step.shares_container:
        async with network_policy(sandbox, step.verifier.network, journal, watch=False):
            finding = await reward.verify(sandbox, step.verifier, spec.task.environment, number, journal)
        if number + 1 < len(spec.task.steps):
            await sandbox.put((), emptied=[reward.TESTS, reward.LOGS])
    else:
        finding = await reward.verify_apart(_evidence(spec, number, work, journal, services))
    reward.keep(journal, finding)
    return all(finding.rewards.get(name, -math.inf) >= least for name, least in step.min_rewards.items())


async def has_failed(spec: TrialSpec, done: Sequence[StepWork], journal: Journal, services: Services) -> bool:
    """Whether these first steps already make a failed trial."""
    verdicts = [await _grade_step(spec, n, work, journal, services) for n, work in enumerate(done)]
    return bool(verdicts) and _overall(verdicts, spec.task.pass_mark)[0] == "failed"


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


def _evidence(spec: TrialSpec, number: int, work: StepWork, journal: Journal, services: Services) -> Evidence:
    step, stored = spec.task.steps[number], journal.load_changes(number)
    changes = tuple(change for change in stored if not change.path.startswith("/"))
    artifacts = {change.path: change.after for change in stored if change.path.startswith("/") and change.after}
    fresh_sandbox = partial(_fresh_sandbox, spec, step.verifier, services, journal)

    async def gateway_to(model: Model, aside: Journal) -> Gateway:
        router = FixedRouter(await route_to(model, spec, Profile(), services))
        return Gateway(router, [services.budget], aside, Clock())

    stored_work = spec.task, step, changes, work, journal
    return Evidence(*stored_work, services.resources, fresh_sandbox, number, artifacts, gateway_to=gateway_to)


async def _grade_step(
    spec: TrialSpec, number: int, work: StepWork, journal: Journal, services: Services
) -> StepVerdict:
    step, grades = spec.task.steps[number], []
    if work.oversize:
        too_much = Grade(grader="size", passed=False, summary=work.oversize)
        return StepVerdict(name=step.name, status="failed", score=0, grades=(too_much,))
    try:
        evidence = _evidence(spec, number, work, journal, services)
        for grader in map(grader_for, step.graders):
            found = await grader.grade(evidence)
            # A grade that cannot be stored must fail here, where it costs one trial and not the run.
            found.model_dump_json()
            grades.append(found)
    except RunStopped:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, NoVerdict):
            grades.append(error.grade)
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
async def _fresh_sandbox(
    spec: TrialSpec, verifier: Verifier | None, services: Services, journal: Journal
) -> AsyncIterator[Sandbox]:
    if verifier and verifier.environment:
        environment = verifier.environment.model_copy(update={"network": verifier.network, "user": verifier.user})
        task = spec.task.model_copy(update={"steps": (), "environment": environment, "input": verifier.input})
        spec = spec.model_copy(update={"task": task})
    network = spec.task.environment.network
    async with open_sandbox(spec, services, network) as sandbox, network_policy(sandbox, network, journal, watch=False):
        await await_health(sandbox, spec.task.environment.health)
        await sandbox.protect_services()
        yield sandbox
