"""The seams of the gateway: guards limit calls, a router picks the model, and upstreams answer."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pydantic import JsonValue

from proctor.core.clock import Clock
from proctor.core.conversation import Reply, Request, Usage
from proctor.core.records import Spend
from proctor.core.values import Json
from proctor.core.variant import Model
from proctor.gateway.codecs.sse import ServerEvent
from proctor.gateway.translation import Originals


class Relay(Protocol):
    """The way back to a client that speaks HTTP, for passing a provider's reply on as it comes."""

    @property
    def protocol(self) -> str: ...

    @property
    def started(self) -> bool:
        """Once a part of the reply has gone out, the call cannot be tried again."""

    def discard(self) -> None:
        """A try has failed, so whatever was held back from it is void."""

    async def send(self, data: bytes, content_type: str) -> None:
        """Take a whole reply in the client's protocol."""

    async def stream(self, protocol: str, data: bytes, events: Sequence[ServerEvent]) -> None:
        """Take the next bytes of a stream in any protocol, with the events that they complete."""


Slot = Callable[[Clock], AbstractAsyncContextManager[object]]
"""Waits for a turn to call the provider. The default never waits."""


@dataclass
class Exchange:
    """One call on its way to an upstream."""

    request: Request
    step: int
    clock: Clock
    note: Callable[[str, dict[str, JsonValue]], None]
    relay: Relay | None = None
    originals: Originals = field(default_factory=Originals)
    slot: Slot = nullcontext
    began: float = field(default_factory=time.monotonic)
    heard: bool = False
    """Set by the upstream once the provider has begun a reply."""
    unbilled: bool = False
    """Set while no request is with the provider, so that a cut now costs nothing."""
    lost_tries: int = 0
    """Tries that broke off after the provider may have begun to charge."""
    lost_usage: list[Usage] = field(default_factory=list)
    """What those tries had counted by then."""
    outage: str | None = None
    """The latest failure for which the call was tried again."""
    translation: dict[str, JsonValue] | None = None
    """Set by the upstream if it translated the request, or left anything out of it."""
    caveats: list[str] = field(default_factory=list)
    """What the upstream changed in the request, because the server refuses it."""
    thinking: bool = False
    """Set while the last thing that the provider said is that the model has begun to think."""
    silent_since: float | None = None
    """While the provider is awaited: when it was asked, or last sent a part of its reply."""
    longest_silence: float = 0.0

    def hear(self) -> None:
        now = time.monotonic()
        self.longest_silence = max(self.longest_silence, now - (self.silent_since or now))
        self.silent_since = now


class Upstream(Protocol):
    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        """Raises `UpstreamError` when it has given up."""


@runtime_checkable
class TokenCounter(Protocol):
    async def count_tokens(self, model: Model, request: Request) -> Json | None:
        """The provider's own answer, if it gives one in the request's protocol."""


@dataclass(frozen=True)
class Route:
    model: Model
    upstream: Upstream
    slot: Slot = nullcontext


class Router(Protocol):
    async def route(self, request: Request) -> Route:
        """May raise `Refused`."""


class Guard(Protocol):
    def check(self, spent: Spend, in_flight: int) -> None:
        """Raise `Refused` to stop the agent before another call.

        `spent` has this attempt's tokens and dollars, and this step's calls.
        """

    def charge(self, spend: Spend) -> None:
        """Told of each call as it ends."""


@dataclass(frozen=True)
class FixedRouter:
    """The variant's model answers, whichever one the agent names."""

    fixed: Route

    async def route(self, request: Request) -> Route:
        return self.fixed
