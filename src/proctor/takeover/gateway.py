"""A gateway that shows its takeover router how each call and each step ends."""

from collections.abc import Sequence

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request
from proctor.core.journal import Journal
from proctor.core.records import Stop
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import Guard, Relay
from proctor.takeover.router import TakeoverRouter


class TakeoverGateway(Gateway):
    def __init__(
        self,
        router: TakeoverRouter,
        guards: Sequence[Guard],
        journal: Journal,
        clock: Clock,
        allowed_tools: Sequence[str] | None = None,
    ) -> None:
        super().__init__(router, guards, journal, clock, allowed_tools)
        self._takeover = router

    async def call(self, request: Request, relay: Relay | None = None) -> Reply:
        router = self._takeover
        router.step = self.step
        try:
            reply = await super().call(request, None if router.may_withhold else relay)
            # A reply that is withheld stays in the journal and on the bill, as a call of its own.
            return await super().call(request, relay) if router.withholds(reply) else reply
        finally:
            router.note_progress()

    def conclude(self, stop: Stop) -> Stop:
        self._takeover.step = self.step
        try:
            stop = super().conclude(stop)
        except Exception as fault:
            self._takeover.note_end("infrastructure_failure", str(fault))
            raise
        self._takeover.note_end(stop.reason, stop.detail)
        return stop
