"""Opening the local workers or the Ray cluster, as the `executor` setting says."""

import asyncio
from contextlib import AsyncExitStack, aclosing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.gateway.guards import Budget
from proctor.planning.plan import Plan
from proctor.runner.workers.local.automatic import TrialsLeft
from proctor.runner.workers.local.pool import LocalWorkers
from proctor.runner.workers.protocol import Workers
from proctor.store.directory import RunDirectory


async def open_workers(
    plan: Plan, directory: RunDirectory, scratch: Path, budget: Budget, trials_left: TrialsLeft, stack: AsyncExitStack
) -> Workers:
    """Open the workers of a run, which are closed with `stack`."""
    if plan.settings.executor == "ray":
        # Ray is slow to import, and the caller's event loop may have other work.
        await asyncio.to_thread(import_module, "ray")
        from proctor.runner.workers.ray.driver import open_cluster

        return await stack.enter_async_context(open_cluster(plan, scratch, budget))
    return await stack.enter_async_context(aclosing(LocalWorkers(plan, directory, scratch, budget, trials_left, stack)))


def check_executor(plan: Plan) -> None:
    """Raise `BadInput` for a plan that its executor cannot run."""
    settings = plan.settings
    if settings.ray_address and "executor" not in settings.model_fields_set:
        raise BadInput("a Ray address is given, but trials would run on this machine. Add --executor ray.")
    if settings.executor == "ray" and not find_spec("ray"):
        raise BadInput(needs_extra("--executor ray", "ray"))
