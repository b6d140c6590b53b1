"""The variant's tool list, kept for agents that run their own tools."""

from collections.abc import Collection

from proctor.core.conversation import Reply, Request, ToolCall, Wire
from proctor.gateway.codecs import CODECS
from proctor.gateway.errors import MalformedRequest
from proctor.gateway.protocols import Relay

BLOCKED = "not_allowed__"
"""Put before the name in a call of a forbidden tool. The agent knows no such tool, and tells the model so."""
_UNSEEN = frozenset(f"the field {name}" for name in ("functions", "n", "candidateCount", "mcp_servers"))
"""These offer tools in another way, or ask for further replies, of which the gateway reads only the first."""


def refusal(wire: Wire) -> MalformedRequest | None:
    """For a request that could bring a tool call past the list."""
    unseen = sorted(_UNSEEN.intersection(wire.untranslatable))
    return MalformedRequest(f"{unseen[0]} would get around this variant's tool list") if unseen else None


def restrict(request: Request, allowed: Collection[str]) -> Request:
    """The model is offered no other tool."""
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
    """Some agents run a tool whether or not the model was offered it."""
    parts = tuple(
        part.model_copy(update={"name": BLOCKED + part.name})
        if isinstance(part, ToolCall) and part.name in forbidden
        else part
        for part in reply.message.parts
    )
    return reply.model_copy(update={"message": reply.message.with_parts(parts)})


class HeldRelay:
    """Keeps a provider's bytes back until the reply is known to call no forbidden tool."""

    started = False

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self.protocol = relay.protocol
        self._held: list[bytes] = []
        self._content_type = ""

    def begin(self) -> None:
        self._held.clear()

    async def send(self, data: bytes, content_type: str) -> None:
        self._held.append(data)
        self._content_type = content_type

    async def release(self) -> None:
        if self._held:
            await self._relay.send(b"".join(self._held), self._content_type)
