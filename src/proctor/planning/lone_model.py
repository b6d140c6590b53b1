"""A model that a command calls outside any run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from proctor.core.clock import Clock
from proctor.core.errors import BadInput
from proctor.core.journal import Event, Journal
from proctor.core.manifest import RunRequest
from proctor.core.variant import Model, ModelSettings, Provider
from proctor.gateway import providers
from proctor.gateway.gateway import Gateway
from proctor.gateway.protocols import FixedRouter, Route
from proctor.gateway.remote import Remote
from proctor.planning.settings import Layer, RunSettings, layers_of, merge
from proctor.planning.variants import model_named


@dataclass
class _Notes:
    """A minimal journal for a gateway, which keeps its events in memory."""

    stored: list[Event] = field(default_factory=list)

    def append(self, event: Event) -> None:
        self.stored.append(event)

    def events(self) -> Sequence[Event]:
        return self.stored


@dataclass(frozen=True)
class LoneModel:
    model: Model
    connection: providers.ProviderConnection
    notes: _Notes = field(default_factory=_Notes)
    """The events that its gateway has recorded."""

    @classmethod
    def named(cls, ref: str, request: RunRequest, patience: float | None = None) -> "LoneModel":
        """Resolve a model with a request's settings.

        With `patience`, failed calls are not retried, and a call may be idle for at most that many seconds.
        """
        experiment, flags = layers_of(request)
        flags.refuse_unknown({"providers", "models", *ModelSettings.model_fields})
        run = merge(RunSettings, [experiment, flags])
        own = Layer(run.models[ref].model_dump(exclude_unset=True) if ref in run.models else {})
        layers = [Layer(request.agent_defaults["builtin"]), experiment, own, flags]
        model, defined = model_named(ref, merge(ModelSettings, layers)), run.providers
        if model.simulated:
            raise BadInput(f"{ref} is simulated, and has no provider to call. Name a real model.")
        if patience and model.provider in (*providers.KNOWN, *providers.CLOUDS, *defined):
            settings = defined.get(model.provider, Provider())
            hasty: dict[str, Any] = {"http_retries": 0, "idle_timeout": min(settings.idle_timeout, patience)}
            defined = defined | {model.provider: settings.model_copy(update=hasty)}
        return cls(model, providers.connect(model.provider, defined))

    @asynccontextmanager
    async def gateway(self) -> AsyncIterator[Gateway]:
        async with Remote.open(self.connection) as remote:
            yield Gateway(FixedRouter(Route(self.model, remote)), [], cast(Journal, self.notes), Clock())
