"""An upstream that answers from a recorded attempt, for as long as the requests match the recorded ones."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from proctor.core.clock import Clock
from proctor.core.conversation import Reply
from proctor.core.errors import Fault
from proctor.core.journal import Journal
from proctor.core.records import Spend, Stop
from proctor.core.transcript import Call, Transcript
from proctor.core.variant import Model, Price, Variant
from proctor.gateway.errors import CUT_OFF, Refused, UpstreamError
from proctor.gateway.gateway import Gateway
from proctor.gateway.guards import TrialLimits
from proctor.gateway.protocols import Exchange, FixedRouter, Route
from proctor.gateway.replay.matching import Matcher, Mismatch, Piece, pieces_of
from proctor.gateway.replay.volatile import Swaps, with_swaps

_SECONDS_FOR_EARLIER_CALLS = 3
_FREE = Price(input=0, output=0)
_HTTP_ERROR = re.compile(r"HTTP (\d{3}): (.*)", re.DOTALL)


class Diverged(Fault):
    def __init__(self, how: str) -> None:
        super().__init__(f"the replay diverged, so a live run is needed: {how}", retry=False, stop_reason="diverged")


class Replay:
    """Answers requests from a transcript. Each recorded call answers once, in any order.

    `stops` has the recorded stop of each step.
    """

    def __init__(self, transcript: Transcript, stops: Sequence[Stop], matcher: Matcher) -> None:
        self._calls = transcript.calls
        self._stops = stops
        self._matcher = matcher
        self._left = {call.asked.call: call for call in self._calls if call.reply or _rejection(call) or _was_cut(call)}
        self._recorded_pieces: dict[int, list[Piece]] = {}
        self._asked = {number: asyncio.Event() for number in self._left}
        self.recorded_cost = 0.0
        """The recorded cost of the calls that have been answered so far."""

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        exchange.heard = True
        call, swaps = self._match(pieces_of(exchange.request.messages, exchange.request.tools), exchange.step)
        del self._left[call.asked.call]
        self._asked[call.asked.call].set()
        if call.reply and call.ended:
            await self._await_turn(call, exchange.clock)
            self.recorded_cost += call.spend.cost_usd or 0
            message, ended = with_swaps(call.reply, swaps), call.ended
            usage = ended.spend.usage
            return Reply(message=message, finish=ended.finish or "stop", usage=usage, served_by=ended.served_by)
        if rejection := _rejection(call):
            raise rejection
        return await self._never_answer(exchange.step)

    def check_end(self, step: int, stop: Stop) -> None:
        """Raise `Diverged` if the agent ended without making a recorded call that did some of the work."""
        if missed := self._missed(step):
            ending = f"{stop.reason}: {stop.detail}" if stop.detail else stop.reason
            raise Diverged(f"the agent ended ({ending}) without asking for recorded call {missed[0].asked.call}")

    def _missed(self, step: int) -> list[Call]:
        # Where the work is done with tools, a request without them is for a title or the like.
        uses_tools = any(call.tools for call in self._calls)
        return [call for call in self._open(step) if call.reply and (call.tools or not uses_tools)]

    def _open(self, step: int) -> list[Call]:
        return [call for call in self._left.values() if call.asked.step == step]

    def _match(self, asked: list[Piece], step: int) -> tuple[Call, Swaps]:
        waiting = self._open(step)
        alike = (call for call in waiting if len(self._pieces(call)) == len(asked))
        compared = ((call, self._matcher.compare(self._pieces(call), asked)) for call in alike)
        if matches := [(call, found) for call, found in compared if not isinstance(found, Mismatch)]:
            # A client that gave up on a call and asked again is spared the wait.
            return min(matches, key=lambda match: (match[0].reply is None, len(match[1])))
        if waiting:
            nearest = min(map(self._pieces, waiting), key=lambda recorded: len(set(asked) ^ set(recorded)))
            raise Diverged(f"the first difference is {self._matcher.compare(nearest, asked)}")
        ending = f"stopped there ({self._stops[step].reason})" if step < len(self._stops) else "has no such step"
        raise Diverged(f"the agent asks for a further reply, but the recording {ending}")

    def _pieces(self, call: Call) -> list[Piece]:
        if call.asked.call not in self._recorded_pieces:
            self._recorded_pieces[call.asked.call] = pieces_of(call.messages, call.tools)
        return self._recorded_pieces[call.asked.call]

    async def _await_turn(self, call: Call, clock: Clock) -> None:
        """Wait briefly for the calls that were made before this one ended in the recording.

        What an agent is told of its sub-agents depends on which of them ends first.
        """
        ended = call.asked.at + timedelta(seconds=call.ended.seconds if call.ended else 0)
        if earlier := [other for other in self._missed(call.asked.step) if other.asked.at < ended]:
            with clock.paused(), suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_FOR_EARLIER_CALLS):
                    for other in earlier:
                        await self._asked[other.asked.call].wait()

    async def _never_answer(self, step: int) -> Reply:
        """Replay a call that was cut off: raise the recorded timeout, or else wait until the step ends."""
        stop = self._stops[step]
        if stop.reason == "timeout" and not self._missed(step):
            raise Refused(stop.reason, stop.detail)
        while True:
            await asyncio.Event().wait()


def _was_cut(call: Call) -> bool:
    return call.ended is None or call.ended.error == CUT_OFF


def _rejection(call: Call) -> UpstreamError | None:
    """Return the recorded error if the provider refused the request itself. Outages are not replayed."""
    ended = call.ended
    if ended is None or ended.error is None:
        return None
    found = _HTTP_ERROR.match(ended.error)
    error = UpstreamError.from_response(int(found[1]), found[2].encode()) if found else None
    if ended.trouble == "malformed_call":
        # The model is told in these very words.
        error = UpstreamError(ended.trouble, ended.error, status=400)
    elif error:
        # Older runs did not store the class.
        error.trouble = ended.trouble or error.trouble
    return error if error and error.trouble in ("overflow", "rejected", "malformed_call") else None


class _RecordedLimits:
    """A trial's limits during a replay, which is free, so the cost limit counts the recorded cost."""

    def __init__(self, variant: Variant, replay: Replay) -> None:
        self._limits = TrialLimits(variant)
        self._replay = replay

    def check(self, spent: Spend, in_flight: int) -> None:
        self._limits.check(spent.model_copy(update={"cost_usd": self._replay.recorded_cost}), in_flight)

    def charge(self, spend: Spend) -> None:
        self._limits.charge(spend)


class ReplayGateway(Gateway):
    def __init__(self, replay: Replay, model: Model, variant: Variant, journal: Journal, clock: Clock) -> None:
        router = FixedRouter(Route(model.model_copy(update={"price": _FREE}), replay))
        super().__init__(router, [_RecordedLimits(variant, replay)], journal, clock, variant.tools)
        self._replay = replay

    def conclude(self, stop: Stop) -> Stop:
        stop = super().conclude(stop)
        self._replay.check_end(self.step, stop)
        return stop
