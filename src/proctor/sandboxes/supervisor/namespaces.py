"""Joining the namespaces that bubblewrap has made, with no more rights than it gives its own command.

Only the supervisor's children enter the PID namespace, so no command can see, trace or signal the supervisor.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import fcntl
import os
import select
import sys
import time
from collections.abc import Callable

from .caps import OWN_PROCESSES, Caps, sandbox_pids
from .processes import HOST_PROC, LIBC, SECONDS_BETWEEN_KILLS, reaped

# The sandbox's first process, which commands cannot kill. `wait` reaps orphans, and `read` fails once the supervisor
# has gone. Killing from inside takes all processes at once, so that none can fork its way out.
_FIRST_PROCESS = b"""
[ $$ = 1 ] || exit
trap '' INT; trap 'kill -9 -1' VTALRM
exec 3<&0; echo; exec >/dev/null 2>&1
until read -r _ <&3 & wait $!; [ $? = 1 ]; do :; done
"""
_KINDS = ("mnt", "net", "ipc", "uts", "cgroup", "pid", "user")
_SECONDS_TO_END = 10
_INFO_FD = 3
_NS_GET_USERNS = 0xB701
_PR_SET_DUMPABLE, _PR_CAPBSET_READ, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 23, 24, 38
_CAPABILITY_VERSION = 0x20080522
_CAPABILITY_HEADER, _NO_CAPABILITIES = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()

if HOST_PROC is not None:
    # Looked up here, so that no fork has to.
    _setns, _prctl, _capset = LIBC.setns, LIBC.prctl, LIBC.capset
    _CAPABILITIES = [number for number in range(64) if _prctl(_PR_CAPBSET_READ, number, 0, 0, 0) >= 0]
    _OWN = {kind: os.stat(path).st_ino for kind in _KINDS if os.path.exists(path := f"/proc/self/ns/{kind}")}


class Namespaces:
    """Where commands run in bubblewrap."""

    seconds_between_polls: float | None = 0.1

    def __init__(self) -> None:
        self.groups: set[int] = set()
        self._bubblewrap = self._first = 0

    def enter(self, line: list[bytes], control: int) -> None:
        """Start bubblewrap and join its sandbox. The wait for it ends if the control socket does."""
        self._lifeline, far_end = _socket.socketpair()
        info, far_info = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, far_end.fileno(), stream) for stream in range(3)]
        actions.append((os.POSIX_SPAWN_DUP2, far_info, _INFO_FD))
        line += [b"--info-fd", b"%d" % _INFO_FD, b"/bin/sh", b"-c", _FIRST_PROCESS]
        self._bubblewrap = os.posix_spawn(line[0], line, {}, file_actions=actions, setpgroup=0)
        far_end.close()
        os.close(far_info)
        # Complaints come before the empty line, or in its place.
        said = b"\n"
        while not said.endswith(b"\n\n"):
            if control in select.select([control, self._lifeline.fileno()], [], [])[0]:
                raise OSError("it was stopped")
            if not (piece := self._lifeline.recv(4096)):
                raise OSError(said.decode(errors="replace").strip() or "bubblewrap ended with no message")
            said += piece
        self._first = int(os.read(info, 4096).partition(b'"child-pid":')[2].split()[0].rstrip(b","))
        os.close(info)
        # From here on, an import would search folders that commands can write to.
        sys.meta_path.clear()
        _join(self._first)
        _drop_privileges()

    def limit(self, most_processes: int, most_bytes: int) -> None:
        self._caps = Caps(most_processes, most_bytes)

    def passed_cap(self) -> bytes:
        return self._caps.passed()

    def is_intact(self) -> bool:
        # A process gives up its root before the kernel kills the rest of its PID namespace.
        return os.path.exists("/proc/1/root")

    def end_commands(self, reap: Callable[[], None]) -> None:
        doomed, deadline = sandbox_pids() - {1}, time.monotonic() + _SECONDS_TO_END
        os.kill(self._first, _signal.SIGVTALRM)
        # The dying still count and write, which would be held against the next command.
        while len(left := sandbox_pids()) != OWN_PROCESSES or left & doomed:
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(SECONDS_BETWEEN_KILLS)
            reap()
        self._caps.passed()

    def close(self) -> None:
        """End the first process, and so all others. Bubblewrap outlives them."""
        try:
            # Once bubblewrap has ended, these ids may be another process's.
            if self._bubblewrap and not os.waitpid(self._bubblewrap, os.WNOHANG)[0]:
                # While it starts, its whole group: its child would wait for it for ever.
                os.kill(self._first or -self._bubblewrap, _signal.SIGKILL)
        except (ChildProcessError, ProcessLookupError):
            pass
        reaped(0)


def _join(pid: int) -> None:
    handles = {kind: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in _OWN}
    root = os.stat(f"/proc/{pid}/root")
    # For an ordinary user, bubblewrap runs its command in a second user namespace, inside the one that owns the rest.
    owner = fcntl.ioctl(handles["mnt"], _NS_GET_USERNS)
    current = _OWN.copy()
    for kind, handle in (("user", owner), *handles.items()):
        if (wanted := os.fstat(handle).st_ino) != current[kind]:
            _check(_setns(handle, 0), f"joining its {kind} namespace")
            current[kind] = wanted
        os.close(handle)
    if not os.path.samestat(os.stat("/"), root):
        raise OSError("joining its mount namespace gave another root")


def _drop_privileges() -> None:
    for capability in _CAPABILITIES:
        _check(_prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0), "dropping a capability")
    _check(_capset(_CAPABILITY_HEADER, _NO_CAPABILITIES), "dropping capabilities")
    _check(_prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbidding new privileges")
    # Until it has started its program, a child has this process's memory and files, and other commands can see it.
    _check(_prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0), "forbidding tracing")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(f"{what} failed: {os.strerror(ctypes.get_errno())}")
