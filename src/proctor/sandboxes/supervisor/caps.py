"""The caps on a sandbox's processes and on its files in memory. /proc is the sandbox's own here."""

import os
import resource

from .processes import read

OWN_PROCESSES = 2
"""The sandbox's first process and its child."""
_SPARE_PROCESSES = 16
_RELEASE = [int(part) for part in os.uname().release.replace("-", ".").split(".")[:2] if part.isdigit()]


class Caps:
    """Checks one sandbox's caps. It counts processes, since the kernel's limit does not bind root."""

    def __init__(self, most_processes: int, most_bytes: int) -> None:
        # One of the sandbox's own processes counts, as in a container.
        self._most_processes = most_processes + OWN_PROCESSES - 1
        self._most_bytes = most_bytes
        self._count, self._last_pid = OWN_PROCESSES, _last_pid()
        self._bytes = 0
        mounts = [line.split() for line in read("/proc/1/mountinfo").splitlines() if b" - tmpfs " in line]
        # Of the host's own tmpfs a sandbox gets only folders. Its root is a folder too, but of bubblewrap's.
        self._in_memory = [m[4] for m in mounts if b"/" in (m[3], m[4]) and m[5].startswith(b"rw")]
        _limit_processes(self._most_processes + _SPARE_PROCESSES)

    def passed(self) -> bytes:
        """Return the notice for a cap that has been passed, if any."""
        if self._has_too_many_processes():
            return b"processes"
        # Only growth counts, so that a later command can clean up.
        before, self._bytes = self._bytes, sum(map(_bytes_in, self._in_memory))
        return b"shared_memory" if self._bytes >= self._most_bytes and self._bytes > before else b""

    def _has_too_many_processes(self) -> bool:
        # Counting is slow, and needless until the machine has given out enough ids since the last count.
        last_pid = _last_pid()
        if 0 <= last_pid - self._last_pid <= self._most_processes - self._count:
            return False
        pids = sandbox_pids()
        self._last_pid = last_pid
        self._count = len(pids) if len(pids) > self._most_processes else sum(map(_threads, pids))
        return self._count > self._most_processes


def sandbox_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _last_pid() -> int:
    return int((read("/proc/loadavg").split() or [b"0"])[-1])


def _limit_processes(most: int) -> None:
    """Set RLIMIT_NPROC, where the kernel counts this user namespace alone and not all that the user runs."""
    if _RELEASE >= [5, 14] and read("/proc/1/uid_map").split()[-1:] == [b"1"]:
        given = resource.getrlimit(resource.RLIMIT_NPROC)
        soft, hard = (most if each == resource.RLIM_INFINITY else min(each, most) for each in given)
        resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


def _threads(pid: int) -> int:
    try:
        return max(os.stat(f"/proc/{pid}/task").st_nlink - 2, 1)
    except OSError:
        return 0


def _bytes_in(mount: bytes) -> int:
    try:
        disk = os.statvfs(mount)
    except OSError:
        return 0
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize
