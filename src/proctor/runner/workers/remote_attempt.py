"""The driver's side of an attempt that runs in another process."""

import asyncio
import pickle

from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import CONTINUED, AttemptEnded, Journal, Noted, ended_attempt, is_continued, noted_facts
from proctor.core.records import Attempt, Grading, StepVerdict, Stop
from proctor.core.scored import series_note, submissions_in
from proctor.core.threads import SMALL_BYTES
from proctor.core.transcript import spend_in
from proctor.core.values import now
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.runner.workers.channel import Disconnected, Request, encode
from proctor.runner.workers.file_transfer import FileCache
from proctor.runner.workers.protocol import Coordinator
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

SECONDS_TO_CLEAN_UP = 30
GIVEN_UP = encode(Disconnected("the driver has given this attempt up"))
"""The reply to a request that comes too late, or that is cancelled."""


class RemoteAttempt:
    """Answers one worker's requests, and gives the attempt an outcome even if that worker is lost."""

    def __init__(
        self, spec: TrialSpec, journal: Journal, budget: Budget, throttles: LocalThrottles, files: FileCache | None
    ) -> None:
        self.coordinator = Coordinator(spec, journal, budget, throttles, files)
        self._number = spec.attempt
        self._journal = journal
        self._budget = budget
        self._started = now()
        self._calls: set[asyncio.Task[bytes]] = set()
        self._is_closed = False

    async def answer(self, request: bytes) -> bytes:
        """Carry out a request from the worker's `Channel`, and return the reply."""
        if self._is_closed:
            return GIVEN_UP
        call = asyncio.create_task(self._apply(request))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        await asyncio.wait([call])
        return GIVEN_UP if call.cancelled() else call.result()

    async def close(self) -> None:
        """End the worker's requests and refuse later ones, since a worker that was given up may still be alive."""
        self._is_closed = True
        for call in self._calls:
            call.cancel()
        try:
            await self.coordinator.release()
        finally:
            # A thread may still be writing the attempt's files.
            if self._calls:
                await asyncio.wait(self._calls)

    def outcome(self, if_lost: Fault) -> Outcome:
        """Return the worker's outcome, or one with an error if it gave none. Raises its `RunStopped`."""
        result = self.coordinator.result or if_lost
        if isinstance(result, RunStopped):
            raise result
        if isinstance(result, Outcome):
            return result
        # Work that was finished is kept, and only graded again.
        attempt = ended_attempt(self._journal.events()) or self._end_with(result)
        if attempt.outcome != "worked":
            return Outcome(attempt, None)
        verdict = StepVerdict(status="error", score=None, error=f"grading failed: {result}")
        return Outcome(attempt, Grading(attempt=attempt.number, at=now(), status="error", score=None, steps=(verdict,)))

    async def _apply(self, data: bytes) -> bytes:
        # Not `offload`, since an agent's clock may be running while its request waits for a turn.
        try:
            is_small = len(data) <= SMALL_BYTES
            request: Request[..., object]
            request = pickle.loads(data) if is_small else await asyncio.to_thread(pickle.loads, data)
            result = await request.apply(self.coordinator)
        except Exception as error:
            return _encode_reply(error)
        return encode(None) if result is None else await asyncio.to_thread(_encode_reply, result)

    def _end_with(self, fault: Fault) -> Attempt:
        events = self._journal.events()
        spend, submissions = spend_in(events), submissions_in(events)
        # The journal of a scored trial starts with its earlier attempts, which have been charged.
        start = max((at for at, e in enumerate(events) if isinstance(e, Noted) and e.topic == CONTINUED), default=0)
        charged = (spend_in(events[:start]).cost_usd or 0) + self.coordinator.charged_usd
        # The worker may have gone between recording a call and charging it.
        self._budget.spent += max((spend.cost_usd or 0) - charged, 0)
        attempt = Attempt(
            number=self._number,
            started=self._started,
            outcome="error",
            stop=Stop(reason=fault.stop_reason, detail=str(fault)),
            error=str(fault),
            retry=fault.retry,
            spend=spend,
            facts=noted_facts(events) | (series_note(submissions).data if submissions else {}),
            continues=is_continued(events),
        )
        self._journal.append(AttemptEnded(attempt=attempt))
        return attempt


def _encode_reply(result: object) -> bytes:
    try:
        return encode(result)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        return encode(Fault(f"a reply cannot be sent to the worker: {error}", retry=False))
