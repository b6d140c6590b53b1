"""One attempt's gateway, which limits, routes, records and prices each model call, and detects outages."""

import asyncio
import time
from collections.abc import Sequence
from typing import TypeGuard

from pydantic import JsonValue

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request, Usage
from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import CAVEAT, FACTS, Event, Journal, Noted, noted_facts
from proctor.core.logs import TrialLogger
from proctor.core.records import NO_SPEND, UNKNOWN_SPEND, Spend, Stop
from proctor.core.text import storable
from proctor.core.transcript import Transcript
from proctor.core.variant import Model
from proctor.gateway import allowlist, prices
from proctor.gateway.errors import CUT_OFF, MalformedRequest, Refused, UpstreamError
from proctor.gateway.guards import TURN_LIMIT
from proctor.gateway.malformed import MALFORMED_CALLS, MalformedCalls
from proctor.gateway.observations import Observations
from proctor.gateway.protocols import Exchange, FixedRouter, Guard, Relay, Route, Router
from proctor.gateway.recorder import Recorder
from proctor.gateway.stalls import Stalls
from proctor.gateway.translation import Originals, as_offered

_STOPS_OF_ONE_STEP = (TURN_LIMIT, MALFORMED_CALLS, "timeout")

_log = TrialLogger(__name__)


