"""Serves Proctor's requests for one sandbox.

Each request is one byte on the control socket with file descriptors, the first being the request's own channel.
`L` is answered on it with a listening socket. `T` is answered with both ends of a new terminal. `R` also brings stdin,
stdout and stderr; its channel carries the command, then any byte as an order to kill, and is answered with the exit
code. `E` comes alone, and ends every command.

The supervisor sends lines: its process id, then `ready` or `!` and a reason, and later the name of a cap before it
ends every command for passing it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select

from .messages import answer, receive_order, receive_values
from .namespaces import Namespaces
from .processes import Host, kill_tree, reaped
from .spawning import spawn

_MARK = b"PROCTOR_COMMAND_ID"
_PROCTOR = os.getppid()


class Supervisor:
    def __init__(self, control: _socket.socket, place: Host | Namespaces) -> None:
        self._control = control
        self._place = place
        self._running: dict[int, tuple[int, bytes]] = {}
        """The channel and the mark of each command, by its process id."""
        self._started = 0

    def serve(self) -> None:
        """Serve until the control socket ends."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        control = self._control.fileno()
        os.write(control, b"ready\n")
        while True:
            channels = [channel for channel, _ in self._running.values()]
            ready = select.select([control, woken, *channels], [], [], self._place.seconds_between_polls)[0]
            if not ready:
                # This raises once Proctor has gone, even if a fork of it keeps the control socket open.
                os.kill(_PROCTOR, 0)
            if ready != [control] and (cap := self._place.passed_cap()):
                os.write(control, cap + b"\n")
                self._place.end_commands(self._reap)
            for pid, (channel, mark) in self._running.items():
                if channel in ready:
                    kill_tree({pid}, {pid}, _MARK + b"=" + mark)
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if control in ready and not self._take_order():
                return

    def _take_order(self) -> bool:
        order, handles = receive_order(self._control)
        if order == b"R":
            self._start(handles[0], handles[1:])
        elif order == b"E":
            self._place.end_commands(self._reap)
        elif order == b"T":
            answer(handles[0], 0, *os.openpty())
        elif order == b"L":
            listener = _socket.socket()
            listener.bind(("127.0.0.1", 0))
            listener.listen(128)
            answer(handles[0], 0, listener.detach())
        return bool(order)

    def _start(self, channel: int, streams: list[int]) -> None:
        self._started += 1
        try:
            choices, variables = receive_values(channel)
            variables[_MARK] = mark = b"%d" % self._started
            pid = spawn(choices, variables, streams)
        except (OSError, EOFError):
            os.close(channel)
        else:
            self._running[pid] = channel, mark
            self._place.groups.add(pid)
        for stream in streams:
            os.close(stream)

    def _reap(self) -> None:
        for pid, code in reaped():
            command = self._running.pop(pid, None)
            # The end of the sandbox itself must not pass for the outcome of a command.
            if (not command or code == -_signal.SIGKILL) and not self._place.is_intact():
                raise EOFError
            if command:
                answer(command[0], code if code >= 0 else 128 - code)
