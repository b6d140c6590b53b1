"""The upstream that calls a provider over HTTP, and tries again when the provider is in trouble."""

import asyncio
import json
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime

import aiohttp
from pydantic_core import PydanticSerializationError, to_json

from proctor.core.conversation import Reply, Request
from proctor.core.errors import RunStopped
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.base import SHAPE_ERRORS, Codec, Outgoing
from proctor.gateway.codecs.sse import EventSplitter
from proctor.gateway.errors import UpstreamError
from proctor.gateway.protocols import Exchange, Relay
from proctor.gateway.providers import ProviderConnection
from proctor.gateway.translation import Originals, prepare, with_fresh_ids
from proctor.gateway.transport import proxy_for, trust

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_RETRY_AFTER = 600
MAX_REPLY_BYTES = 64 << 20
_SIGNS_OF_NO_PROTOCOL = (400, 404, 405, 415, 422, 500, 501)


class _Unspoken(Exception):
    """The server has refused its first request in a protocol that it might not speak."""

    def __init__(self, status: int) -> None:
        self.status = status


class Remote:
    def __init__(self, connection: ProviderConnection, session: aiohttp.ClientSession) -> None:
        self._connection = connection
        self._session = session
        self._codec = CODECS.load(connection.protocol)
        self._proxy = proxy_for(connection.base_url)
        self._proven: set[str] = set()
        self._speaks_second: dict[str, bool] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, connection: ProviderConnection) -> AsyncIterator["Remote"]:
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=connection.settings.idle_timeout)
        connector = aiohttp.TCPConnector(
            limit=0, ssl=trust() if connection.base_url.lower().startswith("https") else True
        )
        async with aiohttp.ClientSession(
            connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
        ) as session:
            yield cls(connection, session)

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        codec = self._codec_for(model, exchange.request)
        if codec is self._codec or self._connection.is_vendor:
            return await self._complete_in(codec, model, exchange)
        probing = model.name not in self._speaks_second
        try:
            if probing and await self._is_llama_cpp():
                exchange.note("protocol_refused", {"protocol": codec.name, "error": "llama.cpp skips free-form tools"})
                raise _Unspoken(501)
            reply = await self._complete_in(codec, model, exchange, probing=probing)
        except _Unspoken as refusal:
            reply = await self._complete_in(self._codec, model, exchange)
            # A 500 may as well have been a passing fault.
            if refusal.status != 500:
                self._speaks_second.setdefault(model.name, False)
        else:
            self._speaks_second[model.name] = True
        return reply

    async def _is_llama_cpp(self) -> bool:
        """Its Responses route skips the tools that it does not know, and says so only in its own log."""
        with suppress(aiohttp.ClientError, TimeoutError):
            url = f"{self._connection.base_url}/models"
            async with (
                asyncio.timeout(10),
                self._session.get(url, allow_redirects=False, proxy=self._proxy) as response,
            ):
                return response.headers.get("Server") == "llama.cpp"
        return False

    async def count_tokens(self, model: Model, request: Request) -> Json | None:
        # It brings aiohttp's server, which the built-in agent does without.
        from proctor.gateway.side_routes import count_request

        codec = self._codec_for(model, request)
        if request.wire is None or request.wire.protocol != codec.name:
            return None
        bare = Model(provider=model.provider, name=model.name)
        call, _ = prepare(request, Originals(), bare, codec, self._connection)
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, UpstreamError):
            async with asyncio.timeout(30), self._post(count_request(codec.name, call, model)) as response:
                if response.status == 200:
                    counted: Json = json.loads(await _read_all(response))
                    return counted
        return None

    def _codec_for(self, model: Model, request: Request) -> Codec:
        second = self._connection.may_speak
        if request.wire and request.wire.protocol == second and self._speaks_second.get(model.name, True):
            return CODECS.load(request.wire.protocol)
        return self._codec

    async def _complete_in(self, codec: Codec, model: Model, exchange: Exchange, *, probing: bool = False) -> Reply:
        request = exchange.request
        outgoing, dropped = prepare(request, exchange.originals, model, codec, self._connection)
        source = request.wire.protocol if request.wire else None
        translated = source not in (None, codec.name)
        if translated or dropped:
            exchange.translation = {"from": source, "to": codec.name, "dropped": [*sorted(dropped)]}
        failures = 0
        while True:
            began = exchange.clock.elapsed
            try:
                async with exchange.slot(exchange.clock):
                    reply = await self._try(codec, outgoing, exchange)
            except UpstreamError as error:
                exchange.unbilled, exchange.silent_since, error.protocol = True, None, codec.name
                exchange.lost_tries += error.billed
                about_the_protocol = error.trouble in ("outage", "rejected", "unknown_model") and not error.billed
                if probing and about_the_protocol and error.status in _SIGNS_OF_NO_PROTOCOL:
                    exchange.note("protocol_refused", {"protocol": codec.name, "error": str(error)})
                    raise _Unspoken(error.status) from None
                self._stop_run_if_hopeless(model, error)
                if error.trouble != "outage":
                    raise
                exchange.clock.refund(exchange.clock.elapsed - began)
                exchange.outage = str(error)
                failures += 1
                await self._back_off(error, failures, exchange)
            else:
                exchange.hear()
                self._proven.add(model.name)
                return with_fresh_ids(reply, request) if translated else reply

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
        if error.trouble == "no_credit":
            raise RunStopped(
                f"{connection.public_url} will serve no more ({error}). Add credit or raise the limit, then resume."
            )
        if (
            model.name in self._proven
            and error.status in (403, 404)
            and error.trouble in ("credentials", "unknown_model")
        ):
            # The key and the model have worked, so this is about one request, or a server that is restarting.
            error.trouble = "rejected" if error.status == 403 else "outage"
        elif error.trouble == "credentials":
            fix = f"Check {connection.key_variable}" if connection.key_variable else "Set api_key_env for it"
            raise RunStopped(f"{connection.public_url} refused the key ({error}). {fix}, then resume.")
        elif error.trouble == "unknown_model":
            raise RunStopped(
                f"{connection.public_url} does not serve the model {model.name!r} ({error}). "
                "Check the model's name and the provider's base URL."
            )

    def _post(self, outgoing: Outgoing) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.post(
            self._connection.base_url + outgoing.path,
            data=_encoded(outgoing.body),
            headers={"Content-Type": "application/json", **outgoing.headers},
            allow_redirects=False,
            proxy=self._proxy,
        )

    async def _try(self, codec: Codec, outgoing: Outgoing, exchange: Exchange) -> Reply:
        exchange.unbilled, exchange.silent_since = False, time.monotonic()
        relay = exchange.relay if exchange.relay and exchange.relay.protocol == codec.name else None
        if relay:
            relay.begin()
        url, accepted = self._connection.public_url, False
        try:
            async with self._post(outgoing) as response:
                if response.status != 200:
                    body = await _read_all(response)
                    raise UpstreamError.from_response(response.status, body, _retry_after(response.headers))
                accepted = exchange.heard = True
                if response.content_type == "text/event-stream":
                    return await self._read_stream(
                        codec, response, exchange, relay if exchange.request.stream else None
                    )
                body = await _read_all(response)
                reply = codec.read_reply(json.loads(body.decode(errors="replace")))
                if relay and not exchange.request.stream:
                    await relay.send(body, "application/json")
                return reply
        except UpstreamError as error:
            if (body := self._without_key(error.body)) != error.body:
                error = UpstreamError.from_response(error.status, body, error.retry_after)
            error.billed = accepted
            raise error from None
        except aiohttp.ClientConnectorCertificateError as error:
            fix = "Set SSL_CERT_FILE to the certificate of its authority, then resume."
            raise RunStopped(
                f"{url} has a certificate that is not trusted ({error.certificate_error}). {fix}"
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            # The error's own text holds the proxy's address, and so its password.
            cause = f"the proxy refused the way to {url} with HTTP {error.status}"
            if error.status in (403, 407):
                raise RunStopped(f"{cause}. Check HTTPS_PROXY and NO_PROXY, then resume.") from None
            raise UpstreamError("outage", cause) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"{url} did not answer: {str(error) or type(error).__name__}"
            raise UpstreamError(
                "outage", cause, billed=accepted or isinstance(error, aiohttp.SocketTimeoutError)
            ) from None
        except SHAPE_ERRORS as error:
            raise UpstreamError("outage", f"the reply is not valid {codec.name}: {error!r:.300}", billed=True) from None

    async def _read_stream(
        self, codec: Codec, response: aiohttp.ClientResponse, exchange: Exchange, relay: Relay | None
    ) -> Reply:
        splitter, reader, unsent = EventSplitter(), codec.stream_reader(), b""
        try:
            async for unsent in _chunks(response):
                for event in splitter.feed(unsent):
                    reader.feed(event)
                    if event.name != "ping":
                        exchange.hear()
                chunk, unsent = unsent, b""
                if relay:
                    await relay.send(chunk, "text/event-stream")
                if reader.done:
                    # The agent may exit now. Waiting for the server to close would cut off a call that is whole.
                    break
            for event in splitter.close():
                reader.feed(event)
            return reader.finish()
        except BaseException as error:
            exchange.lost_usage += filter(None, [reader.usage])
            # A client asks again after a cut stream, and the model is then told of its malformed call.
            is_for_client = isinstance(error, UpstreamError) and error.trouble != "malformed_call"
            if is_for_client and relay and relay.started and unsent:
                await relay.send(self._without_key(unsent), "text/event-stream")
            raise

    def _without_key(self, body: bytes) -> bytes:
        # Some providers quote the key in an error, which may go on to the agent.
        key = self._connection.key
        return body.replace(key.encode(), b"[secret]") if key and len(key) >= 8 else body


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)
    except (PydanticSerializationError, ValueError):
        # Only the slower encoder takes half of a surrogate pair, or very deep nesting.
        return json.dumps(body).encode()


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    room = MAX_REPLY_BYTES
    async for chunk in response.content.iter_any():
        if (room := room - len(chunk)) < 0:
            raise UpstreamError("outage", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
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