class Gateway:
    """The path of every model call of one attempt."""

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
        self._malformed = MalformedCalls()
        self._observations = Observations()
        self._in_flight = 0
        self._halted = asyncio.Event()
        self._halt_cause: BaseException | None = None
        self._last_failure: Exception | None = None
        self._stalls = Stalls()
        self._noted: list[tuple[str, dict[str, JsonValue]]] = []
        self.spent = NO_SPEND
        self.step = 0

    @property
    def step(self) -> int:
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        """Begin a step. The turn limit starts again, while the other limits cover the whole attempt."""
        self._stalls.begin_step()
        self._step, self._step_began = step, self._clock.elapsed
        self._calls_before = self.spent.calls if step else 0
        if not self.is_over:
            self._halt_cause = None
            self._halted.clear()

    @property
    def is_over(self) -> bool:
        """Whether the gateway would refuse the calls of a further step too."""
        cause = self._halt_cause
        return cause is not None and not (isinstance(cause, Refused) and cause.stop.reason in _STOPS_OF_ONE_STEP)

    @property
    def fixed_route(self) -> Route | None:
        """The route of every call, or None if a router chooses for each."""
        return self._router.fixed if isinstance(self._router, FixedRouter) else None

    def continue_after(self, events: Sequence[Event]) -> None:
        """Take over an earlier attempt's calls, so that numbering continues and limits cover the whole trial."""
        self._recorder.continue_after(events)
        self._observations.continue_after(noted_facts(events))
        self.spent = Transcript.from_events(events).spend

    async def call(self, request: Request, relay: Relay | None = None) -> Reply:
        """Make a model call and return its reply.

        Raises `Refused`, `UpstreamError` or `RunStopped`, which the gateway has by then recorded.
        """
        allowed = self._allowed_tools
        # An agent in this process has no tools but those of the list.
        if allowed is None or request.wire is None:
            return await self._call(request, relay)
        if refusal := allowlist.refusal(request.wire):
            self.note_malformed(refusal)
            raise refusal
        if removed := sorted({tool.name for tool in request.tools}.difference(allowed)):
            self._note_once("tools_removed", {"tools": [*removed]})
        held = allowlist.HeldRelay(relay) if relay else None
        reply = await self._call(allowlist.restrict(request, allowed), held)
        if forbidden := sorted({call.name for call in reply.message.tool_calls}.difference(allowed)):
            self.note("tools_blocked", {"tools": [*forbidden]})
            reply = allowlist.disarm(reply, forbidden)
        if held:
            await held.release(forbidden)
        return reply

    async def _call(self, request: Request, relay: Relay | None) -> Reply:
        """Ask until the server can parse the model's reply. Each try is a turn."""
        while True:
            try:
                reply = await self._turn(request, relay)
            except UpstreamError as error:
                if error.trouble != "malformed_call":
                    raise
                self._malformed.add(request, error)
                # Of a translated reply only text has gone out, which the next can follow. Any other stream
                # must break, and the model is told when the client asks again.
                if relay and relay.started and (error.protocol == relay.protocol or not self.fixed_route):
                    raise
            else:
                self._malformed.forget(request)
                return reply

    async def _turn(self, asked: Request, relay: Relay | None) -> Reply:
        request = self._malformed.with_notices(asked)
        number = self._recorder.asked(request, self.step)
        exchange = Exchange(request, self.step, self._clock, self.note, relay, self._originals, unbilled=True)
        route, failure_before = None, self._last_failure
        try:
            self._malformed.check(asked)
            route = await self._admit(request)
            _log.debug("call %d: asking %s", number, route.model.ref)
            reply = as_offered(await self._forward(route, exchange), request)
        except BaseException as error:
            spend = _failed(route.model, exchange, error) if route else NO_SPEND
            self._note_failure(error, exchange)
            cause, seconds = storable(str(error)) or CUT_OFF, time.monotonic() - exchange.began
            _log.debug("call %d: %s after %.1f s", number, type(error).__name__, seconds)
            trouble = error.trouble if isinstance(error, UpstreamError) else None
            self._recorder.failed(number, route.model.ref if route else None, cause, spend, seconds, trouble)
            self._charge(spend)
            raise
        cost = prices.cost_of_reply(route.model, reply)
        spend = Spend(usage=reply.usage, cost_usd=cost, complete=reply.usage is not None, calls=1)
        if caveat := prices.caveat(route.model, reply):
            self._note_once(CAVEAT, {"text": caveat})
        if exchange.lost_tries:
            spend = Spend.total([spend, _lost(route.model, exchange)])
        self._originals.keep(reply.message, asked, route.model)
        self._recorder.answered(number, route.model.ref, reply, spend, time.monotonic() - exchange.began)
        _log.debug("call %d: answered", number)
        if not route.model.simulated and (facts := self._observations.new_facts(route.model.ref, request, reply)):
            self.note(FACTS, facts)
        self._stalls.answered(exchange)
        # A call that was already under way does not show that the agent has got over an outage.
        if self._last_failure is failure_before or not _is_outage(self._last_failure):
            self._last_failure = None
        self._charge(spend)
        return reply

    def note(self, topic: str, data: dict[str, JsonValue]) -> None:
        _log.debug("noted: %s", topic)
        self._journal.append(Noted(topic=topic, data=data))

    def _note_once(self, topic: str, data: dict[str, JsonValue]) -> None:
        if (topic, data) not in self._noted:
            self._noted.append((topic, data))
            self.note(topic, data)

    def note_malformed(self, error: MalformedRequest) -> None:
        """Record a request that was refused before it became a call.

        If the agent gives up after it, the trial is an error and not a failure.
        """
        self.note("malformed_request", {"error": storable(str(error))})
        self._last_failure = error

    def halt(self, cause: BaseException) -> None:
        """Signal that the agent must be stopped. The first cause is kept."""
        self._halt_cause = self._halt_cause or cause
        self._halted.set()

    async def halted(self) -> None:
        await self._halted.wait()

    def conclude(self, stop: Stop) -> Stop:
        """Return why the agent really stopped, given what the gateway saw. Raises if the agent was not at fault."""
        if isinstance(self._halt_cause, Refused):
            self._last_failure = None
            return self._halt_cause.stop
        failure, self._last_failure = self._halt_cause or self._last_failure, None
        if isinstance(failure, UpstreamError):
            if failure.trouble == "overflow":
                return Stop(reason="context_overflow", detail=str(failure))
            if failure.trouble == "malformed_call":
                return stop if stop.reason == "timeout" else Stop(reason=MALFORMED_CALLS, detail=str(failure))
            raise Fault(f"the model call failed: {failure}", retry=_is_outage(failure))
        if isinstance(failure, MalformedRequest):
            raise Fault(f"the agent's request was refused: {failure}", retry=False)
        if failure:
            raise failure
        if caveat := self._stalls.judge(stop, self._clock.elapsed - self._step_began):
            self.note(CAVEAT, {"text": caveat})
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
        spent = self.spent
        if self._calls_before:
            spent = spent.model_copy(update={"calls": spent.calls - self._calls_before})
        for guard in self._guards:
            guard.check(spent, self._in_flight)

    def _charge(self, spend: Spend) -> None:
        self.spent = Spend.total([self.spent, spend])
        for guard in self._guards:
            guard.charge(spend)

    async def _forward(self, route: Route, exchange: Exchange) -> Reply:
        self._in_flight += 1
        exchange.slot = route.slot
        try:
            return await route.upstream.complete(route.model, exchange)
        finally:
            self._in_flight -= 1
            if exchange.translation:
                self._note_once("translation", exchange.translation)
            for caveat in exchange.caveats:
                self._note_once(CAVEAT, {"text": caveat})

    def _note_failure(self, error: BaseException, exchange: Exchange) -> None:
        exchange.heard |= _is_malformed_call(error)
        self._stalls.failed(exchange, cut_off=isinstance(error, asyncio.CancelledError))
        if isinstance(error, MalformedRequest | UpstreamError):
            self._last_failure = error
            # A client can fix a rejected request or ask again after a cut stream; it cannot fix an outage.
            if _is_outage(error) and not (exchange.relay and exchange.relay.started):
                self.halt(error)
        elif isinstance(error, RunStopped):
            self._halt_cause = None
            self.halt(error)
        elif not isinstance(error, asyncio.CancelledError):
            self.halt(error)


def _is_outage(error: Exception | None) -> bool:
    return isinstance(error, UpstreamError) and error.trouble == "outage"


def _is_malformed_call(error: BaseException) -> TypeGuard[UpstreamError]:
    return isinstance(error, UpstreamError) and error.trouble == "malformed_call"


def _failed(model: Model, exchange: Exchange, error: BaseException) -> Spend:
    """Return the spend of a call that got no reply. A malformed tool call counts as a turn, and is billed like one."""
    if not _is_malformed_call(error):
        return _lost(model, exchange) if exchange.lost_tries or not exchange.unbilled else NO_SPEND
    counted = error.usage if exchange.lost_tries == 1 else None
    least = _priced(model, counted or sum(exchange.lost_usage, Usage()))
    return least.model_copy(update={"calls": 1, "complete": counted is not None})


def _priced(model: Model, usage: Usage | None) -> Spend:
    return UNKNOWN_SPEND if usage is None else Spend(usage=usage, cost_usd=prices.cost(model, usage))


def _lost(model: Model, exchange: Exchange) -> Spend:
    """Return a lower bound on the spend of the tries that broke off."""
    return Spend.total([UNKNOWN_SPEND, *(_priced(model, usage) for usage in exchange.lost_usage)])
