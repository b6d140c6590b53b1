"""Joining a sandbox's command to this process's own standard streams.

The user's terminal never enters the sandbox, where a command could type into it. The command gets a terminal of its
own, and only bytes and the window's size are passed on.
"""

import asyncio
import os
import select
import termios
import tty
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from proctor.sandboxes.base import Command, Process, Sandbox, Terminal

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_POLL_SECONDS = 0.1


async def attach(sandbox: Sandbox, command: Command, *, reads_keys: bool) -> int:
    """Run a command on this process's streams, in a terminal if they are one, and return its exit code.

    With its output in a pipe, it gets what the user types only if it `reads_keys`, as a pager may want them.
    """
    if not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
        process = await sandbox.start(command, partial(_write, _STDOUT), partial(_write, _STDERR))
        if os.isatty(_STDIN) and not reads_keys:
            process.close_stdin()
            return await process.wait()
        return await _until_ended(process, _pass_input(process))
    command = replace(command, variables={"TERM": os.environ.get("TERM", "xterm"), **command.variables})
    size = os.get_terminal_size(_STDOUT)
    with _raw_terminal():
        terminal = await sandbox.start_in_terminal(command, partial(_write, _STDOUT), size)
        return await _until_ended(terminal, _pass_input(terminal), _pass_size(terminal, size))


async def _until_ended(process: Process, *helpers: Coroutine[Any, Any, None]) -> int:
    tasks = [asyncio.create_task(helper) for helper in helpers]
    try:
        return await process.wait()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _pass_input(process: Process) -> None:
    # The event loop cannot watch a file, and a thread that read would take a key after the command's end.
    with suppress(OSError):
        while True:
            if (await asyncio.to_thread(select.select, [_STDIN], [], [], _POLL_SECONDS))[0]:
                if not (data := os.read(_STDIN, 1 << 16)):
                    break
                await process.send(data)
    process.close_stdin()


async def _pass_size(terminal: Terminal, size: os.terminal_size) -> None:
    # Only the main thread could wait for SIGWINCH.
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if (present := os.get_terminal_size(_STDOUT)) != size:
            await terminal.resize(size := present)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Pass every key on as it is, so that Ctrl-C and Ctrl-Z reach the command."""
    modes = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield
    finally:
        # The window may have been closed.
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, modes)


def _write(stream: int, data: bytes) -> None:
    while data:
        select.select([], [stream], [])
        data = data[os.write(stream, data) :]
