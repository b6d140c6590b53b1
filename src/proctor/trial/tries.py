"""Further tries at a task: its work is graded while the agent waits, and a failure goes back to the conversation."""

from proctor.core.errors import Fault
from proctor.core.journal import Noted
from proctor.core.records import Grade, StepVerdict, StepWork
from proctor.trial.grading import TRY_GRADED, grade_step, status_of
from proctor.trial.step import StepRunner

_GRADINGS = 3
"""How often a try is graded before a grader's error ends the attempt."""
_CLOSING = "Your work did not pass. The checks are right, so leave them as they are, and fix your work."


async def run_tries(runner: StepRunner, done: list[StepWork], verdicts: list[StepVerdict]) -> None:
    """Let the agent try until it passes, or no try is left. Each try's work and verdict are added to the lists.

    The last possible try is left ungraded, so that it is graded like any other finished work.
    """
    tries, feedback = runner.context.spec.tries, None
    for number in range(tries):
        done.append(work := await runner.run_step(number, feedback))
        if number + 1 == tries or runner.agent.model_use == "never" or runner.gateway.is_over:
            return
        verdict = await _graded(runner, number, work, verdicts)
        status = status_of(verdict, runner.context)
        runner.context.journal.append(Noted(topic=TRY_GRADED, data={"try": number + 1, "status": status}))
        if status == "passed":
            return
        feedback = _feedback(verdict)


async def _graded(runner: StepRunner, number: int, work: StepWork, verdicts: list[StepVerdict]) -> StepVerdict:
    for _ in range(_GRADINGS):
        verdicts.append(verdict := await grade_step(runner.context, number, work, runner.sandbox))
        if verdict.status != "error":
            return verdict
    # A later regrade would be unfair: a failure would have lost a try, and rerunning only failures would add one.
    cause = f"between two tries, {verdict.error}"
    raise Fault(f"{cause}\nThis trial cannot be regraded. Fix the grader, then run `proctor resume`.", retry=False)


def _feedback(verdict: StepVerdict) -> str:
    return "\n\n".join([*(_told(grade) for grade in verdict.grades if not grade.passed), _CLOSING])


def _told(grade: Grade) -> str:
    """Return what the agent learns of a failed grade. Its summary and output may quote the answer, and stay out."""
    failed = f"The check {grade.name or grade.grader!r} failed"
    return f"{failed}:\n\n{grade.feedback}" if grade.feedback else f"{failed}."
