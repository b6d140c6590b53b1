"""Carries TCP connections over one stream, between a container's loopback and Proctor.

As a script, on Python 3.8 or later, it is the end in the container's network, and the stream is its stdin and stdout.
"""

from __future__ import annotations

import asyncio
import itertools
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

LISTEN, OPEN, DATA, END, CLOSE = range(5)
HEAD = struct.Struct("!BII")
"""What happened, to which connection, and the size of the data that follows."""


class Multiplexer:
    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._writing = asyncio.Lock()
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._pumps: dict[int, asyncio.Task[None]] = {}

    async def send(self, kind: int, number: int, data: bytes = b"") -> None:
        async with self._writing:
            await self._write(HEAD.pack(kind, number, len(data)) + data)

    def carry(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers[number] = writer
        self._pumps[number] = asyncio.ensure_future(self._pump(number, reader))

    async def serve(self, stream: asyncio.StreamReader, other: Callable[[int, int, bytes], Awaitable[None]]) -> None:
        """Deliver messages until the stream ends. `other` handles LISTEN and OPEN."""
        try:
            with suppress(asyncio.IncompleteReadError):
                while True:
                    kind, number, size = HEAD.unpack(await stream.readexactly(HEAD.size))
                    data = await stream.readexactly(size)
                    await (other if kind in (LISTEN, OPEN) else self._deliver)(kind, number, data)
        finally:
            for number, writer in self._writers.items():
                self._pumps[number].cancel()
                writer.close()

    async def _deliver(self, kind: int, number: int, data: bytes) -> None:
        writer = self._writers.get(number)
        if writer is None:
            return
        if kind == CLOSE or (kind == END and self._pumps[number].done()):
            self._writers.pop(number).close()
            if kind == END:
                del self._pumps[number]
                await self.send(CLOSE, number)
            return
        with suppress(OSError):
            if kind == END:
                writer.write_eof()
            elif not writer.is_closing():
                writer.write(data)
                await writer.drain()

    async def _pump(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self.send(DATA, number, data)
        await self.send(END, number)


async def main() -> None:
    async def write(data: bytes) -> None:
        output.write(data)
        await output.drain()

    async def listen(_: int, listener: int, port: bytes) -> None:
        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(numbers)
            relay.carry(number, reader, writer)
            await relay.send(OPEN, number, b"%d" % listener)

        server = await asyncio.start_server(accept, "127.0.0.1", int(port))
        await relay.send(LISTEN, listener, b"%d" % server.sockets[0].getsockname()[1])

    loop, stdin, numbers = asyncio.get_running_loop(), asyncio.StreamReader(), itertools.count()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    pipe = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout)
    output, relay = asyncio.StreamWriter(*pipe, None, loop), Multiplexer(write)
    await relay.serve(stdin, listen)


if __name__ == "__main__":
    asyncio.run(main())
