"""One attempt's gateway: it guards, routes, records and prices each call, and judges outages."""

import asyncio
import time
from collections.abc import Sequence

from pydantic import JsonValue

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request
from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import Journal, Noted
from proctor.core.records import NO_SPEND, UNKNOWN_SPEND, Spend, Stop
from proctor.core.text import storable
from proctor.gateway import prices
from proctor.gateway.errors import MalformedRequest, Refused, UpstreamError
from proctor.gateway.protocols import Exchange, Guard, Relay, Route, Router
from proctor.gateway.recorder import Recorder
from proctor.gateway.translation import Originals, as_offered


class Gateway:
    def __init__(
        self,
        router: Router | None,
        guards: Sequence[Guard],
        journal: Journal,
        clock: Clock,
        allowed_tools: Sequence[str] | None = None,
    ) -> None:
        self._allowed_tools = allowed_tools
        self._router = router
        self._guards = guards
        self._journal = journal
        self._clock = clock
        self._recorder = Recorder(journal)
        self._originals = Originals()
        self._in_flight: list[Exchange] = []
        self._halted = asyncio.Event()
        self._halt_cause: BaseException | None = None
        self._last_failure: Exception | None = None
        self._ever_heard = False
        self._unanswered = False
        self.spent = NO_SPEND
        self.step = 0

    async def call(self, request: Request, relay: Relay | None = None) -> Reply:
        """Raises `Refused`, `UpstreamError` or `RunStopped`. The gateway has then taken note of it."""
        number = self._recorder.asked(request, self.step)
        exchange = Exchange(request, self.step, self._clock, self.note, relay, self._originals, unbilled=True)
        began = time.monotonic()
        route = None
        try:
            route = await self._admit(request)
            reply = as_offered(await self._forward(route, exchange), request)
        except BaseException as error:
            spend = UNKNOWN_SPEND if exchange.lost_tries or not exchange.unbilled else NO_SPEND
            self._note_failure(error, exchange)
            cause = storable(str(error)) or "cut off"
            self._recorder.failed(number, route.model.ref if route else None, cause, spend, time.monotonic() - began)
            self.spent = Spend.total([self.spent, spend])
            raise
        spend = Spend(
            calls=1,
            usage=reply.usage,
            cost_usd=None if reply.usage is None else prices.cost(route.model, reply.usage),
            complete=reply.usage is not None and not exchange.lost_tries,
        )
        self._originals.keep(reply.message)
        self._recorder.answered(number, route.model.ref, reply, spend, time.monotonic() - began)
        self.spent = Spend.total([self.spent, spend])
        self._last_failure, self._ever_heard = None, True
        for guard in self._guards:
            guard.charge(spend)
        return reply

    def note(self, topic: str, data: dict[str, JsonValue]) -> None:
        self._journal.append(Noted(topic=topic, data=data))

    def note_malformed(self, error: MalformedRequest) -> None:
        """A request that never became a call. If the agent gives up after it, the set-up is at fault."""
        self.note("malformed_request", {"error": storable(str(error))})
        self._last_failure = error

    def halt(self, cause: BaseException) -> None:
        """Have the agent stopped. The first cause counts."""
        self._halt_cause = self._halt_cause or cause
        self._halted.set()

    async def halted(self) -> None:
        await self._halted.wait()

    def conclude(self, stop: Stop) -> Stop:
        """Why the agent really stopped, by what the gateway saw. Raises if that was no fault of the agent's."""
        if isinstance(self._halt_cause, Refused):
            return self._halt_cause.stop
        failure, self._last_failure = self._halt_cause or self._last_failure, None
        if isinstance(failure, UpstreamError):
            if failure.trouble == "overflow":
                return Stop(reason="context_overflow", detail=str(failure))
            raise Fault(f"the model call failed: {failure}", retry=failure.trouble == "outage")
        if isinstance(failure, MalformedRequest):
            raise Fault(f"the agent's request was refused: {failure}", retry=False)
        if failure:
            raise failure
        if stop.reason == "timeout" and self._unanswered and not self._ever_heard:
            raise Fault("the provider never began a reply within the time limit", stop_reason="timeout")
        return stop

    async def _admit(self, request: Request) -> Route:
        if self._halt_cause:
            raise Refused("stopped", f"this trial has ended: {self._halt_cause}")
        if self._router is None:
            raise MalformedRequest("this variant has no model. Give it one with --model")
        self._check_guards()
        route = await self._router.route(request)
        # Other calls may have begun or ended while the router was thinking.
        self._check_guards()
        return route

    def _check_guards(self) -> None:
        for guard in self._guards:
            guard.check(self.spent, len(self._in_flight))

    async def _forward(self, route: Route, exchange: Exchange) -> Reply:
        self._in_flight.append(exchange)
        try:
            return await route.upstream.complete(route.model, exchange)
        finally:
            self._in_flight = [other for other in self._in_flight if other is not exchange]

    def _note_failure(self, error: BaseException, exchange: Exchange) -> None:
        self._ever_heard |= exchange.heard
        if isinstance(error, asyncio.CancelledError):
            self._unanswered = True
        elif isinstance(error, MalformedRequest):
            self._last_failure = error
        elif isinstance(error, UpstreamError):
            self._last_failure = error
            # A client can mend a rejected request or ask again after a cut stream; it cannot mend an outage.
            if error.trouble == "outage" and not (exchange.relay and exchange.relay.started):
                self.halt(error)
        elif isinstance(error, RunStopped):
            self._halt_cause = None
            self.halt(error)
        else:
            self.halt(error)
