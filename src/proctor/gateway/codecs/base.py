"""What a codec does. It is the only code that knows its protocol's shapes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from proctor.core.conversation import Reply, Request, Usage
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs.sse import ServerEvent

SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)
"""What reading JSON of the wrong shape raises."""


class Outgoing(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Json


class StreamReader(Protocol):
    done: bool
    """Whether the protocol's last event has come."""

    @property
    def usage(self) -> Usage | None:
        """What has been counted so far: the least that a broken stream has cost."""

    def feed(self, event: ServerEvent) -> None:
        """Raises `UpstreamError` for an error sent within the stream."""

    def finish(self) -> Reply:
        """Raises `UpstreamError` if the stream was cut off."""


class Codec(Protocol):
    name: str

    def serves(self, path: str) -> bool:
        """Whether a POST to this path is one of its model calls."""

    def read_request(self, body: Json, path: str = "") -> Request: ...

    def keep_tools(self, body: Json, allowed: Collection[str]) -> Json:
        """The same request, offering no other tools."""

    def translate(self, request: Request, model: Model) -> Json:
        """The body for a request that did not come in this protocol."""

    def address(self, body: Json, model: Model, key: str | None, *, stream: bool, is_vendor: bool) -> Outgoing:
        """Put the model, its settings and the key on a body, translated or not."""

    def read_reply(self, body: Json) -> Reply: ...

    def write_reply(self, reply: Reply, request: Request) -> Json: ...

    def stream_reader(self) -> StreamReader: ...

    def write_stream(self, reply: Reply, request: Request) -> Iterable[bytes]: ...

    def write_error(self, status: int, message: str, *, overflow: bool = False) -> Json: ...
