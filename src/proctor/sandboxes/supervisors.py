"""Proctor's side of `supervisor/`: the process that forks supervisors, and the connection to each."""

import asyncio
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Self

from proctor.core.errors import Fault

_MAIN = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); from supervisor.server import main; main()"
_SECONDS_TO_END = 10


def packed(*values: Any) -> bytes:
    data = marshal.dumps(values)
    return len(data).to_bytes(4) + data


def _refusal(said: bytes) -> OSError:
    return OSError(said.removeprefix(b"!").decode(errors="replace").strip() or "its supervisor ended")


class Server:
    """The process that forks supervisors. It is started when first needed, and again if it has been killed."""

    def __init__(self, interpreter: Callable[[], AbstractContextManager[str]]) -> None:
        self._interpreter = interpreter
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._starting:
            await asyncio.gather(self._starting, return_exceptions=True)
        self._close()

    async def fork(self) -> socket.socket:
        """Return the control socket of a new supervisor."""
        if not self._starting or (self._starting.done() and not self._is_running()):
            self._starting = asyncio.create_task(asyncio.to_thread(self._start))
        await asyncio.shield(self._starting)
        return self._fork()

    def rehearse(self, request: bytes) -> None:
        """Start, open one sandbox and end again, without an event loop. Raise `OSError` if any of that fails."""
        self._start()
        try:
            with self._fork() as control, control.makefile("rb") as answer:
                control.sendall(request)
                answer.readline()
                if (line := answer.readline()) != b"ready\n":
                    raise _refusal(line + answer.read())
                control.shutdown(socket.SHUT_WR)
                answer.read()
        finally:
            self._close()

    def _is_running(self) -> bool:
        return self._running is not None and self._running[0].poll() is None

    def _start(self) -> None:
        self._close()
        requests, far_end = socket.socketpair()
        with requests, far_end, requests.makefile("rb") as answer, self._interpreter() as program:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _MAIN],
                executable=program,
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=far_end.fileno(),
                cwd="/",
                env={},
                start_new_session=True,
            )
            far_end.close()
            # Warnings may come first, and an error comes in its place.
            said = b""
            while (byte := answer.read(1)) != b"\0":
                if not byte:
                    process.wait()
                    raise _refusal(said)
                said += byte
            self._running = process, requests.dup()

    def _fork(self) -> socket.socket:
        control, far_end = socket.socketpair()
        # If the server has just ended, so does the control socket, and that is reported.
        with far_end, suppress(ConnectionError):
            if self._running:
                socket.send_fds(self._running[1], [b"S"], [far_end.fileno()])
        return control

    def _close(self) -> None:
        """End the server. The supervisors that it has forked go on."""
        if self._running:
            (process, requests), self._running = self._running, None
            # A fork of the host program may hold the socket too, so closing would not be enough.
            with requests, suppress(OSError):
                requests.shutdown(socket.SHUT_WR)
            process.wait()


class Supervisor:
    """The connection to one sandbox's supervisor. `on_cap` gets the name of each cap that commands pass."""

    def __init__(self, control: socket.socket, on_cap: Callable[[str], None]) -> None:
        self._control = control
        self._on_cap = on_cap
        self._pid: int | None = None
        self._unread = b""
        self._answered, self._ended = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(control.fileno(), self._read)

    async def open(self, request: bytes) -> None:
        """Have it open the sandbox, or raise `OSError` with the reason."""
        with suppress(ConnectionError):
            self._control.sendall(request)
        await self._answered.wait()
        if self._ended.is_set():
            raise _refusal(self._unread)

    def request(self, order: bytes, handles: Sequence[int] = ()) -> socket.socket:
        """Send an order, and return the channel for the rest of it."""
        channel, far_end = socket.socketpair()
        with far_end:
            try:
                socket.send_fds(self._control, [order], [far_end.fileno(), *handles])
            except OSError as error:
                channel.close()
                raise Fault(f"the sandbox has ended: {error.strerror}") from error
        channel.setblocking(False)
        return channel

    def end_commands(self) -> None:
        with suppress(OSError):
            self._control.send(b"E")

    async def aclose(self) -> None:
        """Have it end every process, and wait for that."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        overdue = self._loop.call_later(_SECONDS_TO_END, self._kill)
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            # The caller is about to remove the folders that the processes work in.
            await self._ended.wait()
            raise
        finally:
            overdue.cancel()
            self._end()
            self._control.close()

    def _kill(self) -> None:
        if self._pid and not self._ended.is_set():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._end()

    def _read(self) -> None:
        try:
            data = self._control.recv(4096)
        except OSError:
            data = b""
        if not data:
            self._end()
        self._unread += data
        # A reason for not starting may have several lines, and is the last thing said.
        while b"\n" in self._unread and not self._unread.startswith(b"!"):
            line, _, self._unread = self._unread.partition(b"\n")
            if line.isdigit():
                self._pid = int(line)
            elif line == b"ready":
                self._answered.set()
            else:
                self._on_cap(line.decode())

    def _end(self) -> None:
        if not self._ended.is_set():
            self._loop.remove_reader(self._control.fileno())
            self._answered.set()
            self._ended.set()
