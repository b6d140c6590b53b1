"""Choosing the student or the teacher for each request of one attempt."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request
from proctor.core.errors import Fault
from proctor.core.journal import FACTS, Journal, Noted, noted_facts
from proctor.core.profile import Profile
from proctor.core.takeover import FACT, FORCED, HANDOFF, PREFIX_LIMIT, Handoff, Phase, TakeoverProgress, Trigger
from proctor.core.variant import Takeover
from proctor.gateway.errors import Refused
from proctor.gateway.protocols import Route
from proctor.sandboxes.base import Sandbox
from proctor.sandboxes.workspace import Workspace
from proctor.takeover.history import Arrival
from proctor.takeover.ledger import Ledger
from proctor.takeover.probe import Probe
from proctor.takeover.receipts import Measurement, Receipts
from proctor.takeover.triggers import Triggers
from proctor.takeover.view import View, digest, view_of


@dataclass(frozen=True)
class TakeoverContext:
    """What the router needs to know about one attempt."""

    takeover: Takeover
    routes: Mapping[Phase, Route]
    profile: Profile
    workspace: Workspace | None
    """The agent's workspace. None for a proxy that has no access to the agent's files."""
    journal: Journal
    clock: Clock
    prefix: Callable[[View], list[int]] | None
    """Returns the student's token ids for a request."""
    identity: Mapping[str, object]
    """Names the trial in the handoff's receipt, and seeds the random takeover turn."""
    steps: int = 1
    sandbox: Sandbox | None = None
    """The attempt's sandbox, if it may start processes."""


class _Turn(NamedTuple):
    arrival: Arrival
    measured: Measurement


_STUDENT_TURN: ContextVar[_Turn | None] = ContextVar("student_turn", default=None)
"""Carries a request from `route` to `withholds`, each call having its own context."""


