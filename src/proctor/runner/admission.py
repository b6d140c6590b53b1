"""Starting only the trials that the money left under a cost cap can finish."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from proctor.core.conversation import Usage
from proctor.core.records import TrialRecord
from proctor.core.variant import Variant
from proctor.gateway import prices
from proctor.gateway.guards import Budget

_LONG_TRIAL_CALLS = 100
_LONG_TRIAL_CALL = Usage(input=10_000, output=1_000)
_LEAST_SHARE = 0.99
"""Of the mean cost, to start a trial alone. It is under 1 so that a cap of exactly N trials pays for the last."""


@dataclass
class _Costs:
    """The finished trials of one variant."""

    trials: int = 0
    total: float = 0.0
    long_trial: float = 0.0
    """What a long trial costs at this variant's prices."""


class Admission:
    """Sets money aside for each running trial, and holds back the next one until there is enough for it too."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._costs: dict[str, _Costs] = defaultdict(_Costs)
        self._running = Counter[str]()
        self._limits: dict[str, float] = {}
        self._first_in_line = asyncio.Lock()
        self._trial_ended = asyncio.Event()

    def add_variant(self, variant: Variant) -> None:
        if self._budget.cap is not None:
            calls = (prices.cost(model, _LONG_TRIAL_CALL) or 0.0 for model in variant.live_models)
            self._costs[variant.name].long_trial = _LONG_TRIAL_CALLS * max(calls, default=0.0)
            self._limits[variant.name] = variant.max_trial_cost or math.inf

    def learn(self, record: TrialRecord) -> None:
        """Note what a trial with a verdict has cost. Any other was cut short, and would lower the mean."""
        if record.decided and record.attempt and record.grading:
            spends = (record.attempt.spend, *record.grading.spends)
            self._costs[record.variant].trials += 1
            self._costs[record.variant].total += sum(spend.cost_usd or 0 for spend in spends)

    @asynccontextmanager
    async def turn(self, variant: str, *, resumable: bool) -> AsyncIterator[bool]:
        """Wait for the money for one trial, and yield whether it may start. A resumable one loses nothing if cut."""
        async with self._first_in_line:
            while self._running.total() and not self._budget.exhausted and not self._has_room_for(variant):
                self._trial_ended.clear()
                await self._trial_ended.wait()
        if self._budget.exhausted or not (resumable or self._can_pay_for(variant)):
            yield False
            return
        self._running[variant] += 1
        try:
            yield True
        finally:
            self._running[variant] -= 1
            self._trial_ended.set()

    @property
    def _left(self) -> float:
        return math.inf if self._budget.cap is None else self._budget.cap - self._budget.spent

    def _can_pay_for(self, variant: str) -> bool:
        costs = self._costs[variant]
        mean = costs.total / costs.trials if costs.trials else 0.0
        return self._left >= _LEAST_SHARE * min(mean, self._limits.get(variant, math.inf))

    def _has_room_for(self, variant: str) -> bool:
        """Say whether one more trial can run beside those under way, even if they cost more than earlier ones."""
        if self._budget.cap is None:
            return True
        needed = spare = at_most = 0.0
        for name, trials in (self._running + Counter([variant])).items():
            mean, seen = self._estimate(name)
            # The first trials to end are few, and are the cheap ones, so both margins start wide.
            needed += trials * mean * (1.5 + 4 / seen if seen else 1)
            spare = max(spare, mean * 24 / math.sqrt(seen) if seen else 0)
            at_most += trials * self._limits[name]
        return self._left >= min(needed + spare, at_most)

    def _estimate(self, variant: str) -> tuple[float, int]:
        """Return a trial's likely cost, and the number of finished trials behind that figure."""
        own = self._costs[variant]
        if own.trials:
            return own.total / own.trials, own.trials
        others = [costs for costs in self._costs.values() if costs.trials and costs.long_trial]
        if not others:
            return own.long_trial, 0
        # Another variant is a rough guide, so it counts as one trial, scaled to this one's prices.
        return own.long_trial * max(costs.total / costs.trials / costs.long_trial for costs in others), 1
