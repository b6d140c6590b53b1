"""The interface of a codec, which reads and writes one wire protocol."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from proctor.core.conversation import Reply, Request, Usage
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs.sse import ServerEvent

SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)
"""The exceptions that reading JSON of an unexpected shape can raise."""


class Outgoing(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Json


class StreamReader(Protocol):
    """Builds a reply from the events of a provider's stream."""

    done: bool
    """Whether the protocol's last event has come."""

    @property
    def usage(self) -> Usage | None:
        """The tokens counted so far, which are the least that a broken stream has cost."""

    def feed(self, event: ServerEvent) -> None:
        """Read one event. Raises `UpstreamError` for an error sent within the stream."""

    def finish(self) -> Reply:
        """Return the whole reply. Raises `UpstreamError` if the stream was cut off."""


class Codec(Protocol):
    """Reads and writes the requests, replies, streams and errors of one wire protocol."""

    name: str

    def serves(self, path: str) -> bool:
        """Say whether a POST to this path is a model call in this protocol."""

    def read_request(self, body: Json, path: str = "") -> Request: ...

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        """Return the request's body with only the allowed tools."""

    def translate(self, request: Request, model: Model) -> Json:
        """Return the body, in this protocol, of a request that did not come in it."""

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        """Return the HTTP request for a body, with the model's name, its settings and the key added."""

    def read_reply(self, body: Json) -> Reply: ...

    def write_reply(self, reply: Reply, request: Request) -> Json: ...

    def stream_reader(self) -> StreamReader: ...

    def write_stream(self, reply: Reply, request: Request) -> Iterable[bytes]: ...

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json: ...
