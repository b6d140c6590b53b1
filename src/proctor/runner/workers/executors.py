"""Where the trial function runs. The scheduler, the records and the run's budget stay in this process."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.journal import Journal
from proctor.core.resources import Resources
from proctor.gateway.guards import Budget
from proctor.planning.plan import Plan
from proctor.sandboxes import SANDBOXES
from proctor.trial import run
from proctor.trial.spec import Services, TrialSpec

Executor = Callable[[TrialSpec, Journal], Awaitable[run.Outcome]]


@asynccontextmanager
async def open_executor(plan: Plan, scratch: Path, budget: Budget) -> AsyncIterator[Executor]:
    async with AsyncExitStack() as stack:
        if plan.manifest.sandbox:
            await SANDBOXES.load(plan.manifest.sandbox).remove_orphans(plan.manifest.id)
        if plan.settings.executor == "ray":
            from proctor.runner.workers.ray.driver import open_cluster

            yield (await stack.enter_async_context(open_cluster(plan, budget))).execute
        else:
            yield partial(run.run, services=Services(Resources(stack), scratch, budget))


def check_executor(plan: Plan) -> None:
    settings = plan.settings
    if settings.ray_address and "executor" not in settings.model_fields_set:
        raise BadInput("a Ray address is given, but trials would run on this machine. Add --executor ray.")
    if settings.executor != "ray":
        return
    if not find_spec("ray"):
        raise BadInput('--executor ray needs the ray extra. In Proctor\'s clone, run: pip install -e ".[ray]"')
    for key in ("replay", "gpus", "shared_gpus"):
        if getattr(settings, key):
            raise BadInput(f"{key} names what only this machine has, so it cannot be used on Ray. Remove it.")
    if scored := next((task for task in plan.tasks.values() if task.scoring), None):
        raise BadInput(f"task {scored.id} is scored, and keeps its workspace in the run directory. Run it without Ray.")
