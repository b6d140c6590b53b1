"""An attempt whose agent another runner starts. Proctor gives it the gateway, and stores what it sees."""

import asyncio
from collections.abc import Callable
from functools import partial

from proctor.core.conversation import Reply, Request
from proctor.core.journal import AttemptEnded, noted_caveats, noted_facts
from proctor.core.records import Attempt, StepWork, Stop
from proctor.core.threads import offload
from proctor.core.transcript import Transcript
from proctor.core.values import now
from proctor.core.work import Work
from proctor.gateway.errors import MalformedRequest
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import Relay
from proctor.sandboxes.workspace import Workspace
from proctor.takeover.ownership import Ownership
from proctor.trial.faults import explain
from proctor.trial.spec import TrialContext
from proctor.trial.step import summed_up

_ENDED = Stop(reason="stopped", detail="the proxy was ended")


class ServedAttempt:
    def __init__(
        self,
        context: TrialContext,
        gateway: Gateway,
        workspace: Workspace | None,
        ownership: Ownership | None,
        warn: Callable[[str], None],
    ) -> None:
        self._context, self._gateway = context, gateway
        self._workspace, self._ownership, self._warn = workspace, ownership, warn
        self._started = now()
        self._marking: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Future[None]] = set()
        self._has_seen_tools = False

    async def call(self, request: Request, relay: Relay | None) -> Reply:
        """Pass one of the agent's requests to the gateway. Raises `MalformedRequest` for another agent's."""
        await self._refuse_others(request)
        self._check_profile(request)
        self._calls.add(ended := asyncio.get_running_loop().create_future())
        try:
            if self._workspace:
                # The runner may still be setting the folder up when the proxy starts.
                self._marking = self._marking or asyncio.create_task(self._workspace.mark_start())
                await asyncio.shield(self._marking)
            reply = await self._gateway.call(request, relay)
            if self._ownership:
                self._ownership.replied(request, reply.message)
            return reply
        finally:
            self._calls.remove(ended)
            ended.set_result(None)

    async def report_halt(self) -> None:
        """Wait for a limit or a fault, then warn at once, since Proctor cannot stop an agent that it did not start."""
        await self._gateway.halted()
        try:
            cause = self._gateway.conclude(_ENDED).detail
        except Exception as error:
            cause = str(error)
        self._warn(f"Every further request is refused: {cause}")

    async def end(self) -> Attempt:
        """Store the workspace's changes and the attempt's outcome."""
        journal = self._context.journal
        stop, steps, fault = _ENDED, list[StepWork](), None
        try:
            # The edits are kept even after a fault, since no retry will make them again.
            work = await self._save_work()
            stop = self._gateway.conclude(_ENDED)
            transcript = Transcript.from_events(journal.events())
            steps.append(summed_up(transcript, self._context.spec.profile, work, stop, _seconds(transcript)))
        except Exception as error:
            fault = explain(error, journal)
            stop = Stop(reason=fault.stop_reason, detail=str(fault))
        attempt = Attempt(
            number=1,
            started=self._started,
            outcome="error" if fault else "worked",
            stop=stop,
            error=str(fault) if fault else None,
            spend=self._gateway.spent,
            steps=tuple(steps),
            caveats=noted_caveats(journal.events()),
            facts=noted_facts(journal.events()),
        )
        journal.append(AttemptEnded(attempt=attempt))
        return attempt

    async def _save_work(self) -> Work:
        if not (self._workspace and self._marking):
            return Work(())
        await self._marking
        try:
            work = await self._workspace.snapshot()
        except OSError as error:
            # Runners often remove the folder as soon as the agent is done, which is no fault of the attempt's.
            self._caveat(f"No changes are stored, as the workspace could not be read at the end: {error}.")
            return Work(())
        for caveat in work.caveats:
            self._context.add_caveat(caveat)
        await offload(partial(self._context.journal.save_work, 0, work))
        return work

    async def _refuse_others(self, request: Request) -> None:
        if not (self._ownership and self._ownership.objection(request)):
            return
        if self._calls:
            # An agent may start a sub-agent while the reply that calls for it is still streaming.
            await asyncio.wait(self._calls)
        if objection := self._ownership.objection(request):
            self._caveat(f"A request was refused: {objection}")
            raise MalformedRequest(objection)

    def _check_profile(self, request: Request) -> None:
        if self._has_seen_tools or not request.tools:
            return
        self._has_seen_tools, spec = True, self._context.spec
        if all(spec.profile.tool(tool.name).kind == "other" for tool in request.tools):
            self._caveat(
                f"The profile of {spec.variant.agent} knows none of the agent's tools, so no wrong step is seen. "
                "Name the agent with --agent, or set `profile`."
            )

    def _caveat(self, text: str) -> None:
        if text not in noted_caveats(self._context.journal.events()):
            self._context.add_caveat(text)
            self._warn(text)


def _seconds(transcript: Transcript) -> float:
    """Return the time from the first request to the last reply. The proxy may be idle before and after."""
    spans = [(call.asked.at.timestamp(), call.ended.seconds) for call in transcript.calls if call.ended]
    return max(start + seconds for start, seconds in spans) - spans[0][0] if spans else 0.0
