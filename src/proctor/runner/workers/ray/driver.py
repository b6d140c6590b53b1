"""Running each attempt as a Ray task, as seen from the driver."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import ray

from proctor.core.errors import BadInput, Fault, RunStopped
from proctor.core.journal import Journal
from proctor.core.logs import TrialLogger
from proctor.core.threads import SMALL_BYTES, offload
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.planning.plan import Plan
from proctor.runner.workers.file_transfer import FileCache
from proctor.runner.workers.protocol import Coordinator
from proctor.runner.workers.ray import nodes, remote
from proctor.runner.workers.ray.connection import connected
from proctor.runner.workers.ray.nodes import Node, Size
from proctor.runner.workers.ray.requirements import Requirements, source_digest
from proctor.runner.workers.remote_attempt import GIVEN_UP, SECONDS_TO_CLEAN_UP, RemoteAttempt
from proctor.trial.run import Outcome
from proctor.trial.spec import TrialSpec

_SECONDS_BETWEEN_POLLS = 2
_SECONDS_WITHOUT_A_NODE = 600
_MOST_OPEN_REQUESTS = 100_000

# An attempt that Ray ran again would spend again, without the scheduler knowing.
_run_attempt = ray.remote(max_retries=0)(remote.run_attempt)
_prepare_node = ray.remote(max_retries=0)(remote.prepare_node)
_clear_node = ray.remote(max_retries=0)(remote.clear_node)

_log = TrialLogger(__name__)


@asynccontextmanager
async def open_cluster(plan: Plan, scratch: Path, budget: Budget) -> AsyncIterator["Cluster"]:
    """Connect to the cluster that a run's first plan names, and yield its workers."""
    files, throttles = FileCache(scratch), LocalThrottles(plan.settings.providers)
    # A variant that cannot be sent is refused before Ray is started.
    await files.add(plan)
    if plan.settings.gpus or plan.settings.shared_gpus:
        _log.warning("Ray chooses among all the GPUs of its nodes, whichever `gpus` and `shared_gpus` list.")
    source = await offload(source_digest)
    async with connected(plan.settings.ray_address):
        cluster = Cluster(plan.manifest.id, source, files, budget, throttles, await asyncio.to_thread(nodes.alive))
        try:
            yield cluster
        finally:
            await cluster.close()


