"""Serves Proctor's requests for one sandbox.

Each request is one byte on the control socket with file descriptors, the first being the request's own channel.
`L` is answered on it with a listening socket. `T` is answered with both ends of a new terminal. `R` also brings stdin,
stdout and stderr; its channel carries the command, then any byte as an order to kill, and is answered with the exit
code. `E` comes alone, and ends every command.

The supervisor sends lines: its process id, then `ready` or `!` and a reason, and later the name of a cap before it
ends every command for passing it.
"""

import fcntl
import marshal
import os
import select
import signal
import socket
import subprocess
import termios
from contextlib import suppress
from typing import Any, NamedTuple

from .namespaces import Namespaces
from .processes import Host, kill_tree

_MARK = b"PROCTOR_COMMAND_ID"
_NOT_FOUND = 127


class _Running(NamedTuple):
    process: "subprocess.Popen[bytes]"
    channel: int
    mark: bytes


class Supervisor:
    def __init__(self, control: socket.socket, place: Host | Namespaces) -> None:
        self._control = control
        self._place = place
        self._running: dict[int, _Running] = {}
        self._started = 0

    def serve(self) -> None:
        """Serve until the control socket ends."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._control.send(b"ready\n")
        while True:
            handles = [self._control.fileno(), woken, *(command.channel for command in self._running.values())]
            ready = select.select(handles, [], [], self._place.seconds_between_polls)[0]
            if cap := self._place.passed_cap():
                self._control.send(cap + b"\n")
                self._place.end_commands(self._reap)
            for pid, command in self._running.items():
                if command.channel in ready:
                    kill_tree({pid}, {pid}, _MARK + b"=" + command.mark)
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if self._control.fileno() in ready and not self._answer():
                return

    def _answer(self) -> bool:
        order, handles, _, _ = socket.recv_fds(self._control, 1, 4)
        if order == b"E":
            self._place.end_commands(self._reap)
        elif order == b"L":
            _hand_over(handles[0], [socket.create_server(("127.0.0.1", 0), backlog=128).detach()])
        elif order == b"T":
            _hand_over(handles[0], list(os.openpty()))
        elif order:
            self._start(handles[0], handles[1:])
        return bool(order)

    def _start(self, channel: int, streams: list[int]) -> None:
        self._started += 1
        mark = b"%d" % self._started
        try:
            choices, variables = receive(channel)
            if process := _spawn(choices, {**variables, _MARK: mark}, streams):
                self._running[process.pid] = _Running(process, channel, mark)
                self._place.groups.add(process.pid)
            else:
                _finish(channel, _NOT_FOUND)
        except (OSError, EOFError):
            os.close(channel)
        finally:
            for stream in streams:
                os.close(stream)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                command = self._running.pop(ended[0], None)
                # The end of the sandbox itself must not pass for the outcome of a command.
                if (not command or code == -signal.SIGKILL) and not self._place.is_intact():
                    raise EOFError
                if command:
                    command.process.returncode = code
                    _finish(command.channel, code if code >= 0 else 128 - code)


def receive(handle: int) -> Any:
    """Read one value that Proctor has marshalled, after its length."""
    return marshal.loads(_read_exactly(handle, int.from_bytes(_read_exactly(handle, 4))))


def _spawn(
    choices: list[list[bytes]], variables: dict[bytes, bytes], streams: list[int]
) -> "subprocess.Popen[bytes] | None":
    """Start the first of the command lines whose program can run. If none can, say why on its stderr."""
    stdin, stdout, stderr = streams
    # A function to call costs a fork, where otherwise the child borrows this process's memory.
    prepare = _take_terminal if os.isatty(stdin) else None
    for argv in choices:
        try:
            return subprocess.Popen(
                argv, -1, None, stdin, stdout, stderr, prepare, env=variables, start_new_session=True
            )
        except OSError as error:
            if error.filename is None:
                raise
            complaint = b"%s: %s\n" % (argv[0], os.fsencode(error.strerror or ""))
    os.write(stderr, complaint)
    return None


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _finish(channel: int, code: int) -> None:
    with suppress(OSError):
        os.write(channel, bytes([code]))
    os.close(channel)


def _hand_over(channel: int, handles: list[int]) -> None:
    with socket.socket(fileno=channel) as reply, suppress(OSError):
        socket.send_fds(reply, [b"+"], handles)
    for handle in handles:
        os.close(handle)


def _read_exactly(handle: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := os.read(handle, size - len(data))):
            raise EOFError
        data += piece
    return data
