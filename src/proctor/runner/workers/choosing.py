"""Opening the workers that the `executor` setting names."""

import asyncio
import os
from contextlib import AsyncExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.resources import Resources
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.planning.plan import Plan
from proctor.runner.workers.inline import InlineWorkers
from proctor.runner.workers.protocol import Workers
from proctor.trial.spec import Services


async def open_workers(plan: Plan, scratch: Path, budget: Budget, stack: AsyncExitStack) -> Workers:
    """Open the workers of a run, which are closed with `stack`."""
    throttles = LocalThrottles(plan.settings.providers)
    if plan.settings.executor == "ray":
        # Ray is slow to import, and the caller's event loop may have other work.
        await asyncio.to_thread(import_module, "ray")
        from proctor.runner.workers.ray.driver import open_cluster

        return await stack.enter_async_context(open_cluster(plan, budget, throttles))
    return InlineWorkers(Services(Resources(stack), scratch, budget, throttles, os.environ))


def check_executor(plan: Plan) -> None:
    """Raise `BadInput` for a plan that its executor cannot run."""
    settings = plan.settings
    if settings.ray_address and "executor" not in settings.model_fields_set:
        raise BadInput("a Ray address is given, but trials would run on this machine. Add --executor ray.")
    if settings.executor != "ray":
        return
    if not find_spec("ray"):
        raise BadInput(needs_extra("--executor ray", "ray"))
    for key in ("replay", "gpus", "shared_gpus"):
        if getattr(settings, key):
            raise BadInput(f"{key} names what only this machine has, so it cannot be used on Ray. Remove it.")
    if scored := next((task for task in plan.tasks.values() if task.is_resumable), None):
        raise BadInput(f"task {scored.id} is scored, and keeps its workspace in the run directory. Run it without Ray.")
