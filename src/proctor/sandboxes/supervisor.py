"""The first process in a sandbox. It starts commands for Proctor, and ends them all when Proctor goes.

This file runs as a script on Python 3.8 or later, and imports little because every trial pays for it.

Each request is one byte on the control socket with file descriptors, the first being the request's
own channel. `L` is answered on it with a listening socket. `T` is answered with both ends of a new terminal.
`R` also brings stdin, stdout and stderr; its channel carries the command, then any byte as an order to kill,
and is answered with the exit code.
`E` comes alone, and ends every command. Unasked, it sends `P` or `M` before it ends them all for passing
the cap on processes or on files in memory.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import posix as os
import select
import sys

MARK = b"PROCTOR_COMMAND_ID="
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_LOOKS = 0.1
_SPARE_PROCESSES = 16


class LimitWatcher:
    """Keeps the caps in a PID namespace. Root is not bound by the kernel's limit on processes, so they are counted."""

    def __init__(self, most_processes: int, most_bytes: int) -> None:
        self.most_processes = most_processes
        self.most_bytes = most_bytes
        self.count = self.last_pid = 1
        self.bytes = 0
        mounts = [line.split() for line in read_proc(1, "mountinfo").splitlines()]
        # Of the host's own tmpfs a sandbox gets only folders. Its root is a folder too, but of bubblewrap's.
        own = [m for m in mounts if m[-3] == b"tmpfs" and b"/" in (m[3], m[4])]
        self.in_memory = [m[4] for m in own if m[5].startswith(b"rw")]
        limit_processes(most_processes + _SPARE_PROCESSES)

    def poll(self) -> bytes:
        """The notice for a cap that has been passed, if any."""
        if self.has_too_many_processes():
            return b"P"
        # Only growth counts, so that a later command can clean up.
        before, self.bytes = self.bytes, sum(map(bytes_in, self.in_memory))
        return b"M" if self.bytes >= self.most_bytes and self.bytes > before else b""

    def has_too_many_processes(self) -> bool:
        # Counting is slow, and needless until enough ids have been given out since the last count.
        last_pid = int((read_proc("", "loadavg").split() or [b"0"])[-1])
        if 0 <= last_pid - self.last_pid <= self.most_processes - self.count:
            return False
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        self.last_pid = last_pid
        self.count = len(pids) if len(pids) > self.most_processes else sum(map(threads, pids))
        return self.count > self.most_processes


def limit_processes(most: int) -> None:
    """Only where the kernel counts this user namespace alone, and not all that the user runs."""
    import resource

    release = [int(part) for part in os.uname().release.replace("-", ".").split(".")[:2] if part.isdigit()]
    if release >= [5, 14] and read_proc(1, "uid_map").split()[-1:] == [b"1"]:
        given = resource.getrlimit(resource.RLIMIT_NPROC)
        soft, hard = (most if each == resource.RLIM_INFINITY else min(each, most) for each in given)
        resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


def threads(pid: int) -> int:
    try:
        return max(os.stat(f"/proc/{pid}/task").st_nlink - 2, 1)
    except OSError:
        return 0


def bytes_in(mount: bytes) -> int:
    try:
        disk = os.statvfs(mount)
    except OSError:
        return 0
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize


def main(control: _socket.socket, watcher: LimitWatcher | None) -> None:
    if os.getpid() != 1 and sys.platform == "linux":
        import ctypes

        # Orphans then become this process's children, as they do in a PID namespace.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    channels: dict[int, int] = {}
    groups: list[int] = []
    try:
        control.send(b"+")
        while serve(control, woken, channels, groups, watcher):
            pass
    finally:
        # The kernel empties a PID namespace when its first process ends.
        if os.getpid() != 1:
            end_all(groups)
            reap(channels)


def end_all(groups: list[int]) -> None:
    if os.getpid() != 1:
        kill_tree({os.getpid()}, set() if sys.platform == "linux" else set(groups), None)
        return
    try:
        # The namespace's processes, all at once, so that none can fork its way out.
        os.kill(-1, _signal.SIGKILL)
    except ProcessLookupError:
        return


def serve(
    control: _socket.socket, woken: int, channels: dict[int, int], groups: list[int], watcher: LimitWatcher | None
) -> bool:
    patience = _SECONDS_BETWEEN_LOOKS if watcher else None
    ready = select.select([control.fileno(), woken, *channels.values()], [], [], patience)[0]
    if watcher and (notice := watcher.poll()):
        control.send(notice)
        end_all(groups)
        # The dying still count and write, which would be held against the next command.
        reap(channels, 0)
        watcher.poll()
    for pid, channel in channels.items():
        if channel in ready:
            kill_tree({pid}, {pid}, MARK + b"%d" % pid)
    if woken in ready:
        os.read(woken, 4096)
    reap(channels)
    if control.fileno() not in ready:
        return True
    order, extras, _, _ = control.recvmsg(1, _socket.CMSG_SPACE(16))
    if not order:
        return False
    if order == b"E":
        end_all(groups)
        return True
    channel, *streams = handles = list(memoryview(extras[0][2]).cast("i"))
    for handle in handles:
        os.set_inheritable(handle, False)
    if order == b"L":
        listen(channel)
    elif order == b"T":
        answer(channel, os.openpty())
    elif started := spawn(channel, streams):
        channels[started] = channel
        groups.append(started)
    return True


