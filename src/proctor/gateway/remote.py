"""The upstream that calls a provider over HTTP, and retries after outages and rate limits."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
from yarl import URL

from proctor.core.conversation import Reply, Request
from proctor.core.errors import RunStopped
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway import prices, waits
from proctor.gateway.adaptations import Adaptations
from proctor.gateway.clouds import platform_for
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.base import SHAPE_ERRORS, Codec, Outgoing
from proctor.gateway.codecs.sse import EventSplitter
from proctor.gateway.codecs.written import encoded
from proctor.gateway.errors import UpstreamError
from proctor.gateway.protocols import Exchange, Relay
from proctor.gateway.providers import ProviderConnection
from proctor.gateway.streaming.events import begins_thought, is_keep_alive
from proctor.gateway.translation import Originals, prepare, with_fresh_ids
from proctor.gateway.transport import kept_alive, proxy_for, trust

MAX_REPLY_BYTES = 64 << 20
_SIGNS_OF_NO_PROTOCOL = (400, 404, 405, 415, 422, 500, 501)


class _Unspoken(Exception):
    """The server has refused its first request in a protocol that it might not speak."""

    def __init__(self, status: int) -> None:
        self.status = status


class _Rerouted(Exception):
    """The server has named another protocol as the one for this model."""


class Remote:
    """Calls one provider. A run's trials share it, with its connections and what it has learned of the server."""

    def __init__(self, connection: ProviderConnection, session: aiohttp.ClientSession) -> None:
        self._connection = connection
        self._session = session
        self._platform = platform_for(connection)
        self._adaptations = defaultdict[str, Adaptations](Adaptations)
        self._proxy = proxy_for(connection.base_url)
        self._proven: set[str] = set()
        self._speaks_second: dict[str, bool] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, connection: ProviderConnection) -> AsyncIterator["Remote"]:
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=connection.settings.idle_timeout)
        ssl = trust() if connection.base_url.lower().startswith("https") else True
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl, socket_factory=kept_alive)
        async with aiohttp.ClientSession(
            connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
        ) as session:
            yield cls(connection, session)

    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        try:
            reply = await self._complete(model, exchange)
        except _Rerouted:
            reply = await self._complete(model, exchange)
        if self._connection.is_redirected and prices.is_at_list_price(model, reply):
            exchange.caveats.append(
                f"{model.ref} was called at another address than its vendor's, and its cost is the vendor's list "
                "price. Set `price` if that server charges differently."
            )
        return reply

    async def _complete(self, model: Model, exchange: Exchange) -> Reply:
        codec, usual = self._codec_for(model, exchange.request), self._usual_codec(model)
        if codec is usual or self._connection.is_vendor:
            return await self._complete_in(codec, model, exchange)
        probing = model.name not in self._speaks_second
        try:
            if probing and await self._is_llama_cpp():
                exchange.note("protocol_refused", {"protocol": codec.name, "error": "llama.cpp skips free-form tools"})
                raise _Unspoken(501)
            reply = await self._complete_in(codec, model, exchange, probing=probing)
        except _Unspoken as refusal:
            reply = await self._complete_in(usual, model, exchange)
            # A 500 may as well have been a passing fault.
            if refusal.status != 500:
                self._speaks_second.setdefault(model.name, False)
            exchange.caveats.append(f"{model.ref} was not served in {codec.name}, so calls went in {usual.name}.")
        else:
            self._speaks_second[model.name] = True
        return reply

    async def _is_llama_cpp(self) -> bool:
        """Say whether the server is llama.cpp, whose Responses route silently drops the tools that it does not know."""
        with suppress(aiohttp.ClientError, TimeoutError):
            url = f"{self._connection.base_url}/models"
            async with (
                asyncio.timeout(10),
                self._session.get(url, allow_redirects=False, proxy=self._proxy) as response,
            ):
                return _is_from_llama_cpp(response)
        return False

    async def count_tokens(self, model: Model, request: Request) -> Json | None:
        # This imports aiohttp's server, which the built-in agent does not need.
        from proctor.gateway.side_routes import count_request

        codec = self._codec_for(model, request)
        if request.wire is None or request.wire.protocol != codec.name or self._connection.cloud:
            return None
        bare = Model(provider=model.provider, name=model.name)
        call, _ = prepare(request, Originals(), bare, codec, self._connection)
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, UpstreamError):
            async with asyncio.timeout(30), self._post(count_request(codec.name, call, model)) as response:
                if response.status == 200:
                    counted: Json = json.loads(await _read_all(_chunks(response)))
                    return counted
        return None

    def _codec_for(self, model: Model, request: Request) -> Codec:
        second = None if self._adaptations[model.name].protocol else self._connection.may_speak
        if request.wire and request.wire.protocol == second and self._speaks_second.get(model.name, True):
            return CODECS.load(request.wire.protocol)
        return self._usual_codec(model)

    def _usual_codec(self, model: Model) -> Codec:
        return CODECS.load(self._adaptations[model.name].protocol or self._platform.protocol_for(model))

    async def _complete_in(self, codec: Codec, model: Model, exchange: Exchange, *, probing: bool = False) -> Reply:
        request = exchange.request
        outgoing, dropped = prepare(request, exchange.originals, model, codec, self._connection)
        source = request.wire.protocol if request.wire else None
        translated = source not in (None, codec.name)
        if translated or dropped:
            exchange.translation = {"from": source, "to": codec.name, "dropped": [*sorted(dropped)]}
        adaptations, retries = self._adaptations[model.name], waits.Retries(self._connection.settings.http_retries)
        while True:
            began = exchange.clock.elapsed
            body, exchange.caveats = adaptations.apply(codec.name, outgoing.body, model)
            if adaptations.protocol == codec.name:
                exchange.caveats.append(f"{model.ref} asks for the {codec.name} protocol, so calls went in that.")
            try:
                async with exchange.slot(exchange.clock):
                    reply = await self._try(codec, outgoing._replace(body=body), model, exchange)
            except UpstreamError as error:
                exchange.unbilled, exchange.silent_since, error.protocol = True, None, codec.name
                exchange.lost_tries += error.billed
                exchange.thinking = False
                has_started = exchange.relay is not None and exchange.relay.started
                if exchange.relay:
                    exchange.relay.discard()
                if not has_started and adaptations.learn(error, codec.name, body, model):
                    exchange.note("adapted", {"error": str(error)})
                    exchange.clock.refund(exchange.clock.elapsed - began)
                    if adaptations.protocol not in (None, codec.name):
                        raise _Rerouted from None
                    continue
                about_the_protocol = error.trouble in ("outage", "rejected", "unknown_model") and not error.billed
                if probing and about_the_protocol and error.status in _SIGNS_OF_NO_PROTOCOL:
                    exchange.note("protocol_refused", {"protocol": codec.name, "error": str(error)})
                    raise _Unspoken(error.status) from None
                self._stop_run_if_hopeless(model, error)
                if error.trouble != "outage":
                    raise
                exchange.clock.refund(exchange.clock.elapsed - began)
                exchange.outage = str(error)
                await _back_off(error, retries.wait_after(error), exchange)
            else:
                exchange.hear()
                self._proven.add(model.name)
                return with_fresh_ids(reply, request) if translated else reply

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
            named = ", ".join(connection.credential_names)
            fix = f"Check {named}" if named else "Set api_key_env for it"
            raise RunStopped(f"{connection.public_url} refused the key ({error}). {fix}, then resume.")
        elif error.trouble == "unknown_model":
            raise RunStopped(
                f"{connection.public_url} does not serve the model {model.name!r} ({error}). "
                "Check the model's name and the provider's base URL."
            )

    @asynccontextmanager
    async def _post(self, outgoing: Outgoing) -> AsyncIterator[aiohttp.ClientResponse]:
        connection, data = self._connection, encoded(outgoing.body)
        url = URL(connection.base_url + outgoing.path).update_query(connection.query)
        headers = _with_own({"Content-Type": "application/json", **outgoing.headers}, connection.headers)
        headers |= await self._platform.credentials(str(url), headers, data)
        async with self._session.post(
            url, data=data, headers=headers, allow_redirects=False, proxy=self._proxy
        ) as response:
            if _is_from_llama_cpp(response) and response.connection and response.connection.protocol is not None:
                # It hangs up after a stream without notice, so a prompt next call would fail on this connection.
                response.connection.protocol.force_close()
            yield response

    async def _try(self, codec: Codec, outgoing: Outgoing, model: Model, exchange: Exchange) -> Reply:
        exchange.unbilled, exchange.silent_since = False, time.monotonic()
        url, accepted = self._connection.public_url, False
        headers: Mapping[str, str] = {}
        try:
            async with self._post(await self._platform.address(outgoing, codec.name, model)) as response:
                headers = response.headers
                if response.status != 200:
                    raise UpstreamError.from_response(response.status, await _read_all(_chunks(response)))
                accepted = exchange.heard = True
                return await self._read_reply(codec, response, exchange)
        except UpstreamError as error:
            if (body := self._without_secrets(error.body)) != error.body:
                error = UpstreamError.from_response(error.status, body, error.retry_after)
            error.billed, error.retry_after = accepted, waits.stated_wait(error, headers)
            raise error from None
        except aiohttp.ClientConnectorCertificateError as error:
            fix = "Set SSL_CERT_FILE to the certificate of its authority, then resume."
            raise RunStopped(
                f"{url} has a certificate that is not trusted ({error.certificate_error}). {fix}"
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            # The error's own text holds the proxy's address, and so its password.
            cause = f"the proxy refused to connect to {url}, with HTTP {error.status}"
            if error.status in (403, 407):
                raise RunStopped(f"{cause}. Check HTTPS_PROXY and NO_PROXY, then resume.") from None
            raise UpstreamError("outage", cause) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Its text may hold the whole address, with the query.
            said = self._without_secrets(str(error).encode(errors="replace")).decode()
            cause = f"{url} did not answer: {said or type(error).__name__}"
            raise UpstreamError(
                "outage", cause, billed=accepted or isinstance(error, aiohttp.SocketTimeoutError)
            ) from None
        except SHAPE_ERRORS as error:
            raise UpstreamError("outage", f"the reply is not valid {codec.name}: {error!r:.300}", billed=True) from None

    async def _read_reply(self, codec: Codec, response: aiohttp.ClientResponse, exchange: Exchange) -> Reply:
        """Read a reply, streamed or whole. Its first byte decides, since some servers mislabel what they send."""
        relay, asked_for_stream = exchange.relay, exchange.request.stream
        start, chunks = await _peek(self._platform.unframed(response.content_type, _chunks(response)))
        if start in (b"d", b"e", b":") or (response.content_type == "text/event-stream" and start != b"{"):
            return await self._read_stream(codec, chunks, exchange, relay if asked_for_stream else None)
        body = await _read_all(chunks)
        reply = codec.read_reply(json.loads(body.decode(errors="replace")))
        if relay and relay.protocol == codec.name and not asked_for_stream:
            await relay.send(body, "application/json")
        return reply

    async def _read_stream(
        self, codec: Codec, chunks: AsyncIterator[bytes], exchange: Exchange, relay: Relay | None
    ) -> Reply:
        splitter, reader, unsent = EventSplitter(), codec.stream_reader(), b""
        try:
            async for unsent in chunks:
                events = list(splitter.feed(unsent))
                for event in events:
                    reader.feed(event)
                if heard := [event for event in events if not is_keep_alive(event)]:
                    exchange.hear()
                    exchange.thinking = begins_thought(heard[-1])
                chunk, unsent = unsent, b""
                if relay:
                    await relay.stream(codec.name, chunk, events)
                if reader.done:
                    # The agent may exit now. Waiting for the server to close would cut off a call that is whole.
                    break
            for event in splitter.close():
                reader.feed(event)
                if relay:
                    await relay.stream(codec.name, b"", [event])
            return reader.finish()
        except BaseException as error:
            exchange.lost_usage += filter(None, [reader.usage])
            # A client that saw a rate limit would wait it out a second time, on its own clock.
            # One that saw a malformed call might give up, but it asks again after a cut stream.
            hidden = (
                not isinstance(error, UpstreamError) or waits.is_rate_limit(error) or error.trouble == "malformed_call"
            )
            if relay and relay.started and not hidden:
                await relay.stream(codec.name, self._without_secrets(unsent), [])
            raise

    def _without_secrets(self, body: bytes) -> bytes:
        # Some providers quote the key in an error, which may go on to the agent.
        for secret in self._connection.secrets:
            if len(secret) >= 8:
                body = body.replace(secret.encode(), b"[secret]")
        return body


async def _back_off(error: UpstreamError, wait: float | None, exchange: Exchange) -> None:
    """Wait with the agent's clock stopped, or raise if the call is not to be tried again here."""
    has_started = exchange.relay is not None and exchange.relay.started
    if wait is None or (has_started and not waits.is_rate_limit(error)):
        raise error
    exchange.note("retry", {"error": str(error), "wait": round(wait, 3)})
    with exchange.clock.paused():
        await asyncio.sleep(wait)
    if has_started:
        # Only the client can ask again now, and the limit will have passed when it does.
        raise error


def _is_from_llama_cpp(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Server") == "llama.cpp"


def _with_own(headers: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Merge in the provider's configured headers. They replace those of the same name, but add to `anthropic-beta`."""
    merged = dict(headers)
    for name, value in own.items():
        same = next((other for other in merged if other.lower() == name.lower()), name)
        merged[same] = f"{merged[same]},{value}" if same == "anthropic-beta" and same in merged else value
    return merged


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    room = MAX_REPLY_BYTES
    async for chunk in response.content.iter_any():
        if (room := room - len(chunk)) < 0:
            raise UpstreamError("outage", f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        yield chunk


async def _peek(chunks: AsyncIterator[bytes]) -> tuple[bytes, AsyncIterator[bytes]]:
    """Return the first byte that is not blank, and all the chunks."""
    seen = []
    async for chunk in chunks:
        seen.append(chunk)
        if chunk.strip():
            break

    async def again() -> AsyncIterator[bytes]:
        yield b"".join(seen)
        async for chunk in chunks:
            yield chunk

    return b"".join(seen).lstrip()[:1], again()


async def _read_all(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])
