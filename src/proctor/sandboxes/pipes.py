"""Reading and writing a command's pipes without blocking the event loop."""

import asyncio
import os
from collections.abc import Callable

from proctor.sandboxes.base import Sink

_PIPE_CAPACITY = 1 << 20


class Output:
    """Feeds a pipe to a sink."""

    def __init__(self, sink: Sink, on_error: Callable[[Exception], None]) -> None:
        self._handle, self.child_end = os.pipe()
        self._sink: Sink | None = sink
        self._on_error = on_error
        os.set_blocking(self._handle, False)
        asyncio.get_running_loop().add_reader(self._handle, self._read)

    def say(self, data: bytes) -> None:
        """As if the command had printed it."""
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
        if not data:
            self.close()
        else:
            self.say(data)
        return len(data)


class Input:
    def __init__(self) -> None:
        self.child_end, self._handle = os.pipe()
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