class Cluster:
    """The `Workers` of one run on a Ray cluster."""

    resources = None

    def __init__(
        self, run_id: str, source: str, files: FileCache, budget: Budget, throttles: LocalThrottles, alive: list[Node]
    ) -> None:
        self._run_id = run_id
        self._source = source
        self._files = files
        self._budget = budget
        self._throttles = throttles
        self._nodes = alive
        # Fixed at the start, so that losing the last GPU node does not make later trials go without.
        self._has_gpus = any(node.size.gpus for node in alive)
        self._lost_nodes: set[str] = set()
        self._checked: set[Requirements] = set()
        self._attempts: dict[int, RemoteAttempt] = {}
        self._attempt_ids = itertools.count()
        self._background: set[asyncio.Task[None]] = set()
        here = nodes.pinned_to(ray.get_runtime_context().get_node_id())
        self._queue: Any = ray.remote(remote.RequestQueue).options(max_concurrency=_MOST_OPEN_REQUESTS, **here).remote()
        self._serving = self._start(self._serve())
        self._start(self._watch_nodes())

    async def prepare(self, plan: Plan) -> None:
        for task in plan.tasks.values():
            if not self._has_room(size := Size.of(task, plan.machine_for(task.id), has_gpus=self._has_gpus)):
                raise BadInput(f"task {task.id} needs {size}, and no node of the cluster has that many. Add one.")
        await self._files.add(plan)
        variants = (planned.variant for planned in plan.manifest.variants)
        required = Requirements.of(self._source, plan.manifest.sandbox, variants)
        if required not in self._checked:
            # Once a plan is prepared, the run's own live containers would be taken for orphans.
            await self._prepare_nodes(required, remove_orphans=not self._checked)
            self._checked.add(required)

    async def execute(self, spec: TrialSpec, journal: Journal) -> Outcome:
        attempt_id, size = next(self._attempt_ids), Size.of(spec.task, spec.machine, has_gpus=self._has_gpus)
        required = Requirements.of(self._source, spec.sandbox, [spec.variant])
        attempt = RemoteAttempt(spec, journal, self._budget, self._throttles, self._files)
        self._attempts[attempt_id] = attempt
        _log.debug("waiting for Ray to start a worker with %s", size)
        sized = _run_attempt.options(num_cpus=size.cpus, num_gpus=size.gpus)
        task = sized.remote(self._run_id, required, self._queue, attempt_id)
        ended = _future_of(task)
        try:
            await self._wait_for(ended, attempt.coordinator, size)
        except asyncio.CancelledError:
            if attempt.coordinator.node:
                _log.debug("waiting up to %d s for the worker to clean up", SECONDS_TO_CLEAN_UP)
                attempt.coordinator.dismissed.set()
                await asyncio.wait([ended], timeout=SECONDS_TO_CLEAN_UP)
            raise
        finally:
            if not ended.done():
                ray.cancel(task, force=True)
            await self._attempts.pop(attempt_id).close()
        cause = type(ended.exception()).__name__ if ended.done() and ended.exception() else "no answer"
        return attempt.outcome(if_lost=Fault(f"the Ray worker or its node was lost ({cause})"))

    async def close(self) -> None:
        """Stop answering requests, and remove the run's files from each node."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        ray.kill(self._queue)
        _log.debug("removing the run's files from %d nodes", len(self._nodes))
        if clearing := [_run_on(node, _clear_node, self._run_id) for node in self._nodes]:
            await asyncio.wait(clearing, timeout=SECONDS_TO_CLEAN_UP)

    async def _prepare_nodes(self, required: Requirements, *, remove_orphans: bool) -> None:
        checks = {node: _run_on(node, _prepare_node, self._run_id, required, remove_orphans) for node in self._nodes}
        for node, check in checks.items():
            _log.debug("checking the node %s at %s", node.id, node.address)
            while not check.done() and node.id not in self._lost_nodes:
                await asyncio.wait([check], timeout=_SECONDS_BETWEEN_POLLS)
            # A node that has just died is still listed, and is no reason to refuse the run.
            if check.done() and (problem := _problem_in(check)):
                raise BadInput(f"the node {node.address}: {problem}")

    async def _wait_for(self, ended: asyncio.Future[Any], coordinator: Coordinator, size: Size) -> None:
        """Wait until an attempt's task ends or its node is lost. Raises `RunStopped` if it can never end."""
        had_room = time.monotonic()
        # Ray does not always fail the tasks of a node that it has marked dead.
        while not ended.done() and coordinator.node not in self._lost_nodes:
            if self._serving.done():
                raise RunStopped("the driver has lost its own Ray node. Start that again, then resume.")
            if self._has_room(size):
                had_room = time.monotonic()
            elif time.monotonic() - had_room > _SECONDS_WITHOUT_A_NODE:
                raise RunStopped(f"the cluster has no node with {size} any more. Add one, then resume.")
            await asyncio.wait([ended], timeout=_SECONDS_BETWEEN_POLLS)

    def _has_room(self, size: Size) -> bool:
        return any(node.holds(size) for node in self._nodes)

    async def _watch_nodes(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
            known = {node.id for node in self._nodes}
            self._nodes = await asyncio.to_thread(nodes.alive)
            for lost in known - {node.id for node in self._nodes}:
                _log.debug("the node %s is lost, and %d are left", lost, len(self._nodes))
                self._lost_nodes.add(lost)

    async def _serve(self) -> None:
        while True:
            for request_id, attempt_id, request in await self._queue.take.remote():
                self._start(self._answer(request_id, attempt_id, request))

    async def _answer(self, request_id: int, attempt_id: int, request: bytes) -> None:
        attempt = self._attempts.get(attempt_id)
        reply = await attempt.answer(request) if attempt else GIVEN_UP
        if len(reply) <= SMALL_BYTES:
            self._queue.answer.remote(request_id, reply)
        else:
            # Ray copies a large argument to its object store before it returns.
            await asyncio.to_thread(self._queue.answer.remote, request_id, reply)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


def _problem_in(check: asyncio.Future[str | None]) -> str | None:
    error = check.exception()
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = str(error).strip().rpartition("\n")[2]
        return f"Proctor does not run there ({cause}). Install it in the Python that runs Ray."
    return None if error else check.result()


def _run_on(node: Node, function: Any, *arguments: object) -> asyncio.Future[Any]:
    return _future_of(function.options(**nodes.pinned_to(node.id)).remote(*arguments))


def _future_of(task: Any) -> asyncio.Future[Any]:
    ended: asyncio.Future[Any] = asyncio.wrap_future(task.future())
    # Or asyncio would print the error of each task that was given up.
    ended.add_done_callback(lambda done: done.cancelled() or done.exception())
    return ended
