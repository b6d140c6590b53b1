"""Sending a reply to an HTTP client as it arrives, with keep-alives while the client waits."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from proctor.core.conversation import Reply, Request
from proctor.core.values import Json
from proctor.gateway.codecs.base import Codec
from proctor.gateway.codecs.sse import ServerEvent
from proctor.gateway.streaming.events import Delta, deltas
from proctor.gateway.streaming.writers import writer_for

_HELD_SECONDS = 1
"""How long a stream's start is held back. Most streams that fail do so at once, and can then be retried."""
_KEEP_ALIVE_SECONDS = 2
_POLL_SECONDS = 0.25
_BYTES_PER_SECOND_OF_GRACE = 20_000
_LONGEST_GRACE = 30
_EVENT_STREAM = "text/event-stream"


class HttpRelay:
    def __init__(self, http: web.BaseRequest, codec: Codec, request: Request) -> None:
        self.protocol = codec.name
        self.started = False
        self.response: web.StreamResponse | None = None
        self._http = http
        self._codec = codec
        self._request = request
        self._writer = writer_for(codec, request) if request.stream else None
        self._passed: list[bytes] = []
        self._deltas: list[Delta] = []
        self._is_passing = False
        self._is_between_events = True
        self._held_since: float | None = None
        self._writing = asyncio.Lock()
        # A keep-alive fixes the status at 200, so a refusal gets time to come first. A long prompt takes longer.
        grace = _KEEP_ALIVE_SECONDS - 1 + http.content.total_bytes / _BYTES_PER_SECOND_OF_GRACE
        self._keep_alive_at = time.monotonic() + min(grace, _LONGEST_GRACE)

    @asynccontextmanager
    async def keeping_alive(self) -> AsyncIterator[None]:
        """Inside the block, a client that asked for a stream is never left without bytes for long."""
        task = asyncio.create_task(self._send_when_due()) if self._request.stream else None
        try:
            yield
        finally:
            if task:
                task.cancel()

    def discard(self) -> None:
        self._passed.clear()
        self._deltas.clear()
        self._held_since = None
        self._is_passing &= self.started

    async def send(self, data: bytes, content_type: str) -> None:
        self.started = self._is_passing = True
        await self._write(data, content_type)

    async def stream(self, protocol: str, data: bytes, events: Sequence[ServerEvent]) -> None:
        if protocol == self.protocol:
            self._is_passing = True
            self._passed.append(data)
        elif self._writer:
            self._deltas += (delta for event in events for delta in deltas(protocol, event))
        if self._held_since is None and (self._passed or self._deltas):
            self._held_since = time.monotonic()
        # A stream that is passed through is held only until its first word.
        if self.started or (self._is_passing and any(deltas(protocol, event) for event in events)):
            await self._flush()

    async def finish(self, reply: Reply) -> web.StreamResponse:
        """Send what the client still lacks of a reply."""
        if self._is_passing:
            await self._flush()
        elif not self._request.stream:
            return web.json_response(self._codec.write_reply(reply, self._request))
        elif self._writer:
            await self._write(self._writer.finish(reply))
        else:
            await self._write(b"".join(self._codec.write_stream(reply, self._request)))
        assert self.response is not None
        return self.response

    async def fail(self, body: Json) -> web.StreamResponse:
        """End a stream whose headers have gone out."""
        if self._writer and not self.started:
            await self._write(self._writer.error(body))
        elif self._http.transport:
            # Only a broken connection tells every client that the stream is not whole.
            self._http.transport.close()
        assert self.response is not None
        return self.response

    async def _send_when_due(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            if self._held_since is not None and not self.started:
                if now >= self._held_since + _HELD_SECONDS:
                    await self._flush()
            elif now >= self._keep_alive_at and self._writer and self._is_between_events:
                await self._write(self._writer.keep_alive(is_first=not self.started))

    async def _flush(self) -> None:
        data = b"".join(self._passed)
        if self._writer:
            data += b"".join(map(self._writer.add, self._deltas))
        self._passed.clear()
        self._deltas.clear()
        if data:
            self.started = True
            self._is_between_events = data.endswith((b"\n\n", b"\r\n\r\n"))
            await self._write(data)

    async def _write(self, data: bytes, content_type: str = _EVENT_STREAM) -> None:
        self._keep_alive_at = time.monotonic() + _KEEP_ALIVE_SECONDS
        async with self._writing:
            # When the client has gone the reply is still read to its end, since the provider bills for it.
            with suppress(ConnectionError):
                if self.response is None:
                    self.response = web.StreamResponse(headers={"Content-Type": content_type})
                    await self.response.prepare(self._http)
                await self.response.write(data)
