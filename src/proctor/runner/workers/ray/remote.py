"""The tasks and the actor that run on the cluster's nodes."""

import asyncio
import itertools
from concurrent.futures import Future
from functools import cache
from typing import Any

import ray

from proctor.runner.workers.channel import Channel
from proctor.runner.workers.ray import worker
from proctor.runner.workers.ray.requirements import Requirements, unmet_reason
from proctor.sandboxes import SANDBOXES


class RequestQueue:
    """An actor that passes requests to the driver and replies back, since Ray cannot call a driver.

    It belongs to the driver and dies with it, and it never reads what it passes on.
    """

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[int, int, bytes]] = asyncio.Queue()
        self._replies: dict[int, asyncio.Future[bytes]] = {}
        self._request_ids = itertools.count()

    async def ask(self, attempt_id: int, request: bytes) -> bytes:
        request_id = next(self._request_ids)
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((request_id, attempt_id, request))
        return await self._replies[request_id]

    async def take(self) -> list[tuple[int, int, bytes]]:
        first = await self._requests.get()
        return [first, *(self._requests.get_nowait() for _ in range(self._requests.qsize()))]

    async def answer(self, request_id: int, reply: bytes) -> None:
        self._replies.pop(request_id).set_result(reply)


def prepare_node(run_id: str, required: Requirements, remove_orphans: bool) -> str | None:
    """Return what this node lacks. If that is nothing, remove what a killed run left here, when asked to."""
    reason = unmet_reason(required)
    if not reason and remove_orphans and required.sandbox:
        asyncio.run(SANDBOXES.load(required.sandbox).remove_orphans(run_id))
    return reason


def clear_node(run_id: str) -> None:
    worker.remove_files(run_id, _node_id())


def run_attempt(run_id: str, required: Requirements, queue: Any, attempt_id: int) -> None:
    """Run one attempt. Its result and its errors go through the queue, so Ray logs none of them."""

    def send(request: bytes) -> Future[bytes]:
        # Not ray.get, during which Ray would lend this trial's CPUs to another.
        reply: Future[bytes] = queue.ask.remote(attempt_id, request).future()
        return reply

    _worker(run_id).run(Channel(send), required, tuple(map(str, ray.get_gpu_ids())))


@cache
def _worker(run_id: str) -> worker.Worker:
    """Return this process's worker, as Ray gives a process one task after another."""
    return worker.Worker(run_id, _node_id())


def _node_id() -> str:
    return str(ray.get_runtime_context().get_node_id())
