"""A local worker: a process that runs many attempts at a time, and writes their files itself."""

import asyncio
import ctypes
import gc
import itertools
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import import_module
from typing import Any

from proctor.core.errors import Fault, RunStopped
from proctor.core.logs import TrialLogger, logging_as
from proctor.core.resources import Resources
from proctor.gateway.guards import Budget
from proctor.runner.workers.channel import Channel, Disconnected
from proctor.runner.workers.local import messages
from proctor.runner.workers.protocol import WorkerResult
from proctor.runner.workers.remote_services import RemoteBudget, RemoteThrottles
from proctor.store.directory import RunDirectory
from proctor.trial.faults import explain
from proctor.trial.run import run_attempt
from proctor.trial.spec import Services, TrialSpec

_PR_SET_PDEATHSIG = 1
_READ_BYTES = 1 << 16

_log = TrialLogger(__name__)


def main(handle: int, driver: int) -> None:
    """Serve the driver at the other end of a socket, until it closes that."""
    if sys.platform == "linux":
        # A worker that is busy or stopped would not see the socket close, and could write into a resumed run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != driver:
        # The driver was killed while this process started, and the attempts that wait in the socket are void.
        return
    os.set_inheritable(handle, False)
    # It is slow to import, and would otherwise hold up the first trials.
    import_module("proctor.gateway.remote")
    gc.enable()
    gc.freeze()
    asyncio.run(_Worker(socket.socket(fileno=handle)).serve())


class _Worker:
    _setup: messages.Setup
    _directory: RunDirectory

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._inbox = messages.Inbox()
        self._stack = AsyncExitStack()
        self._resources = Resources(self._stack)
        self._fields: dict[str, dict[str, Any]] = {}
        self._attempts: dict[int, asyncio.Task[WorkerResult | None]] = {}
        self._closing: list[asyncio.Task[None]] = []
        self._replies: dict[int, Future[bytes]] = {}
        self._request_ids = itertools.count()
        self._takes_slots = False
        self._closed = asyncio.Event()

    async def serve(self) -> None:
        self._send(messages.Ready())
        asyncio.get_running_loop().add_reader(self._connection, self._receive_waiting)
        async with self._stack:
            await self._closed.wait()
            await asyncio.gather(*self._closing)

    def _send(self, message: messages.ToDriver) -> None:
        data = messages.framed(message)
        with self._sending, suppress(ConnectionError):
            self._connection.sendall(data)

    def _receive_waiting(self) -> None:
        # A blocking call may have read the data since the event loop saw it.
        with suppress(BlockingIOError):
            self._receive(socket.MSG_DONTWAIT)

    def _receive_until(self, reply: Future[bytes]) -> None:
        while not reply.done():
            self._receive()
            if self._closed.is_set():
                raise Disconnected("the driver is gone")

    def _receive(self, flags: int = 0) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._connection.recv(_READ_BYTES, flags)
        if not data:
            if self._attempts:
                # The driver was killed. Its run is no longer locked, so nothing more may be written there.
                os._exit(1)
            asyncio.get_running_loop().remove_reader(self._connection)
            self._closed.set()
        for message in self._inbox.add(data):
            self._handle(message)

    def _handle(self, message: messages.ToWorker) -> None:
        match message:
            case messages.Start(attempt_id, variant, changed, task):
                fields = self._fields[variant] = self._fields.get(variant, {}) | changed
                self._attempts[attempt_id] = asyncio.create_task(self._attempt(attempt_id, fields, task))
                self._attempts[attempt_id].add_done_callback(partial(self._end, attempt_id))
            case messages.Reply(request_id, data):
                self._replies.pop(request_id).set_result(data)
            case messages.Dismiss(attempt_id):
                if attempt := self._attempts.get(attempt_id):
                    attempt.cancel()
            case messages.TakeSlots():
                self._takes_slots = True
            case messages.CloseResources(start):
                self._closing.append(asyncio.create_task(self._resources.close_under(*start)))
            case messages.Secrets(variables, scrubbed):
                for name in os.environ.keys() - variables.keys():
                    del os.environ[name]
                os.environ.update(variables)
                self._directory.add_secrets(scrubbed)
            case messages.Setup():
                self._setup, self._directory = message, RunDirectory(message.run)
                gc.set_threshold(*message.gc_thresholds)
                logger = logging.getLogger("proctor")
                logger.setLevel(message.log_level)
                logger.addHandler(_Forwarding(self._send))

    async def _attempt(self, attempt_id: int, fields: dict[str, Any], task: bytes) -> WorkerResult | None:
        try:
            spec = TrialSpec.model_construct(**fields, task=pickle.loads(task))
        except Exception as error:
            _log.debug("a worker cannot load a task: %r", error)
            return None
        channel = Channel(partial(self._ask, attempt_id), self._receive_until)
        # Without a cap, the budget has nothing to refuse, and nothing reads its total.
        budget = RemoteBudget(channel) if self._setup.has_cost_cap else Budget(None)
        throttles = RemoteThrottles(channel, lambda: self._takes_slots)
        services = Services(self._resources, self._setup.scratch, budget, throttles, os.environ)
        journal = self._directory.attempt(spec.key, spec.attempt)
        try:
            with logging_as(spec.label), journal.in_use():
                return await run_attempt(spec, journal, services)
        except RunStopped as stopped:
            return stopped
        except Exception as error:
            return explain(error, journal)

    def _end(self, attempt_id: int, attempt: asyncio.Task[WorkerResult | None]) -> None:
        del self._attempts[attempt_id]
        try:
            self._send(messages.Ended(attempt_id, Fault("dismissed") if attempt.cancelled() else attempt.result()))
        except Exception as error:
            # The driver would otherwise wait for ever.
            self._send(messages.Ended(attempt_id, RunStopped(f"a worker failed: {error}")))

    def _ask(self, attempt_id: int, request: bytes) -> Future[bytes]:
        request_id = next(self._request_ids)
        reply = self._replies[request_id] = Future()
        self._send(messages.Ask(request_id, attempt_id, request))
        return reply


class _Forwarding(logging.Handler):
    """Passes each line to the driver, whose host decides where it is shown."""

    def __init__(self, send: Callable[[messages.Logged], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(messages.Logged(record.name, record.levelno, self.format(record)))
