"""One trial's submissions and its time: numbering, evaluating, the caps and the deadline."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import takewhile

from proctor.core.clock import Clock
from proctor.core.errors import ProctorError, RunStopped, WorkspaceError
from proctor.core.scored import Submission, best_of
from proctor.scored.evaluator import EvaluationFailed, Evaluator
from proctor.scored.score import score
from proctor.scored.state import ClockState, OutputSnapshot, PersistentState

_SAVE_SECONDS = 0.25
_MOST_WAITING = 16


class NotAccepted(ProctorError):
    """A request for a score was refused, and does not count as a submission."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Scorer:
    """Evaluates a trial's submissions one at a time, continuing from the `earlier` ones and the saved clock."""

    def __init__(
        self,
        evaluator: Evaluator,
        kept: PersistentState,
        clock: Clock,
        budget: float | None,
        earlier: Sequence[Submission],
        record: Callable[[Submission], None],
    ) -> None:
        state = kept.load() or ClockState()
        self.token = state.token
        self.clock = clock
        self.budget = budget
        self.submissions = list(earlier)
        self.is_open = True
        self.stopped_seconds = 0.0
        """The seconds for which an outside runner has stopped the clock."""
        self._evaluator, self._kept, self._record = evaluator, kept, record
        self._limits = evaluator.scoring.caps
        self._numbered = max((found.number for found in earlier), default=0)
        self._streak_start = len(earlier)
        self._paused = state.paused
        self._paused_since: float | None = None
        self._under_way: set[asyncio.Task[tuple[Submission, OutputSnapshot]]] = set()
        self._pauser: asyncio.Task[None] | None = None
        self._numbering, self._evaluating = asyncio.Lock(), asyncio.Lock()
        clock.set(state.elapsed)

    @property
    def remaining(self) -> float | None:
        return None if self.budget is None else max(self.budget - self.clock.elapsed, 0)

    @property
    def evaluations(self) -> int:
        """The number of evaluations that are running or waiting."""
        return len(self._under_way)

    @property
    def is_paused(self) -> bool:
        return self._paused_since is not None

    @property
    def paused(self) -> float:
        """The seconds for which evaluations have stopped the clock."""
        return self._paused + (0 if self._paused_since is None else time.monotonic() - self._paused_since)

    @property
    def total_paused(self) -> float:
        return self.paused + self.stopped_seconds

    @property
    def failures_in_a_row(self) -> int:
        latest_first = reversed(self.submissions[self._streak_start :])
        return len(list(takewhile(lambda found: found.aggregate is None, latest_first)))

    @property
    def should_skip(self) -> bool:
        return self._limits.failures_in_a_row is not None and self.failures_in_a_row >= self._limits.failures_in_a_row

    def forgive_failures(self) -> None:
        self._streak_start = len(self.submissions)

    def save(self) -> None:
        self._kept.save(ClockState(token=self.token, elapsed=self.clock.elapsed, paused=self.paused))

    @asynccontextmanager
    async def saving(self) -> AsyncIterator[None]:
        """Save the clock repeatedly inside the block. Leaving it cancels the evaluations that are still under way."""

        async def repeatedly() -> None:
            saved = None
            while True:
                if saved != (shown := (self.clock.elapsed, self.paused)):
                    # If a disk that is full for a moment ended the saving, a kill would give hours back.
                    with suppress(RunStopped):
                        self.save()
                        saved = shown
                await asyncio.sleep(_SAVE_SECONDS)

        self.save()
        saver = asyncio.create_task(repeatedly())
        try:
            yield
        finally:
            tasks: list[asyncio.Task[object]] = [saver, *self._under_way]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self.save()

    async def submit(self) -> tuple[Submission, OutputSnapshot]:
        """Evaluate the present output. A request that came in time is finished even if its caller goes away."""
        if not self.is_open or self.remaining == 0:
            raise NotAccepted(409, "the time is up" if self.remaining == 0 else "the clock is stopped")
        if self.evaluations >= _MOST_WAITING:
            raise NotAccepted(429, f"{_MOST_WAITING} evaluations are waiting already")
        task = asyncio.create_task(self._submit(self.clock.elapsed))
        self._under_way.add(task)
        self._pauser = self._pauser or asyncio.create_task(self._pause())
        task.add_done_callback(self._ended)
        return await asyncio.shield(task)

    async def drain(self) -> None:
        """Accept no more submissions, and wait for the evaluations under way."""
        self.is_open = False
        for ending in await asyncio.gather(*self._under_way, return_exceptions=True):
            if isinstance(ending, BaseException) and not isinstance(ending, NotAccepted):
                raise ending

    async def _submit(self, seconds: float) -> tuple[Submission, OutputSnapshot]:
        async with self._numbering:
            if (cap := self._limits.submissions) and self._numbered >= cap:
                raise NotAccepted(429, f"all {cap} evaluations have been used")
            try:
                snapshot = await asyncio.to_thread(self._kept.snapshot, self._numbered + 1)
            except WorkspaceError as error:
                raise NotAccepted(400, str(error)) from None
            number = self._numbered = self._numbered + 1
        async with self._evaluating:
            try:
                found = score(
                    self._evaluator.scoring.targets, await self._evaluator.evaluate(snapshot.output)
                )._asdict()
            except EvaluationFailed as failure:
                found = {"error": str(failure)}
            submission = Submission(number=number, seconds=seconds, output_digest=snapshot.digest, **found)
            self.save()
            self._record(submission)
            self.submissions.append(submission)
            best = best_of(self.submissions)
            await asyncio.to_thread(self._kept.keep_only, best.number if best else None, number + 1)
        return submission, snapshot

    async def _pause(self) -> None:
        # The agent can compute meanwhile, so without some cap a loop of submissions would buy it endless time.
        backstop = max(self.budget, self._evaluator.scoring.evaluator_timeout) if self.budget else None
        cap = self._limits.paused_seconds or backstop
        self._paused_since = time.monotonic()
        try:
            with self.clock.paused(), suppress(TimeoutError):
                async with asyncio.timeout(cap and cap - self._paused):
                    await asyncio.Event().wait()
        finally:
            self._paused, self._paused_since = self.paused, None

    def _ended(self, task: asyncio.Task[tuple[Submission, OutputSnapshot]]) -> None:
        self._under_way.discard(task)
        if self._pauser and not self._under_way:
            self._pauser.cancel()
            self._pauser = None
