"""An agent in its sandbox: setting it up, letting it work for one step, and stopping it."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from proctor.agents.base import Agent, Assignment
from proctor.core.clock import Clock
from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.journal import CAVEAT, Journal, Noted
from proctor.core.records import StepWork, Stop
from proctor.core.text import clip, storable
from proctor.core.transcript import Transcript, failed_edits, tally
from proctor.core.trees import Change
from proctor.gateway.errors import MalformedRequest, Refused, UpstreamError
from proctor.gateway.gateway import Gateway
from proctor.sandboxes.base import Sandbox
from proctor.sandboxes.workspace import install
from proctor.trial.network import network_policy
from proctor.trial.setup import HookFailed, await_health, prepare_git, prepare_step, run_hook
from proctor.trial.spec import Services, TrialSpec

if TYPE_CHECKING:
    from proctor.gateway.endpoint import Endpoint, Service

_NAMED_FILES = 200
_REPLY_CHARACTERS = 2000


@dataclass(frozen=True)
class StepRunner:
    spec: TrialSpec
    agent: Agent
    sandbox: Sandbox
    gateway: Gateway
    clock: Clock
    journal: Journal
    services: Services

    async def set_up(self) -> None:
        task = self.spec.task
        if installs := (*task.install, *self.spec.variant.install):
            await install(installs, self.sandbox.workspace, self.sandbox.home)
        if self.agent.starts_processes:
            await prepare_git(self.sandbox, task)

    async def play(self, step: int) -> StepWork:
        """One step, up to the snapshot. Raises if what stopped the agent was no fault of its own."""
        self.gateway.step = step
        await self._get_ready(step)
        began = self._began()
        async with AsyncExitStack() as until_halted:
            assignment = self._assignment(step, until_halted)
            try:
                if self.agent.starts_processes or self.spec.task.environment.image:
                    network, watch = self.spec.network_in(step), self.agent.starts_processes
                    await until_halted.enter_async_context(
                        network_policy(self.sandbox, network, self.journal, watch=watch)
                    )
                stop = await self._race(await self._prepared(assignment), began, self._limit(step))
                if stop.reason == "crashed" and await self.sandbox.ran_out_of_memory():
                    stop = Stop(reason="out_of_memory", detail=stop.detail)
            finally:
                await self._halt()
        return await self._snapshot(step, self.gateway.conclude(stop), self.clock.elapsed - began)

    def _began(self) -> float:
        return self.clock.elapsed

    def _limit(self, step: int) -> float | None:
        return self.spec.variant.timeout or self.spec.task.steps[step].timeout

    def _routes(self) -> Sequence["Service"]:
        """On the endpoint, beside the model's."""
        return ()

    async def _prepared(self, assignment: Assignment) -> Assignment:
        await self.agent.prepare(assignment)
        return assignment

    async def _halt(self) -> None:
        await self.sandbox.halt()

    async def _get_ready(self, step: int) -> None:
        task = self.spec.task
        if task.environment.image:
            async with network_policy(self.sandbox, task.environment.network, self.journal, watch=False):
                await await_health(self.sandbox, None if step else task.environment.health)
                await prepare_step(self.sandbox, task, step)

    def _assignment(self, step: int, until_halted: AsyncExitStack) -> Assignment:
        opened: list[Endpoint] = []

        async def endpoint() -> "Endpoint":
            from proctor.gateway.endpoint import serve

            if not opened:
                listener = await self.sandbox.listen()
                serving = serve(self.gateway, listener.socket, listener.url, self._routes())
                opened.append(await until_halted.enter_async_context(serving))
            return opened[0]

        task = self.spec.task
        return Assignment(
            task=task,
            step=step,
            prompt=task.steps[step].prompt,
            continues=step > 0 and task.shared_conversation,
            sandbox=self.sandbox,
            gateway=self.gateway,
            journal=self.journal,
            resources=self.services.resources,
            endpoint=endpoint,
        )

    async def _race(self, assignment: Assignment, began: float, limit: float | None) -> Stop:
        working, halted = (asyncio.create_task(self._work(assignment)), asyncio.create_task(self.gateway.halted()))
        deadline = [asyncio.create_task(self.clock.reach(began + limit))] if limit else []
        runners: list[asyncio.Task[object]] = [working, halted, *deadline]
        try:
            with self.clock.running():
                done, _ = await asyncio.wait(runners, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for runner in runners:
                runner.cancel()
            await asyncio.gather(*runners, return_exceptions=True)
        if working not in done:
            return Stop(reason="stopped") if halted in done else Stop(reason="timeout", detail=f"after {limit:g} s")
        try:
            return working.result()
        except (Refused, UpstreamError, MalformedRequest) as error:
            # The gateway has seen these too, and has the last word on what they mean.
            return Stop(reason="crashed", detail=str(error))

    async def _work(self, assignment: Assignment) -> Stop:
        try:
            return await self.agent.work(assignment)
        except SystemExit as error:
            # From a user's tool or agent. Leaving an asyncio task, it would end the whole run.
            raise RuntimeError(f"the agent's code called exit({error.code!r})") from error

    async def _gather(self, number: int) -> tuple[list[Change], str | None]:
        """The changes, the artifacts under their absolute paths, and why what is to be graded could not be kept."""
        step, oversize, found = self.spec.task.steps[number], None, dict[str, Change]()
        for hook in step.collect:
            try:
                await run_hook(self.sandbox, hook, "a collect hook")
            except HookFailed as failure:
                # It may fail because the agent did, so the verifier decides.
                self.journal.append(Noted(topic=CAVEAT, data={"text": f"The hook `{hook.command}` failed."}))
                self.journal.append(Noted(topic="hook", data={"error": storable(str(failure))}))
        await self.sandbox.halt()
        try:
            found |= {change.path: change for change in await self.sandbox.workspace.changes()}
        except WorkspaceTooLarge as error:
            oversize = None if step.verifier else str(error)
        for artifact in step.artifacts:
            try:
                found |= {path: Change(path, None, blob) for path, blob in (await self.sandbox.fetch(artifact)).items()}
            except WorkspaceTooLarge as error:
                if not step.shares_container:
                    raise Fault(f"an artifact cannot be kept for the verifier: {error}", retry=False) from None
                self.journal.append(Noted(topic=CAVEAT, data={"text": f"An artifact was not kept: {error}."}))
        return list(found.values()), oversize

    async def _snapshot(self, step: int, stop: Stop, seconds: float) -> StepWork:
        changes, oversize = await self._gather(step)
        self.journal.save_changes(step, changes)
        changes = [change for change in changes if not change.path.startswith("/")]
        transcript = Transcript.from_events(self.journal.events()).of_step(step)
        uses = transcript.tool_uses()
        return StepWork(
            name=self.spec.task.steps[step].name,
            stop=stop,
            seconds=seconds,
            spend=transcript.spend if self.agent.metered else self.agent.reported_spend(),
            tools=tally(uses, self.agent.profile),
            failed_edits=failed_edits(uses, self.agent.profile),
            last_reply=clip(transcript.last_reply, _REPLY_CHARACTERS),
            changed=tuple(storable(change.path) for change in changes[:_NAMED_FILES]),
            oversize=oversize,
        )
