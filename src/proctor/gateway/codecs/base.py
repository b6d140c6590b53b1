"""What a codec does. It is the only code that knows its protocol's shapes."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from proctor.core.conversation import Reply, Request
from proctor.core.variant import Model
from proctor.gateway.codecs.sse import ServerEvent

Json = dict[str, Any]
SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape raises."""


class Outgoing(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Json


class StreamReader(Protocol):
    done: bool
    """Whether the protocol's last event has come."""

    def feed(self, event: ServerEvent) -> None:
        """Raises `UpstreamError` for an error sent within the stream."""

    def finish(self) -> Reply:
        """Raises `UpstreamError` if the stream was cut off."""


class Codec(Protocol):
    name: str

    def serves(self, path: str) -> bool:
        """Whether a POST to this path is one of its model calls."""

    def read_request(self, body: Json) -> Request: ...

    def write_request(self, request: Request, model: Model, key: str | None, *, is_vendor: bool) -> Outgoing:
        """A request that came in this protocol keeps its own body, but for the model's settings."""

    def read_reply(self, body: Json) -> Reply: ...

    def write_reply(self, reply: Reply, request: Request) -> Json: ...

    def stream_reader(self) -> StreamReader: ...

    def write_stream(self, reply: Reply, request: Request) -> Iterable[bytes]: ...

    def write_error(self, status: int, message: str) -> Json: ...
