"""Finding and killing the processes that commands have started."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

LIBC = ctypes.CDLL(None, use_errno=True)
SECONDS_BETWEEN_KILLS = 0.002
_PR_SET_CHILD_SUBREAPER = 36
# Opened early, since a sandbox's own /proc gives its processes other ids than those that the supervisor knows.
HOST_PROC = os.open("/proc", os.O_RDONLY) if sys.platform == "linux" else None

Table = dict[int, tuple[int, int]]
"""Each live process's parent and group."""


class Host:
    """Where commands run without isolation."""

    seconds_between_polls: float | None = None

    def __init__(self) -> None:
        self.groups: set[int] = set()
        if sys.platform == "linux":
            # Orphans then become this process's children.
            LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def passed_cap(self) -> bytes:
        return b""

    def is_intact(self) -> bool:
        return True

    def end_commands(self, reap: Callable[[], None]) -> None:
        kill_tree({os.getpid()}, set() if sys.platform == "linux" else self.groups, None)
        reap()

    def close(self) -> None:
        self.end_commands(lambda: None)
        reaped()


def reaped(flags: int = os.WNOHANG) -> list[tuple[int, int]]:
    """Reap the children that have ended, and return their ids and exit codes. With no flags, wait for all."""
    found = []
    try:
        while (ended := os.waitpid(-1, flags))[0]:
            found.append((ended[0], os.waitstatus_to_exitcode(ended[1])))
    except ChildProcessError:
        pass
    return found


def kill_tree(roots: set[int], groups: set[int], mark: bytes | None) -> None:
    """Kill the roots, the process groups, whatever bears the mark, and all their descendants."""
    for _ in range(1000):
        table = _processes()
        own = _descendants({os.getpid()}, table)
        doomed = roots | {pid for pid, (_, group) in table.items() if group in groups}
        doomed |= {pid for pid in own if mark and mark in read(f"{pid}/environ", HOST_PROC).split(b"\0")}
        doomed = (_descendants(doomed, table) & table.keys()) - {os.getpid()}
        if not doomed:
            return
        for pid in doomed:
            with suppress(OSError):
                os.kill(pid, _signal.SIGKILL)
        time.sleep(SECONDS_BETWEEN_KILLS)


def read(path: str, folder: int | None = None) -> bytes:
    """Return a file of /proc, or nothing if its process has gone."""
    data, handle = b"", None
    try:
        handle = os.open(path, os.O_RDONLY, dir_fd=folder)
        while piece := os.read(handle, 8192):
            data += piece
    except OSError:
        data = b""
    if handle is not None:
        os.close(handle)
    return data


def _descendants(roots: set[int], table: Table) -> set[int]:
    found = set(roots)
    while children := {pid for pid, (parent, _) in table.items() if parent in found} - found:
        found |= children
    return found


def _processes() -> Table:
    if HOST_PROC is None:
        with os.popen("exec ps -axo pid=,ppid=,pgid=,stat=,comm=") as listing:
            rows = [line.split() for line in listing]
        return {int(r[0]): (int(r[1]), int(r[2])) for r in rows if r[3][0] != "Z" and r[-1] != "ps"}
    # Other supervisors share the first handle's place in the listing.
    folder = os.open(".", os.O_RDONLY, dir_fd=HOST_PROC)
    try:
        pids = list(filter(str.isdigit, os.listdir(folder)))
    finally:
        os.close(folder)
    facts = {int(pid): read(f"{pid}/stat", HOST_PROC).rpartition(b")")[2].split() for pid in pids}
    return {pid: (int(fields[1]), int(fields[2])) for pid, fields in facts.items() if fields and fields[0] != b"Z"}
