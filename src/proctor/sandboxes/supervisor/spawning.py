"""Starting a command in a session of its own."""

import _signal  # type: ignore[import-not-found]
import fcntl
import os
import termios

from .processes import HOST_PROC

NOT_FOUND = 127
# A command would inherit these. Python ignores some, and `nohup` or a shell's `&` adds others.
_IGNORED_SIGNALS = [number for number in _signal.valid_signals() if _signal.getsignal(number) == _signal.SIG_IGN]
# It is closed in any case, but too late: a program's path could lead through /proc/self/fd.
_CLOSING = [] if HOST_PROC is None else [(os.POSIX_SPAWN_CLOSE, HOST_PROC)]


def spawn(choices: list[list[bytes]], variables: dict[bytes, bytes], streams: list[int]) -> int:
    """Start the first of the command lines whose program can run, and return its process id.

    If none can run, the process says why and ends with `NOT_FOUND`.
    """
    folders = variables[b"PATH"].split(b":")
    programs = [
        (folder + b"/" + argv[0] if folder else argv[0], argv)
        for argv in choices
        for folder in ([b""] if b"/" in argv[0] else folders)
    ]
    if not os.isatty(streams[0]) and (pid := _without_fork(programs, variables, streams)):
        return pid
    if not (pid := os.fork()):
        try:
            _become(programs, variables, streams)
        except OSError as error:
            os.write(2, b"%s: %s\n" % (choices[-1][0], str(error.strerror).encode()))
        finally:
            os._exit(NOT_FOUND)
    return pid


def _without_fork(
    programs: list[tuple[bytes, list[bytes]]], variables: dict[bytes, bytes], streams: list[int]
) -> int | None:
    """Start a command without copying this process, which a Python built for an old C library cannot do."""
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)] + _CLOSING
    for path, argv in programs:
        if os.access(path, os.X_OK):
            try:
                return os.posix_spawn(
                    path, argv, variables, file_actions=actions, setsid=True, setsigdef=_IGNORED_SIGNALS
                )
            except (OSError, NotImplementedError, ValueError):
                break
    return None


def _become(programs: list[tuple[bytes, list[bytes]]], variables: dict[bytes, bytes], streams: list[int]) -> None:
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    if HOST_PROC is not None:
        os.close(HOST_PROC)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for ignored in _IGNORED_SIGNALS:
        _signal.signal(ignored, _signal.SIG_DFL)
    failures = []
    for path, argv in programs:
        try:
            os.execve(path, argv, variables)
        except OSError as error:
            failures.append(error)
    # A program that is there but cannot run gives the error.
    raise min(failures, key=lambda error: isinstance(error, (FileNotFoundError, NotADirectoryError)))
