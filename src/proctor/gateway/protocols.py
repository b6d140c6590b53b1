"""The gateway's interfaces: guards limit calls, a router picks the model, and upstreams answer."""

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
    """Passes a provider's reply on to an HTTP client as it arrives."""

    @property
    def protocol(self) -> str: ...

    @property
    def started(self) -> bool:
        """Whether a part of the reply has been sent, after which the call cannot be retried."""

    def discard(self) -> None:
        """Drop whatever was held back from a try that has failed."""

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
    """True while no request is with the provider, so that cancelling the call now costs nothing."""
    lost_tries: int = 0
    """How many tries broke off after the provider may have begun to charge."""
    lost_usage: list[Usage] = field(default_factory=list)
    """The usage that those tries had reported before they broke off."""
    outage: str | None = None
    """The latest failure for which the call was tried again."""
    translation: dict[str, JsonValue] | None = None
    """Set by the upstream if it translated the request, or left anything out of it."""
    caveats: list[str] = field(default_factory=list)
    """What the upstream changed in the request, because the server refuses it."""
    thinking: bool = False
    """Set while the last thing that the provider said is that the model has begun to think."""
    silent_since: float | None = None
    """When the provider was asked or last sent a part of its reply. None while it is not awaited."""
    longest_silence: float = 0.0

    def hear(self) -> None:
        """Record that the provider has just sent a part of its reply."""
        now = time.monotonic()
        self.longest_silence = max(self.longest_silence, now - (self.silent_since or now))
        self.silent_since = now


class Upstream(Protocol):
    async def complete(self, model: Model, exchange: Exchange) -> Reply:
        """Return the model's reply. Raises `UpstreamError` once it gives up retrying."""


@runtime_checkable
class TokenCounter(Protocol):
    async def count_tokens(self, model: Model, request: Request) -> Json | None:
        """Return the provider's own token count in the request's protocol, or None if it gives none."""


@dataclass(frozen=True)
class Route:
    model: Model
    upstream: Upstream
    slot: Slot = nullcontext


class Router(Protocol):
    async def route(self, request: Request) -> Route:
        """Choose the model and the upstream for a request. It may raise `Refused`."""


class Guard(Protocol):
    def check(self, spent: Spend, in_flight: int) -> None:
        """Raise `Refused` to stop the agent before another call.

        `spent` has this attempt's tokens and dollars, and this step's calls.
        """

    def charge(self, spend: Spend) -> None:
        """Count the spend of a call that has ended."""


@dataclass(frozen=True)
class FixedRouter:
    """Routes every call to the variant's model, whichever model the agent names."""

    fixed: Route

    async def route(self, request: Request) -> Route:
        return self.fixed
