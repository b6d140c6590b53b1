"""The executor that makes each attempt a Ray task, and answers its calls."""

import asyncio
import itertools
import pickle
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import ray

from proctor.core.errors import BadInput, Fault, RunStopped
from proctor.core.journal import Journal
from proctor.core.variant import Provider
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import Throttle, Throttles
from proctor.planning.plan import Plan
from proctor.runner.workers.coordinator import Coordinator
from proctor.runner.workers.ray import file_transfer, nodes, worker
from proctor.runner.workers.ray.nodes import Node, Size
from proctor.runner.workers.ray.wire import Answer, HungUp, Switchboard, encode
from proctor.sandboxes import SANDBOXES
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_TO_CLEAN_UP = 30
_SECONDS_WITHOUT_A_NODE = 600
_MOST_OPEN_CALLS = 100_000

# An attempt that Ray ran again would spend again, behind the scheduler's back.
_attempt = ray.remote(max_retries=0)(worker.attempt)
_prepare_node = ray.remote(max_retries=0)(worker.prepare_node)
_clear_node = ray.remote(max_retries=0)(worker.clear_node)


@asynccontextmanager
async def open_cluster(plan: Plan, budget: Budget, throttles: Throttles) -> AsyncIterator["Cluster"]:
    in_container = SANDBOXES.load(plan.manifest.sandbox or "none").runs_images
    baggage = {
        p.variant.name: file_transfer.variant_files(p.variant, in_container=in_container)
        for p in plan.manifest.variants
    }
    with nodes.joined(plan.settings.ray_address):
        cluster = Cluster(plan, budget, baggage)
        try:
            yield cluster
        finally:
            await cluster.close()


class Cluster:
    def __init__(self, plan: Plan, budget: Budget, baggage: Mapping[str, file_transfer.VariantFiles]) -> None:
        manifest, defined = plan.manifest, plan.settings.providers
        self._plan = plan
        self._budget = budget
        self._baggage = baggage
        self._needs = worker.Needs.of(manifest.id, manifest.sandbox, [p.variant for p in manifest.variants])
        self._throttle_of = cache(lambda name: Throttle(defined.get(name, Provider()).concurrency))
        self._nodes = nodes.alive()
        self._lost_nodes: set[str] = set()
        self._desks: dict[int, Coordinator] = {}
        self._lines = itertools.count()
        self._chores: set[asyncio.Task[None]] = set()
        here = nodes.pinned_to(ray.get_runtime_context().get_node_id())
        self._board: Any = ray.remote(Switchboard).options(max_concurrency=_MOST_OPEN_CALLS, **here).remote()
        self._listening = self._start(self._listen())
        self._start(self._watch_nodes())

    async def prepare(self, plan: Plan) -> None:
        for task in self._plan.tasks.values():
            if not self._has_room(size := Size.of(task)):
                raise BadInput(f"task {task.id} needs {size}, and no node of the cluster has that many. Add one.")
        checks = {node: _on(node, _prepare_node, self._needs) for node in self._nodes}
        for node, check in checks.items():
            while not check.done() and node.id not in self._lost_nodes:
                await asyncio.wait([check], timeout=_SECONDS_BETWEEN_LOOKS)
            # A node that has just died is still listed, and is no reason to refuse the run.
            if check.done() and (problem := _problem_in(check)):
                raise BadInput(f"the node {node.address}: {problem}")

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        line, size = next(self._lines), Size.of(spec.task)
        desk = self._desks[line] = Coordinator(
            spec, self._baggage[spec.variant.name], journal, self._budget, self._throttle_of
        )
        task = _attempt.options(num_cpus=size.cpus, num_gpus=size.gpus).remote(self._board, line, self._needs)
        ended = _ending(task)
        try:
            await self._follow(ended, desk, size)
        except asyncio.CancelledError:
            if desk.node:
                desk.dismissed.set()
                await asyncio.wait([ended], timeout=_SECONDS_TO_CLEAN_UP)
            raise
        finally:
            if not ended.done():
                ray.cancel(task, force=True)
            await self._desks.pop(line).hang_up()
        if isinstance(desk.result, RunStopped):
            raise desk.result
        if isinstance(desk.result, Outcome):
            return desk.result
        cause = type(ended.exception()).__name__ if ended.done() and ended.exception() else "no answer"
        return desk.lost(desk.result or Fault(f"the Ray worker or its node was lost ({cause})"))

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        ray.kill(self._board)
        if clearing := [_on(node, _clear_node, self._needs.run_id) for node in self._nodes]:
            await asyncio.wait(clearing, timeout=_SECONDS_TO_CLEAN_UP)

    async def _follow(self, ended: asyncio.Future[Any], desk: Coordinator, size: Size) -> None:
        had_room = time.monotonic()
        # Ray does not always fail the tasks of a node that it has marked dead.
        while not ended.done() and desk.node not in self._lost_nodes:
            if self._listening.done():
                raise RunStopped("the driver has lost its own Ray node. Start that again, then resume.")
            if self._has_room(size):
                had_room = time.monotonic()
            elif time.monotonic() - had_room > _SECONDS_WITHOUT_A_NODE:
                raise RunStopped(f"the cluster has no node with {size} any more. Add one, then resume.")
            await asyncio.wait([ended], timeout=_SECONDS_BETWEEN_LOOKS)

    def _has_room(self, size: Size) -> bool:
        return any(node.holds(size) for node in self._nodes)

    async def _watch_nodes(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            known = {node.id for node in self._nodes}
            self._nodes = await asyncio.to_thread(nodes.alive)
            self._lost_nodes |= known - {node.id for node in self._nodes}

    async def _listen(self) -> None:
        while True:
            for ticket, line, call in await self._board.take.remote():
                self._start(self._answer(ticket, line, call))

    async def _answer(self, ticket: int, line: int, call: bytes) -> None:
        desk = self._desks.get(line)
        answer = await desk.answer(pickle.loads(call)) if desk else Answer(error=HungUp("this attempt is over"))
        try:
            data = encode(answer)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            data = encode(Answer(error=Fault(f"an answer cannot be sent to another node: {error}", retry=False)))
        self._board.answer.remote(ticket, data)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
        return chore


def _problem_in(check: asyncio.Future[str | None]) -> str | None:
    error = check.exception()
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = str(error).strip().rpartition("\n")[2]
        return f"Proctor does not run there ({cause}). Install it in the Python that runs Ray."
    return None if error else check.result()


def _on(node: Node, function: Any, argument: object) -> asyncio.Future[Any]:
    return _ending(function.options(**nodes.pinned_to(node.id)).remote(argument))


def _ending(task: Any) -> asyncio.Future[Any]:
    ended: asyncio.Future[Any] = asyncio.wrap_future(task.future())
    # Or asyncio would print the error of each task that was given up.
    ended.add_done_callback(lambda done: done.cancelled() or done.exception())
    return ended
