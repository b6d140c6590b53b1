"""Limits on turns, tokens and cost. Each is checked before a call, so calls already under way can overshoot it."""

from dataclasses import dataclass

from proctor.core.errors import RunStopped
from proctor.core.records import Spend
from proctor.core.variant import Variant
from proctor.gateway.errors import Refused

COST_LIMIT = "cost_limit"
RUN_COST_LIMIT = "run_cost_limit"
TURN_LIMIT = "turn_limit"


@dataclass(frozen=True)
class TrialLimits:
    """A variant's limits on the turns, tokens and cost of one trial."""

    variant: Variant

    def check(self, spent: Spend, in_flight: int) -> None:
        turns, tokens, cost = (self.variant.max_turns, self.variant.max_trial_tokens, self.variant.max_trial_cost)
        if turns is not None and spent.calls + in_flight >= turns:
            raise Refused(TURN_LIMIT, f"the limit of {turns} turns is reached")
        if tokens is not None and spent.usage and spent.usage.total >= tokens:
            raise Refused("token_limit", f"the limit of {tokens:,} tokens is reached")
        if cost is not None and (spent.cost_usd or 0) >= cost:
            raise Refused(COST_LIMIT, f"the limit of ${cost:g} for a trial is reached")

    def charge(self, spend: Spend) -> None:
        if self.variant.max_trial_tokens or self.variant.max_trial_cost:
            _require_usage(spend)


@dataclass
class Budget:
    """The whole run's cost cap. A trial that it stops stays pending."""

    cap: float | None
    spent: float = 0.0
    refuses_calls: bool = True
    """False if the cap is checked only between trials."""

    @property
    def exhausted(self) -> bool:
        return self.cap is not None and self.spent >= self.cap

    def check(self, spent: Spend, in_flight: int) -> None:
        if self.exhausted and self.refuses_calls:
            raise Refused(RUN_COST_LIMIT, f"the run's cost cap of ${self.cap:g} is reached")

    def charge(self, spend: Spend) -> None:
        self.spent += spend.cost_usd or 0
        if self.cap is not None:
            _require_usage(spend)


def _require_usage(spend: Spend) -> None:
    if spend.calls and spend.usage is None:
        raise RunStopped(
            "the provider reports no token usage, so a limit on cost or tokens cannot be kept. "
            "Remove the limit, or use a server that reports usage."
        )