def listen(channel: int) -> None:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(128)
    answer(channel, (listener.detach(),))


def answer(channel: int, handles: tuple[int, ...]) -> None:
    reply, packed = _socket.socket(fileno=channel), b"".join(handle.to_bytes(4, sys.byteorder) for handle in handles)
    reply.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
    for handle in (*handles, reply.detach()):
        os.close(handle)


def spawn(channel: int, streams: list[int]) -> int | None:
    try:
        size = int.from_bytes(read_exactly(channel, 4), "big")
        count, *words = read_exactly(channel, size).split(b"\0")
        pid = os.fork()
        if not pid:
            become(words[: int(count)], words[int(count) :], streams)
    except (OSError, EOFError):
        os.close(channel)
        return None
    finally:
        for stream in streams:
            os.close(stream)
    return pid


def become(argv: list[bytes], variables: list[bytes], streams: list[int]) -> None:
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        if os.isatty(0):
            import fcntl
            import termios

            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(ignored_by_python, _signal.SIG_DFL)
        pairs = (variable.partition(b"=") for variable in [*variables, MARK + b"%d" % os.getpid()])
        execute(argv, {name: value for name, _, value in pairs})
    except OSError as error:
        os.write(2, b"%s: %s\n" % (argv[0], str(error.strerror).encode()))
    finally:
        os._exit(127)


def execute(argv: list[bytes], variables: dict[bytes, bytes]) -> None:
    """As `os.execvpe`, which is slow to import. A program that is there but cannot run gives the error."""
    failures = []
    for folder in [b""] if b"/" in argv[0] else variables[b"PATH"].split(b":"):
        try:
            os.execve(folder + b"/" + argv[0] if folder else argv[0], argv, variables)
        except OSError as error:
            failures.append(error)
    raise min(failures, key=lambda error: isinstance(error, (FileNotFoundError, NotADirectoryError)))


def read_exactly(handle: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = os.read(handle, size - len(data))
        if not piece:
            raise EOFError
        data += piece
    return data


def reap(channels: dict[int, int], flags: int = os.WNOHANG) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, flags)
        except ChildProcessError:
            return
        if not pid:
            return
        if pid in channels:
            channel = channels.pop(pid)
            code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
            try:
                os.write(channel, bytes([code]))
            except OSError:
                continue
            finally:
                os.close(channel)


def kill_tree(roots: set[int], groups: set[int], mark: bytes | None) -> None:
    """Kill the roots, the process groups, whatever bears the mark, and all their descendants."""
    for _ in range(1000):
        table = processes()
        own = descendants({os.getpid()}, table)
        doomed = roots | {pid for pid, (_, group) in table.items() if group in groups}
        doomed |= {pid for pid in own if mark and mark in environment(pid)}
        doomed = (descendants(doomed, table) & table.keys()) - {os.getpid()}
        if not doomed:
            return
        for pid in doomed:
            try:
                os.kill(pid, _signal.SIGKILL)
            except OSError:
                continue
        select.select([], [], [], 0.002)


def descendants(roots: set[int], table: dict[int, tuple[int, int]]) -> set[int]:
    found = set(roots)
    while children := {pid for pid, (parent, _) in table.items() if parent in found} - found:
        found |= children
    return found


def processes() -> dict[int, tuple[int, int]]:
    """Each live process's parent and group."""
    if sys.platform != "linux":
        from os import popen

        with popen("exec ps -axo pid=,ppid=,pgid=,stat=,comm=") as listing:
            rows = [line.split() for line in listing]
        return {int(r[0]): (int(r[1]), int(r[2])) for r in rows if r[3][0] != "Z" and r[-1] != "ps"}
    table = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = read_proc(pid, "stat").rpartition(b")")[2].split()
        if fields and fields[0] != b"Z":
            table[pid] = int(fields[1]), int(fields[2])
    return table


def environment(pid: int) -> list[bytes]:
    return read_proc(pid, "environ").split(b"\0")


def read_proc(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    # With many trials at once its number is above 1023, which `select` refuses.
    lowest = os.dup(int(sys.argv[1]))
    os.close(int(sys.argv[1]))
    main(_socket.socket(fileno=lowest), LimitWatcher(*map(int, sys.argv[2:])) if os.getpid() == 1 else None)
    # Python's own way out takes a further millisecond.
    os._exit(0)
