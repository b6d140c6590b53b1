"""Where the trial function runs. The scheduler, the records and the run's budget stay in this process."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from proctor.core.journal import Journal
from proctor.core.resources import Resources
from proctor.engine import trial
from proctor.engine.plan import Plan
from proctor.engine.spec import Services, TrialSpec
from proctor.gateway.guards import Budget
from proctor.sandboxes import SANDBOXES

Executor = Callable[[TrialSpec, Journal], Awaitable[trial.Outcome]]


@asynccontextmanager
async def open_executor(plan: Plan, scratch: Path, budget: Budget) -> AsyncIterator[Executor]:
    async with AsyncExitStack() as stack:
        if plan.manifest.sandbox:
            await SANDBOXES.load(plan.manifest.sandbox).sweep(plan.manifest.id)
        yield partial(trial.run, services=Services(Resources(stack), scratch, budget))
