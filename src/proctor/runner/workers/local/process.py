"""The driver's handle on one local worker."""

import asyncio
import itertools
import logging
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import Any

from proctor.runner.workers.local import messages
from proctor.runner.workers.protocol import WorkerResult
from proctor.runner.workers.remote_attempt import GIVEN_UP, SECONDS_TO_CLEAN_UP, RemoteAttempt
from proctor.trial.spec import TrialSpec

# A new interpreter neither inherits the host's threads, as a fork would, nor runs the host's __main__ again.
_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; "
    "from proctor.runner.workers.local.worker import main; main(*map(int, sys.argv[1:3]))"
)
_SHARED_FIELDS = tuple(TrialSpec.model_fields.keys() - {"task"})


class WorkerProcess(asyncio.Protocol):
    """Starts a worker, sends it attempts, and answers their requests."""

    _process: asyncio.subprocess.Process
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.is_ready = False
        """Whether it has started. Until then it has begun none of the attempts that it was sent."""
        self.is_connected = True
        self.attempts: dict[int, tuple[RemoteAttempt, asyncio.Future[WorkerResult | None]]] = {}
        self._attempt_ids = itertools.count()
        self._inbox = messages.Inbox()
        self._sent_fields: dict[str, dict[str, Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Start the process. Raises `OSError` if that fails."""
        ours, theirs = socket.socketpair()
        line = (sys.executable, "-P", "-c", _PROGRAM, *map(str, (theirs.fileno(), os.getpid(), *sys.path)))
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(ours)
            # In a session of its own it gets no Ctrl-C, so the driver decides how its attempts end.
            self._process = await asyncio.create_subprocess_exec(
                *line, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
            self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)
            on_failure.pop_all()

    def send(self, message: messages.ToWorker) -> None:
        if self.is_connected:
            self._transport.write(messages.framed(message))

    async def run(self, spec: TrialSpec, task: bytes, attempt: RemoteAttempt) -> WorkerResult | None:
        """Have an attempt run, and return its result, if the worker gives one. It writes no file after that."""
        attempt_id, name = next(self._attempt_ids), spec.variant.name
        sent = self._sent_fields.setdefault(name, {})
        # Most of a spec is the same in all the trials of a variant, and pickling it would cost more than the rest.
        fields = ((key, getattr(spec, key)) for key in _SHARED_FIELDS)
        changed = {key: new for key, new in fields if key not in sent or (sent[key] is not new and sent[key] != new)}
        self.send(messages.Start(attempt_id, name, changed, task))
        sent |= changed
        ended: asyncio.Future[WorkerResult | None] = asyncio.get_running_loop().create_future()
        self.attempts[attempt_id] = attempt, ended
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            self.send(messages.Dismiss(attempt_id))
            await asyncio.wait([ended], timeout=SECONDS_TO_CLEAN_UP)
            raise
        finally:
            del self.attempts[attempt_id]
            if not ended.done():
                self._kill()

    async def wait(self) -> int:
        """Wait for the process to end, end the attempts that it had, and return its exit code."""
        code = await self._process.wait()
        self.is_connected = False
        self._transport.abort()
        for _, ended in self.attempts.values():
            if not ended.done():
                ended.set_result(None)
        return code

    def close(self) -> None:
        """Tell the worker to release its resources and end. It is killed if it has none yet, or takes too long."""
        # A fork of the host may hold the socket too, so closing it would not be enough.
        with suppress(OSError):
            self._transport.write_eof()
        self.is_connected = False
        asyncio.get_running_loop().call_later(SECONDS_TO_CLEAN_UP if self.is_ready else 0, self._kill)

    def data_received(self, data: bytes) -> None:
        for message in self._inbox.add(data):
            match message:
                case messages.Ended(attempt_id, result):
                    if attempt_id in self.attempts:
                        self.attempts[attempt_id][1].set_result(result)
                case messages.Ask():
                    self._answering.add(task := asyncio.create_task(self._answer(message)))
                    task.add_done_callback(self._answering.discard)
                case messages.Logged(logger, level, text):
                    logging.getLogger(logger).log(level, "%s", text)
                case messages.Ready():
                    self.is_ready = True

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_connected = False

    async def _answer(self, ask: messages.Ask) -> None:
        found = self.attempts.get(ask.attempt_id)
        self.send(messages.Reply(ask.request_id, await found[0].answer(ask.data) if found else GIVEN_UP))

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
