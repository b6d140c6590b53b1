"""One attempt at a trial, from its workspace to its verdict. Every scheduler calls `run`."""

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
from proctor.core.records import Attempt, Grading, Spend, StepWork, Stop
from proctor.core.transcript import spend_in
from proctor.core.values import now
from proctor.gateway.guards import RUN_COST_LIMIT
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.base import Sandbox
from proctor.scored.continuing import numbered_on, ready_kept
from proctor.trial import network
from proctor.trial.faults import explain
from proctor.trial.gateway import gateway_for
from proctor.trial.grading import grade, has_failed, verify_now
from proctor.trial.setup import HookFailed
from proctor.trial.spec import Services, TrialSpec, open_sandbox
from proctor.trial.step import StepRunner


class Outcome(NamedTuple):
    attempt: Attempt
    grading: Grading | None


async def run(spec: TrialSpec, journal: Journal, services: Services) -> Outcome:
    """Work and grade. If the journal already holds the finished work, only grade. Raises only `RunStopped`."""
    attempt = ended_attempt(journal.events())
    if attempt is None:
        attempt = await _work(spec, journal, services)
        journal.append(AttemptEnded(attempt=attempt))
    return Outcome(attempt, await grade(spec, attempt, journal, services) if attempt.outcome == "worked" else None)


async def _work(spec: TrialSpec, journal: Journal, services: Services) -> Attempt:
    started, clock = now(), Clock()
    steps: list[StepWork] = []
    sandbox: Sandbox | None = None
    fault: Fault | None = None
    try:
        agent = agent_for(spec.variant)
        mounts = agent.mounts(in_container=SANDBOXES.load(spec.sandbox or "none").runs_images)
        async with open_sandbox(spec, services, spec.network, mounts, ready_kept(journal.events())) as sandbox:
            gateway = await gateway_for(spec, agent.profile, sandbox.workspace, numbered_on(journal), services, clock)
            stage = _stage_for(spec)(spec, agent, sandbox, gateway, clock, journal, services)
            await stage.set_up()
            if not agent.metered:
                journal.append(Noted(topic=FACTS, data={METERED: False}))
            for step in range(len(spec.task.steps)):
                try:
                    steps.append(await stage.play(step))
                except HookFailed:
                    # A step's set-up may need the earlier work. An error would drop a failure from the pass rate.
                    if await has_failed(spec, steps, journal, services):
                        break
                    raise
                if steps[-1].stop.reason == RUN_COST_LIMIT:
                    break
                if not await verify_now(spec, step, steps[-1], sandbox, journal, services):
                    break
    except RunStopped:
        raise
    except Exception as error:
        fault = explain(error, journal)
    stop = Stop(reason=fault.stop_reason, detail=str(fault)) if fault else _first_trouble(steps)
    used = sandbox if sandbox and sandbox.used else None
    return Attempt(
        number=spec.attempt,
        started=started,
        outcome="error" if fault else "interrupted" if steps[-1].stop.reason == RUN_COST_LIMIT else "worked",
        stop=stop,
        error=str(fault) if fault else None,
        retry=bool(fault and fault.retry),
        spend=spend_in(journal.events()) if fault else Spend.total(s.spend for s in steps),
        steps=tuple(steps),
        sandbox=used.name if used else None,
        caveats=(*(_caveats(used, spec) if used else ()), *noted_caveats(journal.events())),
        facts={**(used.facts if used else {}), **noted_facts(journal.events())},
        refused_contacts=network.refused_contacts(journal.events()),
        continues=is_continued(journal.events()),
    )


def _stage_for(spec: TrialSpec) -> type[StepRunner]:
    if not spec.task.scoring:
        return StepRunner
    # It needs aiohttp, which is slow to import.
    from proctor.scored.hooks import ScoredStage

    return ScoredStage


def _caveats(sandbox: Sandbox, spec: TrialSpec) -> tuple[str, ...]:
    networks = dict.fromkeys(map(spec.network_in, range(len(spec.task.steps)))) if sandbox.closes_network else {}
    return (*sandbox.caveats, *filter(None, map(network.caveat, networks)))


def _first_trouble(steps: list[StepWork]) -> Stop:
    return next((step.stop for step in steps if step.stop.reason != "finished"), steps[-1].stop)
