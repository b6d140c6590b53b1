"""One attempt at a trial, from its sandbox to its verdict."""

from typing import NamedTuple

from proctor.agents import agent_for
from proctor.core.clock import Clock
from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import (
    FACTS,
    METERED,
    AttemptEnded,
    Journal,
    Noted,
    ended_attempt,
    is_continued,
    noted_caveats,
    noted_facts,
)
from proctor.core.records import Attempt, Grading, Spend, StepVerdict, StepWork, Stop
from proctor.core.transcript import spend_in
from proctor.core.values import now
from proctor.gateway.guards import RUN_COST_LIMIT
from proctor.sandboxes.base import Sandbox
from proctor.trial import network
from proctor.trial.faults import explain
from proctor.trial.formatting import format_workspace
from proctor.trial.gateway import gateway_for
from proctor.trial.git import noting_commits
from proctor.trial.grading import grade, has_failed, observe
from proctor.trial.hooks import hooks_for
from proctor.trial.sandbox import open_agent_sandbox
from proctor.trial.setup import HookFailed
from proctor.trial.shown import noting_unshown
from proctor.trial.spec import Services, TrialContext, TrialSpec
from proctor.trial.step import StepRunner
from proctor.trial.tries import run_tries


class Outcome(NamedTuple):
    attempt: Attempt
    grading: Grading | None


async def run_attempt(spec: TrialSpec, journal: Journal, services: Services) -> Outcome:
    """Let the agent work, then grade the work. If the journal already holds finished work, only grade it.

    It raises only `RunStopped`. Any other failure is recorded in the outcome.
    """
    context = TrialContext(spec, journal, services)
    attempt, verdicts = ended_attempt(journal.events()), list[StepVerdict]()
    if attempt is None:
        attempt = await _work(context, verdicts)
        journal.append(AttemptEnded(attempt=attempt))
    return Outcome(attempt, await grade(context, attempt, _decided(verdicts)) if attempt.outcome == "worked" else None)


async def _work(context: TrialContext, verdicts: list[StepVerdict]) -> Attempt:
    """Let the agent work, adding to `verdicts` those that are given between its tries."""
    spec, journal = context.spec, context.journal
    started, clock = now(), Clock()
    steps: list[StepWork] = []
    sandbox: Sandbox | None = None
    fault: Fault | None = None
    try:
        if spec.task.problem:
            raise Fault(spec.task.problem, retry=False)
        agent = agent_for(spec.variant)
        hooks = hooks_for(spec.task)(context, agent, clock)
        async with open_agent_sandbox(context, agent, hooks) as sandbox:
            running = sandbox if agent.starts_processes or sandbox.used else None
            max_calls = agent.call_limit(spec.task)
            gateway = await gateway_for(context, agent.profile, sandbox.workspace, clock, max_calls, running)
            if not agent.metered:
                journal.append(Noted(topic=FACTS, data={METERED: False}))
            async with noting_commits(sandbox, context), noting_unshown(sandbox, context):
                runner = StepRunner(context, agent, hooks, sandbox, gateway, clock)
                await (run_tries(runner, steps, verdicts) if spec.tries > 1 else _run_steps(runner, steps))
    except RunStopped:
        raise
    except Exception as error:
        fault = explain(error, journal)
    used = sandbox if sandbox and sandbox.used else None
    is_graded = not fault and steps[-1].stop.reason != RUN_COST_LIMIT
    dropped = (verdict for verdict in verdicts if verdict.status == "error" or not is_graded)
    return Attempt(
        number=spec.attempt,
        started=started,
        outcome="error" if fault else "worked" if is_graded else "interrupted",
        stop=Stop(reason=fault.stop_reason, detail=str(fault)) if fault else _stop_of(steps, spec),
        error=str(fault) if fault else None,
        retry=bool(fault and fault.retry),
        spend=spend_in(journal.events()) if fault else Spend.total(step.spend for step in steps),
        steps=tuple(steps),
        tries=spec.tries,
        grader_spend=Spend.total(grade.spend for verdict in dropped for grade in verdict.all_grades),
        sandbox=used.name if used else None,
        caveats=(*(_caveats(used, spec) if used else ()), *noted_caveats(journal.events())),
        facts={**(used.facts if used else {}), **noted_facts(journal.events())},
        refused_contacts=network.refused_contacts(journal.events()),
        continues=is_continued(journal.events()),
    )


async def _run_steps(runner: StepRunner, done: list[StepWork]) -> None:
    """Run the task's steps in order, adding each one's work to `done`, where it stays if a later one raises."""
    context = runner.context
    for number in range(len(context.spec.task.steps)):
        if number and context.spec.variant.auto_format:
            await format_workspace(runner.sandbox.workspace, context, number)
        try:
            work = await runner.run_step(number)
        except HookFailed:
            # A step's set-up may need the earlier work. An error would drop a failure from the pass rate.
            if await has_failed(context, done, runner.sandbox):
                return
            raise
        done.append(work)
        if work.stop.reason == RUN_COST_LIMIT:
            return
        await observe(context, number, work, runner.sandbox)
        if not await runner.hooks.after_step(number, work, runner.sandbox):
            return


def _caveats(sandbox: Sandbox, spec: TrialSpec) -> tuple[str, ...]:
    networks = dict.fromkeys(map(spec.network_in, range(len(spec.task.steps)))) if sandbox.closes_network else {}
    return (*sandbox.caveats, *filter(None, map(network.caveat, networks)))


def _stop_of(steps: list[StepWork], spec: TrialSpec) -> Stop:
    """Return the stop of the first step that did not finish, or else that of the last step or try."""
    unfinished = (step.stop for step in steps if step.stop.reason != "finished" and spec.tries == 1)
    return next(unfinished, steps[-1].stop)


def _decided(verdicts: list[StepVerdict]) -> list[StepVerdict]:
    return [verdict for verdict in verdicts if verdict.status != "error"]