class TakeoverRouter:
    def __init__(self, context: TakeoverContext) -> None:
        self._context = context
        self._kind, self._rules = context.takeover.kind, context.takeover.rules
        self._triggers = Triggers(self._rules, context.takeover.prefix_limit, context.profile, context.identity)
        self._probe = Probe(context.workspace, context.sandbox) if context.workspace else None
        self._ledger = Ledger(self._rules, context.journal)
        self._lock = asyncio.Lock()
        self._measured: dict[int, Measurement] = {}
        # A scored trial that is resumed goes on with the teacher's work in its workspace, so it stays the teacher's.
        earlier = TakeoverProgress.of(noted_facts(context.journal.events())) or TakeoverProgress()
        self._fired, self._handoff = dict.fromkeys(earlier.fired), earlier.handoff
        self._receipts = Receipts(context.takeover, context.identity, context.journal, self.phase)
        self._withheld: tuple[Measurement, Trigger] | None = None
        self._stop: Exception | None = None
        self.step = 0
        self.note_progress()

    @property
    def phase(self) -> Phase:
        return "teacher" if self._kind == "P1" or self._handoff else "student"

    @property
    def may_withhold(self) -> bool:
        """Whether the next reply must be seen whole before the agent gets any of it."""
        return self._kind == "P2" and self.phase == "student" and "no_change" in self._rules.triggers

    async def route(self, request: Request) -> Route:
        call, step = self._ledger.latest_call(), self.step
        _STUDENT_TURN.set(None)
        with self._context.clock.paused():
            async with self._lock:
                if self._stop:
                    raise self._stop
                if self.phase == "student":
                    await self._evaluate(request, call, step)
                self._ledger.admit(call, self.phase)
                return self._context.routes[self.phase]

    def withholds(self, reply: Reply) -> bool:
        """Record a reply, and say whether the student gave up, so that the teacher must answer the same request."""
        turn = _STUDENT_TURN.get()
        if turn is None or self.phase == "teacher":
            return False
        trigger = self._triggers.on_reply(turn.arrival, self.step, turn.measured.workspace, reply.message)
        if trigger is None:
            return False
        if self._kind == "P2":
            self._withheld = turn.measured, trigger
        else:
            self._act(turn.measured, [trigger], self._ledger.latest_call())
        return self._kind == "P2"

    def note_progress(self) -> None:
        student, teacher = self._ledger.spent("student"), self._ledger.spent("teacher")
        progress = TakeoverProgress(handoff=self._handoff, fired=tuple(self._fired), student=student, teacher=teacher)
        self._context.journal.append(Noted(topic=FACTS, data={FACT: progress.model_dump(mode="json")}))

    def note_end(self, reason: str, detail: str) -> None:
        if reason != "finished" or self.step == self._context.steps - 1:
            self._receipts.ended(reason, detail, self.phase)

    async def _evaluate(self, request: Request, call: int, step: int) -> None:
        if self._withheld:
            self._act(self._withheld[0], [self._withheld[1]], call)
            return
        arrival = self._triggers.history.arrive(request, step)
        if arrival.is_new:
            measured = self._measured[arrival.index] = await self._measure(request, arrival.index)
            self._act(measured, self._fired_by(arrival, step, measured), call)
        elif not arrival.thread and self._context.takeover.prefix_limit:
            # A side request is no decision, but the limit holds for all that the student is sent.
            measured = await self._measure(request, arrival.index)
            if self._triggers.is_over_limit(measured.tokens):
                self._stop_at_prefix_limit(measured, [], is_first=False)
        if arrival.thread and arrival.index in self._measured and self.phase == "student":
            _STUDENT_TURN.set(_Turn(arrival, self._measured[arrival.index]))

    async def _measure(self, request: Request, index: int) -> Measurement:
        view, state = view_of(request.messages, request.tools), await self._probe.state() if self._probe else None
        if self._context.prefix is None:
            return Measurement(index, state, digest(view))
        ids = await asyncio.to_thread(self._context.prefix, view)
        return Measurement(index, state, digest(view), len(ids), digest(ids))

    def _fired_by(self, arrival: Arrival, step: int, measured: Measurement) -> list[Trigger]:
        """Return the triggers that a new request sets off, in order of precedence."""
        index = arrival.index
        triggers = self._triggers.on_request(arrival, step, measured.workspace, measured.tokens)
        if index == self._rules.force_takeover_at:
            note = f"forced at request {index}, to test the set-up; not for training"
            triggers.insert(0, Trigger(kind=FORCED, natural=False, evidence={"note": note}))
        return triggers

    def _act(self, measured: Measurement, triggers: list[Trigger], call: int) -> None:
        self._fired |= dict.fromkeys(trigger.kind for trigger in triggers)
        if self._triggers.is_over_limit(measured.tokens):
            self._stop_at_prefix_limit(measured, triggers, is_first=measured.request_index == 1)
        if triggers and self._kind == "P2":
            others = tuple(trigger.kind for trigger in triggers[1:])
            self._handoff = Handoff(
                call=call, request_index=measured.request_index, trigger=triggers[0], other_triggers=others
            )
            self._receipts.handed_off(measured, self._handoff)
            self._context.journal.append(Noted(topic=HANDOFF, data=self._handoff.model_dump(mode="json")))
        self._receipts.evaluated(measured, triggers, "handoff" if self._handoff else "student")

    def _stop_at_prefix_limit(self, measured: Measurement, triggers: list[Trigger], *, is_first: bool) -> NoReturn:
        self._receipts.stopped(PREFIX_LIMIT, measured, triggers)
        self._receipts.evaluated(measured, triggers, "stop_prefix_limit")
        size = f"holds {measured.tokens:,} tokens, over the prefix limit of {self._context.takeover.prefix_limit:,}"
        if is_first:
            fix = "Raise --prefix-limit, or turn it off with 0."
            self._stop = Fault(f"the first request alone {size}. {fix}", retry=False)
        else:
            self._stop = Refused(PREFIX_LIMIT, f"request {measured.request_index} {size}")
        self._receipts.ended(PREFIX_LIMIT, str(self._stop), self.phase)
        raise self._stop
