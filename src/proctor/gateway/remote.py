"""The upstream that calls a provider over HTTP, and tries again when the provider is in trouble."""

import asyncio
import json
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from proctor.core.conversation import Reply
from proctor.core.errors import RunStopped
from proctor.core.variant import Model
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.base import SHAPE_ERRORS, Outgoing
from proctor.gateway.codecs.sse import EventSplitter
from proctor.gateway.errors import UpstreamError
from proctor.gateway.protocols import Exchange, Relay
from proctor.gateway.providers import Connection
from proctor.gateway.translation import prepare

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_RETRY_AFTER = 600
MAX_REPLY_BYTES = 64 << 20


class Remote:
    def __init__(self, connection: Connection, session: aiohttp.ClientSession) -> None:
        self._connection = connection
        self._session = session
        self._codec = CODECS.load(connection.protocol)
        self._proxy = proxy_for(connection.base_url)
        self._proven: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, connection: Connection) -> AsyncIterator["Remote"]:
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=connection.settings.idle_timeout)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
        ) as session:
            yield cls(connection, session)

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        outgoing, _ = prepare(exchange.request, exchange.originals, model, self._codec, self._connection)
        failures = 0
        while True:
            began = exchange.clock.elapsed
            try:
                reply = await self._try(outgoing, exchange)
            except UpstreamError as error:
                exchange.unbilled = True
                exchange.lost_tries += error.billed
                self._stop_run_if_hopeless(model, error)
                if error.trouble != "outage":
                    raise
                exchange.clock.refund(exchange.clock.elapsed - began)
                failures += 1
                await self._back_off(error, failures, exchange)
            else:
                self._proven.add(model.name)
                return reply

    async def _back_off(self, error: UpstreamError, failures: int, exchange: Exchange) -> None:
        asked = error.retry_after
        too_late = exchange.relay is not None and exchange.relay.started
        if too_late or failures > self._connection.settings.http_retries or (asked or 0) > LONGEST_RETRY_AFTER:
            raise error
        backoff = min(FIRST_WAIT * 2 ** min(failures - 1, 16), LONGEST_BACKOFF) * random.uniform(0.5, 1)
        wait = backoff if asked is None else asked
        exchange.note("retry", {"error": str(error), "wait": round(wait, 3)})
        with exchange.clock.paused():
            await asyncio.sleep(wait)

    def _stop_run_if_hopeless(self, model: Model, error: UpstreamError) -> None:
        connection = self._connection
        if model.name in self._proven and error.status in (403, 404):
            # The key and the model have worked, so this is about one request, or a server that is restarting.
            error.trouble = "rejected" if error.status == 403 else "outage"
        elif error.trouble == "credentials":
            mend = f"Check {connection.key_variable}" if connection.key_variable else "Set api_key_env for it"
            raise RunStopped(f"{connection.public_url} refused the key ({error}). {mend}, then resume.")
        elif error.trouble == "unknown_model":
            raise RunStopped(
                f"{connection.public_url} does not serve the model {model.name!r} ({error}). "
                "Check the model's name and the provider's base URL."
            )

    async def _try(self, outgoing: Outgoing, exchange: Exchange) -> Reply:
        exchange.unbilled = False
        relay = exchange.relay if exchange.relay and exchange.relay.protocol == self._codec.name else None
        accepted = False
        try:
            async with self._session.post(
                self._connection.base_url + outgoing.path,
                data=json.dumps(outgoing.body).encode(),
                headers={"Content-Type": "application/json", **outgoing.headers},
                allow_redirects=False,
                proxy=self._proxy,
            ) as response:
                if response.status != 200:
                    body = self._without_key(await _read_all(response))
                    raise UpstreamError.from_response(response.status, body, _retry_after(response.headers))
                accepted = exchange.heard = True
                if response.content_type == "text/event-stream":
                    return await self._read_stream(response, relay if exchange.request.stream else None)
                body = await _read_all(response)
                reply = self._codec.read_reply(json.loads(body.decode(errors="replace")))
                if relay and not exchange.request.stream:
                    await relay.send(body, "application/json")
                return reply
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"{self._connection.public_url} did not answer: {str(error) or type(error).__name__}"
            raise UpstreamError(
                "outage", cause, billed=accepted or isinstance(error, aiohttp.SocketTimeoutError)
            ) from None
        except SHAPE_ERRORS as error:
            cause = f"the reply is not valid {self._codec.name}: {error!r:.300}"
            raise UpstreamError("outage", cause, billed=True) from None

    async def _read_stream(self, response: aiohttp.ClientResponse, relay: Relay | None) -> Reply:
        splitter, reader = EventSplitter(), self._codec.stream_reader()
        try:
            async for chunk in _chunks(response):
                for event in splitter.feed(chunk):
                    reader.feed(event)
                if relay:
                    await relay.send(chunk, "text/event-stream")
                if reader.done:
                    # The agent may exit now. Waiting for the server to close would cut off a call that is whole.
                    break
            for event in splitter.close():
                reader.feed(event)
        except UpstreamError as error:
            error.billed = True
            raise
        return reader.finish()

    def _without_key(self, body: bytes) -> bytes:
        # Some providers quote the key in an error, which may go on to the agent.
        key = self._connection.key
        return body.replace(key.encode(), b"[secret]") if key and len(key) >= 8 else body


def proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY and its kin. aiohttp's own reading of them would also send logins from ~/.netrc."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    room = MAX_REPLY_BYTES
    async for chunk in response.content.iter_any():
        if (room := room - len(chunk)) < 0:
            raise UpstreamError("outage", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB", billed=True)
        yield chunk


async def _read_all(response: aiohttp.ClientResponse) -> bytes:
    return b"".join([chunk async for chunk in _chunks(response)])


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["Retry-After-Ms"]) / 1000,
        lambda: float(headers["Retry-After"]),
        lambda: parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time(),
    )
    for reading in readings:
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := reading()):
                return max(seconds, 0)
    return None
