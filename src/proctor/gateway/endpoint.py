"""The trial's endpoint, which serves its gateway over HTTP to agents that run in the sandbox."""

import asyncio
import hmac
import json
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic_core import from_json

from proctor.core.conversation import Reply, Request
from proctor.core.text import storable
from proctor.gateway import side_routes
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.base import SHAPE_ERRORS, Codec
from proctor.gateway.errors import MalformedRequest, UpstreamError
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import Relay, TokenCounter
from proctor.gateway.streaming.relay import HttpRelay

MAX_REQUEST_BYTES = 64 << 20
_PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta", "x-codex-beta-", "x-openai-internal-codex-")

Service = Callable[[web.BaseRequest], Awaitable[web.StreamResponse | None]]
"""A handler for further routes. It returns None for a request that is not its own."""
Caller = Callable[[Request, Relay], Awaitable[Reply]]
"""A wrapper around `Gateway.call`. It may refuse a request with `MalformedRequest`, which does not end the trial."""
Expose = Callable[[Callable[[], asyncio.BaseProtocol]], AbstractAsyncContextManager[str]]
"""Passes connections from a sandbox to a protocol factory, and gives the URL at which commands reach it."""

_QUIET = logging.getLogger("proctor.endpoint")
_QUIET.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str
    """The API key that the agent uses in place of every provider's real one. It is valid until the step ends."""

    @property
    def variables(self) -> dict[str, str]:
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url, "GOOGLE_GEMINI_BASE_URL": self.url}
        return urls | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), self.token)


def new_token() -> str:
    return f"proctor-{secrets.token_urlsafe(24)}"


@asynccontextmanager
async def serve(
    gateway: Gateway,
    expose: Expose,
    services: Sequence[Service] = (),
    token: str | None = None,
    call: Caller | None = None,
) -> AsyncIterator[Endpoint]:
    """Serve the gateway over HTTP inside the block. Leaving it cuts off the calls that are still under way."""
    token = token or new_token()
    handling: set[asyncio.Task[object]] = set()

    async def handle(http: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        handling.add(task)
        try:
            for service in services:
                if (response := await service(http)) is not None:
                    return response
            return await _model_route(http, gateway, token, call or gateway.call)
        except ConnectionError:
            raise
        except Exception as error:
            gateway.halt(error)
            return web.json_response({"error": {"message": "this trial has ended"}}, status=400)
        finally:
            handling.discard(task)

    # aiohttp decompresses the rest of a refused body for `lingering_time` seconds, and that blocks the event loop.
    handlers = web.Server(handle, access_log=None, logger=_QUIET, lingering_time=0.25)
    try:
        async with expose(handlers) as url:
            yield Endpoint(url, token)
    finally:
        for connection in handlers.connections:
            connection.force_close()
        for task in handling:
            task.cancel()
        await asyncio.gather(*handling, return_exceptions=True)


async def _model_route(http: web.BaseRequest, gateway: Gateway, token: str, call: Caller) -> web.StreamResponse:
    fixed = gateway.fixed_route
    if http.method == "GET" and (answer := side_routes.answer_get(http, fixed.model if fixed else None)) is not None:
        return answer
    counted = side_routes.counted_protocol(http.path)
    codec = next((c for c in map(CODECS.load, CODECS.names()) if c.name == counted or c.serves(http.path)), None)
    if codec is None or http.method != "POST":
        if http.method == "POST" and not gateway.spent.calls:
            # An agent that speaks another protocol never had its chance, so it has not failed.
            gateway.note_malformed(MalformedRequest(f"the gateway serves no protocol at {http.path!r:.200}"))
        return web.json_response({"error": {"message": "unknown endpoint"}}, status=404)
    if not has_token(http, token):
        return _error(codec, 401, "the key is not this trial's token")
    try:
        request = await _read_request(http, codec, is_count=bool(counted))
    except MalformedRequest as error:
        gateway.note_malformed(error)
        return _error(codec, 400, str(error))
    if not counted:
        return await _answer_call(http, gateway, call, codec, request)
    exact = None
    if fixed and isinstance(fixed.upstream, TokenCounter):
        exact = await fixed.upstream.count_tokens(fixed.model, request)
    return web.json_response(exact or side_routes.estimated_count(counted, request))


async def _answer_call(
    http: web.BaseRequest, gateway: Gateway, call: Caller, codec: Codec, request: Request
) -> web.StreamResponse:
    relay = HttpRelay(http, codec, request)
    try:
        async with relay.keeping_alive():
            reply = await call(request, relay)
    except Exception as error:
        if not isinstance(error, UpstreamError | MalformedRequest):
            gateway.halt(error)
        return await _answer_failure(error, relay, codec, request)
    return await relay.finish(reply)


async def _answer_failure(error: Exception, relay: HttpRelay, codec: Codec, request: Request) -> web.StreamResponse:
    refusal = error if isinstance(error, UpstreamError) and error.trouble in ("rejected", "overflow") else None
    overflow = refusal is not None and refusal.trouble == "overflow"
    own = refusal if refusal and refusal.protocol == codec.name and refusal.status < 500 else None
    # Codex looks for a full context inside the stream, where its provider reports one.
    if relay.response is not None or (overflow and own and own.billed and request.stream):
        return await relay.fail(codec.write_error(400, str(error), overflow=overflow))
    if own:
        return web.Response(status=own.status, body=own.body, content_type="application/json")
    # Most agents give up at once on a 400, and retry anything else for minutes.
    return _error(codec, 400, str(error), overflow=overflow)


async def _read_request(http: web.BaseRequest, codec: Codec, *, is_count: bool) -> Request:
    if http.path.endswith(":streamGenerateContent") and http.query.get("alt") != "sse":
        raise MalformedRequest("a Gemini stream is served only with ?alt=sse")
    data = await _read_body(http)
    try:
        body = _parsed(data)
        request = codec.read_request(side_routes.counted_body(body) if is_count else body, http.path)
    except SHAPE_ERRORS as error:
        raise MalformedRequest(storable(f"the request is not valid {codec.name}: {error!r:.300}")) from None
    passed = ((name.lower(), value) for name, value in http.headers.items() if value.isascii())
    headers = {name: value for name, value in passed if name.startswith(_PASSED_HEADERS)}
    return request.model_copy(update={"wire": request.wire and request.wire.model_copy(update={"headers": headers})})


async def _read_body(http: web.BaseRequest) -> bytes:
    """Read the body, which aiohttp decompresses, up to the size limit."""
    body = bytearray()
    try:
        # `http.read` would decompress in pieces as large as its limit, and use several times that in memory.
        async for chunk in http.content.iter_any():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise MalformedRequest(f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")
    except web.RequestPayloadError:
        raise MalformedRequest(f"the request is not valid {http.headers.get('Content-Encoding', 'HTTP')}") from None
    return bytes(body)


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        # Only the slower parser takes half of a surrogate pair, or very deep nesting.
        return json.loads(data)


def has_token(http: web.BaseRequest, token: str) -> bool:
    offered = [http.headers.get(name, "") for name in ("Authorization", "X-Api-Key", "X-Goog-Api-Key")]
    offered.append(http.query.get("key", ""))
    return any(
        hmac.compare_digest(value.removeprefix("Bearer ").encode(errors="replace"), token.encode()) for value in offered
    )


def _error(codec: Codec, status: int, message: str, *, overflow: bool = False) -> web.Response:
    return web.json_response(
        codec.write_error(status, message, overflow=overflow), status=status, headers={"x-should-retry": "false"}
    )
