"""Putting an attempt's gateway together from its variant: the router, the upstreams and the guards."""

from functools import partial

from proctor.core.clock import Clock
from proctor.core.journal import Journal
from proctor.core.profile import Profile
from proctor.core.variant import Model
from proctor.engine.spec import Services, TrialSpec
from proctor.gateway import providers
from proctor.gateway.gateway import Gateway
from proctor.gateway.guards import TrialLimits
from proctor.gateway.protocols import FixedRouter, Route
from proctor.gateway.simulated import Simulated
from proctor.sandboxes.workspace import Workspace


async def gateway_for(
    spec: TrialSpec, profile: Profile, workspace: Workspace, journal: Journal, services: Services, clock: Clock
) -> Gateway:
    model = spec.variant.model
    router = FixedRouter(await route_to(model, spec, profile, services)) if model else None
    return Gateway(router, [TrialLimits(spec.variant), services.budget], journal, clock, spec.variant.tools)


async def route_to(model: Model, spec: TrialSpec, profile: Profile, services: Services) -> Route:
    if model.simulated:
        return Route(
            model, Simulated(spec.task, profile, f"{spec.seed}/{spec.task.id}/{spec.variant.name}/{spec.repeat}")
        )
    # aiohttp is slow to import, and simulated runs do without it.
    from proctor.gateway.remote import Remote

    connection = providers.connect(model.provider, spec.providers)
    return Route(model, await services.resources.get((Remote, model.provider), partial(Remote.open, connection)))
