"""Grading an attempt's stored work."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Literal, NamedTuple

from proctor.core import atif
from proctor.core.errors import RunStopped
from proctor.core.journal import Noted, notes_on
from proctor.core.logs import TrialLogger
from proctor.core.records import REQUIRE_EDIT, Attempt, Check, Grade, Grading, StepVerdict, StepWork
from proctor.core.task import GraderSpec, PassMark
from proctor.core.threads import offload
from proctor.core.transcript import Transcript, tally
from proctor.core.values import Json, now
from proctor.core.version import VERSION
from proctor.graders import grader_for
from proctor.graders.base import Evidence, NoVerdict
from proctor.sandboxes.base import Sandbox
from proctor.trial.beside_reference import beside_reference, store_reference
from proctor.trial.diagnosis import diagnosed
from proctor.trial.faults import explain
from proctor.trial.gateway import grader_gateway
from proctor.trial.sandbox import open_fresh_sandbox
from proctor.trial.spec import TrialContext, TrialSpec

TRY_GRADED = "try_graded"
"""The topic of the note with the verdict that decided whether the agent got a further try."""
_UNOBSERVED = "unobserved"
"""The topic of the note that an optional grader failed in the agent's sandbox."""
_ENDED_EARLY = (
    "A try that passed when it was made fails now. The agent never had the tries that were left, so the rates after "
    "that try are lower bounds."
)
_WENT_ON = "A try that failed when it was made passes now. Time, cost and changes include the tries that followed it."

_log = TrialLogger(__name__)


async def grade(context: TrialContext, attempt: Attempt, known: Sequence[StepVerdict] = ()) -> Grading:
    """Grade each step, and combine the steps' verdicts into the trial's. `known` are those of the first tries."""
    task, earlier = context.spec.task, list[StepVerdict]()
    if attempt.tries > 1:
        *earlier, deciding = await _grade_tries(context, attempt, known)
        verdicts = [deciding]
    else:
        verdicts = [await grade_step(context, number, work) for number, work in enumerate(attempt.steps)]
    status, score = _overall(verdicts, task.pass_mark)
    if status == "error" and task.is_resumable:
        # Its score was measured while it ran, and a later grader's failure does not take that away.
        score = next((grade.score for grade in verdicts[-1].grades if grade.score is not None), None)
    return Grading(
        attempt=attempt.number, at=now(), status=status, score=score, steps=(*verdicts,), earlier_tries=(*earlier,)
    )


async def _grade_tries(context: TrialContext, attempt: Attempt, known: Sequence[StepVerdict]) -> list[StepVerdict]:
    """Grade the tries in order, up to the first that does not fail."""
    verdicts: list[StepVerdict] = []
    for number, work in enumerate(attempt.steps):
        verdicts.append(known[number] if number < len(known) else await grade_step(context, number, work))
        if (status := status_of(verdicts[-1], context)) != "failed":
            break
    notes = notes_on(TRY_GRADED, context.journal.events())
    if status == "failed" and any(note["status"] == "passed" for note in notes):
        verdicts[-1] = _with_caveat(verdicts[-1], _ENDED_EARLY)
    elif status == "passed" and len(verdicts) < len(attempt.steps):
        verdicts[-1] = _with_caveat(verdicts[-1], _WENT_ON)
    return verdicts


def status_of(verdict: StepVerdict, context: TrialContext) -> Literal["passed", "failed", "error"]:
    """Return the status that a try's verdict gives the trial, which the task's pass mark may decide."""
    return _overall([verdict], context.spec.task.pass_mark)[0]


def _with_caveat(verdict: StepVerdict, caveat: str) -> StepVerdict:
    grades = tuple(grade.model_copy(update={"caveats": (*grade.caveats, caveat)}) for grade in verdict.grades)
    return verdict.model_copy(update={"grades": grades})


async def observe(context: TrialContext, number: int, work: StepWork, sandbox: Sandbox) -> None:
    """Show the agent's sandbox to the step's graders that run in it, as it will be gone when they grade."""
    step = context.spec.task.steps[number]
    # The required ones first, so that an optional one cannot alter what they see.
    for spec in sorted(step.graders, key=lambda spec: not spec.is_required):
        if (grader := grader_for(spec)).runs_in(step) != "agent_sandbox":
            continue
        try:
            await grader.observe(await evidence_for(context, number, work, sandbox), sandbox)
        except (Exception, SystemExit) as error:
            if spec.is_required or isinstance(error, RunStopped):
                raise
            data = {"step": number, "check": spec.check_name, "error": str(explain(error, context.journal))}
            context.journal.append(Noted(topic=_UNOBSERVED, data=data))


async def has_failed(context: TrialContext, done: Sequence[StepWork], sandbox: Sandbox) -> bool:
    """Say whether the steps done so far already make the trial a failure."""
    verdicts = [(await _decide(context, number, work, sandbox))[0] for number, work in enumerate(done)]
    return bool(verdicts) and _overall(verdicts, context.spec.task.pass_mark)[0] == "failed"


async def evidence_for(context: TrialContext, number: int, work: StepWork, sandbox: Sandbox | None = None) -> Evidence:
    """Load what is stored of a step or a try. `sandbox` is the agent's, while that is still open."""
    spec, journal, index = context.spec, context.journal, context.spec.task.step_index(number)
    files, artifacts = await offload(
        lambda: (journal.load_work(number), journal.load_artifacts(number)), journal.stored_size(number)
    )
    return Evidence(
        task=spec.task,
        step=spec.task.steps[index],
        number=index,
        earlier_tries=number - index,
        changes=files.changes,
        stored=files,
        artifacts=artifacts,
        work=work,
        journal=journal,
        profile=spec.profile,
        resources=context.services.resources,
        fresh_sandbox=partial(open_fresh_sandbox, context, sandbox),
        gateway_to=partial(grader_gateway, context),
        trajectory=partial(_trajectory, spec, work),
    )


