"""Enforcing a variant's tool list on agents that run their own tools."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from proctor.core.conversation import Reply, Request, ToolCall, Wire
from proctor.gateway.codecs import CODECS
from proctor.gateway.codecs.base import SHAPE_ERRORS
from proctor.gateway.codecs.sse import ServerEvent
from proctor.gateway.errors import MalformedRequest, UpstreamError
from proctor.gateway.protocols import Relay
from proctor.gateway.streaming.events import is_prose
from proctor.gateway.streaming.writers import as_bytes

BLOCKED = "not_allowed__"
"""The prefix for the name in a call of a forbidden tool. The agent knows no such tool, and tells the model so."""
_ARGUMENTS = ("input", "args", "arguments")
_UNSEEN = frozenset(f"the field {name}" for name in ("functions", "n", "candidateCount", "mcp_servers"))
"""Fields that offer tools in another way, or ask for several replies, of which the gateway reads only the first."""


def refusal(wire: Wire) -> MalformedRequest | None:
    """Return the error for a request that could get a tool call past the tool list, or None."""
    unseen = sorted(_UNSEEN.intersection(wire.untranslatable))
    return MalformedRequest(f"{unseen[0]} would get around this variant's tool list") if unseen else None


def restrict(request: Request, allowed: Collection[str]) -> Request:
    """Return the request with only the allowed tools."""
    tools = tuple(tool for tool in request.tools if tool.name in allowed)
    if request.wire is None or tools == request.tools:
        return request
    body = CODECS.load(request.wire.protocol).keep_tools(request.wire.body, allowed)
    # Reading it again also forgets that a removed tool could not be translated.
    again = CODECS.load(request.wire.protocol).read_request(body)
    assert again.wire
    wire = again.wire.model_copy(update={"headers": request.wire.headers})
    return again.model_copy(update={"wire": wire, "stream": request.stream})


def disarm(reply: Reply, forbidden: Collection[str]) -> Reply:
    """Rename the reply's calls of forbidden tools, since some agents run a tool that the model was not offered."""
    parts = tuple(
        part.model_copy(update={"name": BLOCKED + part.name})
        if isinstance(part, ToolCall) and part.name in forbidden
        else part
        for part in reply.message.parts
    )
    return reply.model_copy(update={"message": reply.message.with_parts(parts)})


class HeldRelay:
    """A relay that passes on a stream's text, and holds the rest from the first tool call until `release`."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self.protocol = relay.protocol
        self._whole: tuple[bytes, str] | None = None
        self._passed: list[ServerEvent] = []
        self._held: list[ServerEvent] = []

    @property
    def started(self) -> bool:
        return self._relay.started

    def discard(self) -> None:
        self._whole, self._passed, self._held = None, [], []
        self._relay.discard()

    async def send(self, data: bytes, content_type: str) -> None:
        self._whole = data, content_type

    async def stream(self, protocol: str, data: bytes, events: Sequence[ServerEvent]) -> None:
        if protocol != self.protocol:
            # Of a translated stream, only text and reasoning go out before the reply is whole.
            await self._relay.stream(protocol, data, events)
            return
        for event in events:
            if self._held or not is_prose(protocol, event):
                self._held.append(event)
            else:
                self._passed.append(event)
                await self._pass_on([event])

    async def release(self, forbidden: Collection[str]) -> None:
        """Send what was held, with the calls of forbidden tools renamed.

        If there is such a call and nothing has been sent yet, send nothing: the caller writes the whole reply.
        """
        if forbidden and not self.started:
            self.discard()
        elif self._whole:
            await self._relay.send(*self._whole)
        elif self._held:
            await self._pass_on(self._disarmed(forbidden) if forbidden else self._held)

    def _disarmed(self, forbidden: Collection[str]) -> list[ServerEvent]:
        """Return the held events with these tools renamed, or none if a call would still get through."""
        reader = CODECS.load(self.protocol).stream_reader()
        with suppress(*SHAPE_ERRORS, UpstreamError):
            renamed = [
                event._replace(data=json.dumps(_renamed(json.loads(event.data), forbidden)))
                if event.data.strip() != "[DONE]"
                else event
                for event in self._held
            ]
            for event in (*self._passed, *renamed):
                reader.feed(event)
            if not any(call.name in forbidden for call in reader.finish().message.tool_calls):
                return renamed
        return []

    async def _pass_on(self, events: Sequence[ServerEvent]) -> None:
        # Without the events the relay holds the start for its full time, in which the call can still be tried again.
        await self._relay.stream(self.protocol, b"".join(map(as_bytes, events)), ())


def _renamed(value: Any, forbidden: Collection[str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, forbidden) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {key: inner if key in _ARGUMENTS else _renamed(inner, forbidden) for key, inner in value.items()}
    if isinstance(name := value.get("name"), str) and name in forbidden:
        renamed["name"] = BLOCKED + name
    return renamed
