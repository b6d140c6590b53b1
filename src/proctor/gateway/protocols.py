"""The seams of the gateway: guards limit calls, a router picks the model, and upstreams answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request
from proctor.core.records import Spend
from proctor.core.variant import Model
from proctor.gateway.translation import Originals


class Relay(Protocol):
    """The way back to a client that speaks HTTP, for passing a provider's bytes through as they come."""

    @property
    def protocol(self) -> str: ...

    @property
    def started(self) -> bool:
        """Once bytes have gone out, the call cannot be tried again."""

    async def send(self, data: bytes, content_type: str) -> None: ...


@dataclass
class Exchange:
    """One call on its way to an upstream."""

    request: Request
    step: int
    clock: Clock
    note: Callable[[str, dict[str, JsonValue]], None]
    relay: Relay | None = None
    originals: Originals = field(default_factory=Originals)
    heard: bool = False
    """Set by the upstream once the provider has begun a reply."""
    unbilled: bool = False
    """Set while no request is with the provider, so that a cut now costs nothing."""
    lost_tries: int = 0
    """Tries that broke off after the provider may have begun to charge."""


class Upstream(Protocol):
    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        """Raises `UpstreamError` when it has given up."""


@dataclass(frozen=True)
class Route:
    model: Model
    upstream: Upstream


class Router(Protocol):
    async def route(self, request: Request) -> Route:
        """May raise `Refused`."""


class Guard(Protocol):
    def check(self, spent: Spend, in_flight: int) -> None:
        """Raise `Refused` to stop the agent before another call. `spent` is this attempt's."""

    def charge(self, spend: Spend) -> None:
        """Told of each call as it ends."""


@dataclass(frozen=True)
class FixedRouter:
    """The variant's model answers, whichever one the agent names."""

    fixed: Route

    async def route(self, request: Request) -> Route:
        return self.fixed
