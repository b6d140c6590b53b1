"""Reading and writing a command's pipes without blocking the event loop."""

import asyncio
import os
import termios
from collections.abc import Callable

from proctor.sandboxes.base import Sink

_PIPE_CAPACITY = 1 << 20

Ends = tuple[int, int]
"""A terminal's two file descriptors: Proctor's, and the command's."""


class Output:
    """Feeds a pipe to a sink. `ends` are those of a terminal, in place of a new pipe's."""

    def __init__(self, sink: Sink, on_error: Callable[[Exception], None], ends: Ends | None = None) -> None:
        self._handle, self.child_end = ends or os.pipe()
        self._sink: Sink | None = sink
        self._on_error = on_error
        os.set_blocking(self._handle, False)
        asyncio.get_running_loop().add_reader(self._handle, self._read)

    def say(self, data: bytes) -> None:
        """Pass data to the sink as if the command had printed it."""
        if self._sink:
            try:
                self._sink(data)
            except Exception as error:
                self._sink = None
                self._on_error(error)

    def finish(self) -> None:
        """Deliver what is in the pipe now. A background child may go on writing; that is discarded."""
        left = _PIPE_CAPACITY
        while left > 0 and (size := self._read()):
            left -= size
        self._sink = None

    def close(self) -> None:
        if self._handle >= 0:
            asyncio.get_running_loop().remove_reader(self._handle)
            os.close(self._handle)
            self._handle = -1

    def _read(self) -> int:
        try:
            data = os.read(self._handle, 1 << 16) if self._handle >= 0 else b""
        except BlockingIOError:
            return 0
        except OSError:
            # Linux ends a terminal's output with EIO.
            data = b""
        if not data:
            self.close()
        else:
            self.say(data)
        return len(data)


class Input:
    def __init__(self, ends: Ends | None = None) -> None:
        self._handle, self.child_end = ends or reversed(os.pipe())
        self._writable = asyncio.Event()
        os.set_blocking(self._handle, False)

    async def send(self, data: bytes) -> None:
        left = memoryview(data)
        while left and self._handle >= 0:
            try:
                left = left[os.write(self._handle, left) :]
            except BrokenPipeError:
                return
            except BlockingIOError:
                self._writable.clear()
                asyncio.get_running_loop().add_writer(self._handle, self._wake)
                await self._writable.wait()

    def resize(self, size: os.terminal_size) -> None:
        if self._handle >= 0:
            termios.tcsetwinsize(self._handle, (size.lines, size.columns))

    def close(self) -> None:
        if self._handle >= 0:
            self._wake()
            os.close(self._handle)
            self._handle = -1

    def _wake(self) -> None:
        asyncio.get_running_loop().remove_writer(self._handle)
        self._writable.set()


async def readable(handle: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(handle, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(handle)
