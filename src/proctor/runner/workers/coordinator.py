"""The driver's side of one attempt: all that its worker may ask for, and what is recorded if that is lost."""

import asyncio
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, suppress
from typing import Any, NamedTuple

from proctor.core.clock import Clock
from proctor.core.errors import Fault, RunStopped
from proctor.core.journal import FACTS, AttemptEnded, Journal, Noted, ended_attempt, noted_facts
from proctor.core.records import Attempt, Grading, Spend, StepVerdict, Stop
from proctor.core.transcript import spend_in
from proctor.core.trees import Tree
from proctor.core.values import now
from proctor.gateway import providers
from proctor.gateway.errors import UpstreamError
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import Throttle
from proctor.runner.workers.ray import file_transfer
from proctor.runner.workers.ray.wire import DESK, Answer, HungUp, RemoteCall
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

JOURNAL = 1
SHIPPED = "shipped"
"""The topic of the note that a node has fetched a tree."""


class WorkerInput(NamedTuple):
    packed: bytes
    trees: list[Tree]
    variables: dict[str, str | None]
    """None for one that the driver lacks, and that the node's own must not stand in for."""


class Coordinator:
    def __init__(
        self,
        spec: TrialSpec,
        baggage: file_transfer.VariantFiles,
        journal: Journal,
        budget: Budget,
        throttle_of: Callable[[str], Throttle],
    ) -> None:
        self.node: str | None = None
        """Known once a worker has begun."""
        self.result: Outcome | Fault | RunStopped | None = None
        self.dismissed = asyncio.Event()
        self._spec = spec
        self._baggage = baggage
        self._journal = journal
        self._budget = budget
        self._throttle_of = throttle_of
        self._started = now()
        self._charged = 0.0
        self._objects: list[Any] = [self, journal]
        self._opened = ExitStack()
        self._slots: dict[int, AsyncExitStack] = {}
        self._queued: dict[int, asyncio.Task[Any]] = {}
        self._freed: set[int] = set()
        self._batches: Iterator[list[file_transfer.SentFile]] = iter(())
        self._closed = False

    async def answer(self, call: RemoteCall) -> Answer:
        try:
            if self._closed:
                raise HungUp("the driver has given this attempt up")
            value = getattr(self._objects[call.handle], call.method)(*call.arguments, **call.keywords)
            if inspect.isawaitable(value):
                value = await value
            if call.handle != DESK and isinstance(value, AbstractContextManager):
                value = _Lent(value, self._opened.enter_context(ExitStack()))
            elif call.method != "__enter__":
                return Answer(value)
            self._objects.append(value)
            return Answer(handle=len(self._objects) - 1)
        except asyncio.CancelledError:
            return Answer(error=HungUp("the call was withdrawn"))
        except Exception as error:
            return Answer(error=error)

    async def hang_up(self) -> None:
        """A worker that was given up may still be alive, and must change nothing from here on."""
        self._closed = True
        self.dismissed.set()
        for number in [*self._queued, *self._slots]:
            await self.free_slot(number, UpstreamError("outage", "given up"))
        self._opened.close()

    def lost(self, fault: Fault) -> Outcome:
        """Work that was finished is kept, and only graded again."""
        events = self._journal.events()
        attempt = ended_attempt(events)
        if attempt is None:
            spend = spend_in(events)
            # The node may have gone between recording a call and charging it.
            self._budget.spent += max((spend.cost_usd or 0) - self._charged, 0)
            attempt = Attempt(
                number=self._spec.attempt,
                started=self._started,
                outcome="error",
                stop=Stop(reason=fault.stop_reason, detail=str(fault)),
                error=str(fault),
                retry=fault.retry,
                spend=spend,
                facts=noted_facts(events),
            )
            self._journal.append(AttemptEnded(attempt=attempt))
        if attempt.outcome != "worked":
            return Outcome(attempt, None)
        verdict = StepVerdict(status="error", score=None, error=f"grading failed: {fault}")
        return Outcome(attempt, Grading(attempt=attempt.number, at=now(), status="error", score=None, steps=(verdict,)))

    # What follows is called by the worker.

    def begin(self, node: str) -> WorkerInput:
        self.node = node
        if not self._journal.events():
            self._journal.append(Noted(topic=FACTS, data={"node": node}))
        return WorkerInput(*file_transfer.pack(self._spec, self._baggage), _variables(self._spec))

    async def await_dismissal(self) -> None:
        await self.dismissed.wait()

    def finish(self, result: Outcome | Fault | RunStopped) -> None:
        self.result = result

    def ship(self, tree: Tree) -> None:
        self._batches = file_transfer.batches_of(tree)
        self._journal.append(Noted(topic=SHIPPED, data={"node": self.node, "digest": tree.digest}))

    async def next_files(self) -> list[file_transfer.SentFile] | None:
        return await asyncio.to_thread(lambda: next(self._batches, None))

    def check(self, spent: Spend, in_flight: int) -> None:
        self._budget.check(spent, in_flight)

    def charge(self, spend: Spend) -> None:
        self._charged += spend.cost_usd or 0
        self._budget.charge(spend)

    async def take_slot(self, number: int, provider: str) -> None:
        # Ray may deliver a withdrawal before the call that it withdraws.
        if number not in self._freed and (task := asyncio.current_task()):
            self._queued[number], slot = task, AsyncExitStack()
            await slot.enter_async_context(self._throttle_of(provider).slot(Clock()))
            del self._queued[number]
            self._slots[number] = slot

    async def free_slot(self, number: int, failure: UpstreamError | None) -> None:
        self._freed.add(number)
        if queued := self._queued.pop(number, None):
            queued.cancel()
        if slot := self._slots.pop(number, None):
            with suppress(UpstreamError):
                async with slot:
                    if failure:
                        raise failure


class _Lent:
    """A context that a worker opens. If the worker is lost, the desk closes it."""

    def __init__(self, context: AbstractContextManager[Any], stack: ExitStack) -> None:
        self._context = context
        self._stack = stack
        self.close = stack.close

    def __enter__(self) -> Any:
        return self._stack.enter_context(self._context)


def _variables(spec: TrialSpec) -> dict[str, str | None]:
    """The task's own, and those of each provider that the spec names, be it for the agent or for a grader."""
    text = spec.model_dump_json(exclude={"providers", "hidden", "machine"})
    names: list[str | None] = [*spec.task.environment.host_variables]
    for provider in {*providers.KNOWN, *spec.providers}:
        if f'"provider":"{provider}"' in text or f'"{provider}/' in text:
            known, defined = providers.KNOWN.get(provider), spec.providers.get(provider)
            names.append((defined.api_key_env if defined else None) or (known.key_variable if known else None))
            names.append(known.url_variable if known else None)
    return {name: os.environ.get(name) for name in names if name}
