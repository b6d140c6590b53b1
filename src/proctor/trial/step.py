"""One step of an attempt: preparing the agent, letting it work until a limit, and storing what it left."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from proctor.agents.base import Agent, Assignment
from proctor.core.clock import Clock
from proctor.core.diffs import fits_patch
from proctor.core.logs import TrialLogger
from proctor.core.profile import Profile
from proctor.core.records import StepWork, Stop
from proctor.core.text import clip, storable
from proctor.core.threads import offload
from proctor.core.transcript import Transcript, failed_edits, tally
from proctor.core.trees import size_of
from proctor.core.work import Work
from proctor.gateway.errors import MalformedRequest, Refused, UpstreamError
from proctor.gateway.gateway import Gateway
from proctor.sandboxes.base import Sandbox
from proctor.trial.hooks import Collected, TrialHooks
from proctor.trial.network import network_policy
from proctor.trial.setup import prepare_step, run_collect_hooks
from proctor.trial.spec import TrialContext

if TYPE_CHECKING:
    from proctor.gateway.endpoint import Endpoint

_NAMED_FILES = 200
_REPLY_CHARACTERS = 2000
_EVENT_BYTES = 1000
"""A rough size of one event, to judge whether a transcript is quick to build."""

_log = TrialLogger(__name__)


@dataclass(frozen=True)
class StepRunner:
    """Runs the steps of one attempt, in the agent's sandbox."""

    context: TrialContext
    agent: Agent
    hooks: TrialHooks
    sandbox: Sandbox
    gateway: Gateway
    clock: Clock

    async def run_step(self, number: int, feedback: str | None = None) -> StepWork:
        """Run a step, or with `feedback` a further try at it, and store the work under `number`.

        Raises if what stopped the agent was no fault of its own.
        """
        index = self.context.spec.task.step_index(number)
        if feedback is None:
            await prepare_step(self.sandbox, self.context, index)
        began = self.clock.elapsed
        async with self.hooks.around_step(index, self.sandbox):
            self.gateway.step = number
            stop = await self._run_agent(number, feedback, began)
        stop, seconds = self.gateway.conclude(stop), self.clock.elapsed - began
        _log.debug("the agent stopped after %.1f s (%s); storing its work", seconds, stop.reason)
        await run_collect_hooks(self.sandbox, self.context, index)
        collected = await self.hooks.collect(index, self.sandbox)
        for caveat in (*collected.work.caveats, *_unpatched(collected.work)):
            self.context.add_caveat(caveat)
        size = size_of(*collected.work.all_changes, *collected.artifacts.values())
        size += len(self.context.journal.events()) * _EVENT_BYTES
        return await offload(partial(self._store, number, collected, stop, seconds), size)

    async def _run_agent(self, number: int, feedback: str | None, began: float) -> Stop:
        """Give the agent its network and its assignment, and end all its processes once it stops."""
        spec, agent, sandbox = self.context.spec, self.agent, self.sandbox
        index = spec.task.step_index(number)
        async with AsyncExitStack() as until_halted:
            try:
                if agent.starts_processes or sandbox.used:
                    network, watch = spec.network_in(index), agent.starts_processes
                    policy = network_policy(sandbox, network, self.context.journal, watch=watch)
                    await until_halted.enter_async_context(policy)
                assignment = await self.hooks.prompt(self._assignment(number, feedback, until_halted))
                _log.debug("preparing the agent for step %d", number + 1)
                await agent.prepare(assignment)
                stop = await self._run_until_limit(assignment, began, spec.time_limit(index))
                if stop.reason == "crashed" and await sandbox.ran_out_of_memory():
                    return Stop(reason="out_of_memory", detail=stop.detail)
                return stop
            finally:
                await sandbox.halt()

    def _assignment(self, number: int, feedback: str | None, until_halted: AsyncExitStack) -> Assignment:
        opened: list[Endpoint] = []

        async def endpoint() -> "Endpoint":
            # aiohttp is slow to import, and an agent in this process needs no endpoint.
            from proctor.gateway.endpoint import serve

            if not opened:
                serving = serve(self.gateway, self.sandbox.expose, self.hooks.routes(self.gateway))
                opened.append(await until_halted.enter_async_context(serving))
            return opened[0]

        task = self.context.spec.task
        return Assignment(
            task=task,
            step=number,
            prompt=feedback or task.steps[number].prompt,
            continues=bool(feedback) or (number > 0 and task.shared_conversation),
            sandbox=self.sandbox,
            gateway=self.gateway,
            journal=self.context.journal,
            resources=self.context.services.resources,
            endpoint=endpoint,
            tries=self.context.spec.tries,
        )

    async def _run_until_limit(self, assignment: Assignment, began: float, limit: float | None) -> Stop:
        """Run the clock until the agent ends, the gateway stops it, or its time is up."""
        _log.debug("the agent is working, with a limit of %s s", limit)
        working, halted = asyncio.create_task(self._work(assignment)), asyncio.create_task(self.gateway.halted())
        deadline = [asyncio.create_task(self.clock.reach(began + limit))] if limit else []
        waits: list[asyncio.Task[object]] = [working, halted, *deadline]
        done: set[asyncio.Task[object]] = set()
        try:
            with self.clock.running():
                done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            # Only the agent has anything to clean up, and each await lets all the other trials run first.
            if working not in done:
                await asyncio.gather(working, return_exceptions=True)
        if working not in done:
            return Stop(reason="stopped") if halted in done else Stop(reason="timeout", detail=f"after {limit:g} s")
        try:
            return working.result()
        except (Refused, UpstreamError, MalformedRequest) as error:
            # The gateway has seen these too, and decides what they mean.
            return Stop(reason="crashed", detail=str(error))

    async def _work(self, assignment: Assignment) -> Stop:
        try:
            return await self.hooks.work(assignment)
        except SystemExit as error:
            # A user's tool or agent raised it. If it left this asyncio task, it would end the whole run.
            raise RuntimeError(f"the agent's code called exit({error.code!r})") from error

    def _store(self, number: int, collected: Collected, stop: Stop, seconds: float) -> StepWork:
        """Save the step's files, and sum up what the agent did."""
        journal = self.context.journal
        journal.save_artifacts(number, collected.artifacts)
        journal.save_work(number, collected.work)
        transcript = Transcript.from_events(journal.events()).of_step(number)
        summary = summed_up(transcript, self.agent.profile, collected.work, stop, seconds)
        spend = transcript.spend if self.agent.metered else self.agent.reported_spend()
        spec = self.context.spec
        name = f"try {number + 1}" if spec.tries > 1 else spec.task.steps[number].name
        return summary.model_copy(update={"name": name, "spend": spend, "oversize": collected.oversize})


def summed_up(transcript: Transcript, profile: Profile, work: Work, stop: Stop, seconds: float) -> StepWork:
    """Sum up a step from its model calls and its changes."""
    uses = transcript.tool_uses()
    return StepWork(
        stop=stop,
        seconds=seconds,
        spend=transcript.spend,
        tools=tally(uses, profile),
        failed_edits=failed_edits(uses, profile),
        last_reply=clip(transcript.last_reply, _REPLY_CHARACTERS),
        changed=tuple(storable(change.path) for change in work.changes[:_NAMED_FILES]),
    )


def _unpatched(work: Work) -> list[str]:
    paths = (storable(change.path) for change in work.changes if not fits_patch(change))
    return [f"{path} is too large for changes.patch. It is in changes.tar, and was graded." for path in paths]