def _trajectory(spec: TrialSpec, work: StepWork, transcript: Transcript) -> Json:
    trial = atif.Trial(spec.run_id, spec.key, spec.variant, spec.task.steps[0].prompt, VERSION)
    spend = transcript.spend if transcript.calls else work.spend
    return atif.trajectory(trial, transcript, spend, {"stop_reason": work.stop.reason})


class _Result(NamedTuple):
    """One grader's result. With an `error` there is no verdict, and any `grade` holds only spend and findings."""

    grade: Grade | None
    error: str | None = None

    def as_check(self, name: str) -> Check:
        if self.grade is None or self.error is not None:
            return Check(name=name, status="unknown", message=self.error or "")
        return Check(name=name, status="passed" if self.grade.passed else "failed", message=self.grade.summary)


async def grade_step(context: TrialContext, number: int, work: StepWork, sandbox: Sandbox | None = None) -> StepVerdict:
    """Decide the verdict of a step or a try, then add what its optional graders report."""
    task = context.spec.task
    specs = task.steps[task.step_index(number)].graders
    verdict, results, evidence = await _decide(context, number, work, sandbox)
    optional = {at: await _result(spec, evidence) for at, spec in enumerate(specs) if evidence and not spec.is_required}
    not_asked = _Result(None, f"not graded: {work.oversize or verdict.error}")
    checks = (
        (results | optional).get(at, not_asked).as_check(spec.check_name)
        for at, spec in enumerate(specs)
        if spec.check_name
    )
    grades = tuple(result.grade for result in optional.values() if result.grade)
    return verdict.model_copy(update={"optional_grades": grades, "named_checks": tuple(checks)})


async def _result(spec: GraderSpec, evidence: Evidence) -> _Result:
    _log.debug("grading step %d with the %s grader", evidence.number + 1, spec.type)
    named = {"name": spec.check_name} if spec.check_name else {}
    if failure := _failure_to_observe(spec, evidence):
        return _Result(None, failure)
    try:
        found = (await grader_for(spec).grade(evidence)).model_copy(update=named)
        # A grade that cannot be stored must fail here, where it costs one trial and not the run.
        found.model_dump_json()
    except RunStopped:
        raise
    except (Exception, SystemExit) as error:
        kept = error.grade.model_copy(update=named) if isinstance(error, NoVerdict) else None
        return _Result(kept, str(explain(error, evidence.journal)))
    return _Result(found)


def _failure_to_observe(spec: GraderSpec, evidence: Evidence) -> str | None:
    notes = [] if spec.is_required else notes_on(_UNOBSERVED, evidence.journal.events())
    return next((str(n["error"]) for n in notes if (n["step"], n["check"]) == (evidence.number, spec.check_name)), None)


async def _decide(
    context: TrialContext, number: int, work: StepWork, sandbox: Sandbox | None = None
) -> tuple[StepVerdict, dict[int, _Result], Evidence | None]:
    """Run the required graders. Returns the verdict, their results by position, and the evidence if there is any."""
    task = context.spec.task
    step, results = task.steps[task.step_index(number)], dict[int, _Result]()
    if work.oversize:
        too_much = Grade(grader="size", passed=False, summary=work.oversize, feedback=work.oversize)
        return StepVerdict(name=step.name, status="failed", score=0, grades=(too_much,)), results, None
    try:
        evidence = await evidence_for(context, number, work, sandbox)
    except RunStopped:
        raise
    except Exception as error:
        cause = f"grading failed: {explain(error, context.journal)}"
        return StepVerdict(name=step.name, status="error", score=None, error=cause), results, None
    for at, spec in enumerate(step.graders):
        if spec.is_required:
            results[at] = await _result(spec, evidence)
            if results[at].error is not None:
                break
    return await _verdict(context, evidence, [*results.values()]), results, evidence


async def _verdict(context: TrialContext, evidence: Evidence, results: Sequence[_Result]) -> StepVerdict:
    step, work, grades = evidence.step, evidence.work, [result.grade for result in results if result.grade]
    if results and results[-1].error is not None:
        cause = f"grading failed: {results[-1].error}"
        return StepVerdict(name=step.name, status="error", score=None, grades=tuple(grades), error=cause)
    if context.spec.variant.require_edit:
        tools = tally(evidence.transcript.tool_uses(), evidence.profile) if evidence.earlier_tries else work.tools
        called = any(tool.kind == "edit" for tool in tools)
        summary = "an edit tool was called" if called else "no edit tool was called"
        grades.append(Grade(grader=REQUIRE_EDIT, passed=called, summary=summary, feedback=summary))
    passed = all(grade.passed for grade in grades)
    if not passed:
        grades = await offload(partial(diagnosed, grades, evidence), evidence.size)
    store_reference(evidence)
    score = next((grade.score for grade in grades if grade.score is not None), float(passed))
    return StepVerdict(
        name=step.name,
        status="passed" if passed else "failed",
        score=score,
        grades=tuple(grades),
        beside_reference=await offload(partial(beside_reference, evidence)) if passed and step.patch else None,
    )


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
