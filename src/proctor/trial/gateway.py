"""Building an attempt's gateway from its variant: the router, the upstreams and the guards."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from proctor.core.clock import Clock
from proctor.core.errors import Fault
from proctor.core.journal import Journal
from proctor.core.profile import Profile
from proctor.core.records import TrialKey
from proctor.core.takeover import Phase
from proctor.core.threads import offload
from proctor.core.variant import Model, Recording, Takeover
from proctor.gateway import providers
from proctor.gateway.gateway import Gateway
from proctor.gateway.guards import TrialLimits
from proctor.gateway.protocols import FixedRouter, Guard, Route
from proctor.gateway.simulated import Simulated
from proctor.sandboxes.base import Sandbox
from proctor.sandboxes.workspace import Workspace
from proctor.store.directory import RunDirectory
from proctor.takeover.rehearsal import Afresh
from proctor.takeover.view import View
from proctor.trial.spec import Services, TrialContext, TrialSpec

if TYPE_CHECKING:
    from proctor.gateway.replay import Replay

_REPLAYED = (
    "This is a replay of run {run}: no model was called and nothing was spent. Tokens are the recording's, and times "
    "leave the model out. It checks the tools, graders and harness, and is no new measurement of the model."
)


async def gateway_for(
    context: TrialContext,
    profile: Profile,
    workspace: Workspace | None,
    clock: Clock,
    max_calls: int | None,
    sandbox: Sandbox | None,
) -> Gateway:
    """Build the agent's gateway. It goes on from any calls that the journal already holds."""
    spec, journal, services = context.spec, context.journal, context.services
    model, takeover = spec.variant.model, spec.variant.takeover
    limited = spec.variant.model_copy(update={"max_turns": max_calls})
    guards: list[Guard] = [TrialLimits(limited), services.budget]
    gateway: Gateway
    if model and (recording := spec.variant.replay):
        from proctor.gateway.replay import ReplayGateway

        context.add_caveat(_REPLAYED.format(run=recording.run))
        gateway = ReplayGateway(await offload(partial(_replay, recording, spec)), model, limited, journal, clock)
    elif takeover:
        from proctor.takeover.gateway import TakeoverGateway
        from proctor.takeover.router import TakeoverContext, TakeoverRouter

        routes, prefix = await _phases(takeover, context, profile), await _prefix(takeover, model, services)
        identity = {"task": spec.task.id, "variant": spec.variant.name, "repeat": spec.repeat, "seed": spec.seed}
        routed = TakeoverContext(
            takeover, routes, profile, workspace, journal, clock, prefix, identity, len(spec.task.steps), sandbox
        )
        gateway = TakeoverGateway(TakeoverRouter(routed), guards, journal, clock, spec.variant.tools)
    else:
        router = FixedRouter(await _route_to(model, context, profile)) if model else None
        gateway = Gateway(router, guards, journal, clock, spec.variant.tools)
    if events := journal.events():
        gateway.continue_after(events)
    return gateway


async def grader_gateway(context: TrialContext, model: Model, journal: Journal) -> Gateway:
    """Build a gateway for a grader, which records in a journal of its own and has no limit but the run's budget."""
    return Gateway(FixedRouter(await _route_to(model, context, Profile())), [context.services.budget], journal, Clock())


async def _route_to(model: Model, context: TrialContext, profile: Profile) -> Route:
    spec, services = context.spec, context.services
    if model.simulated:
        seed = f"{spec.seed}/{spec.task.id}/{spec.variant.name}/{spec.repeat}"
        return Route(model, Simulated(spec.task, profile, seed))
    # aiohttp is slow to import, and simulated runs do without it.
    from proctor.gateway.remote import Remote

    connect = partial(providers.connect, model.provider, spec.providers, services.variables)
    remote = await services.resources.get((Remote, model.provider), lambda: Remote.open(connect()))
    return Route(model, remote, partial(services.throttles.slot, model.provider))


def _replay(recording: Recording, spec: TrialSpec) -> "Replay":
    from proctor.gateway.replay import Replay
    from proctor.gateway.replay.matching import Matcher

    task, run = spec.task, RunDirectory(recording.files.root)
    key = TrialKey(task.id, recording.variant, spec.repeat)
    if (attempt := run.record(key).attempt) is None:
        raise Fault(f"the recording {run.path} no longer holds this trial. Put it back", retry=False)
    options = [*spec.variant.options.values(), spec.variant.instructions and spec.variant.instructions.text]
    installed = [item.source for item in (*task.install, *spec.variant.install)]
    matcher = Matcher(
        written_texts=[*(step.prompt for step in task.steps), *(text for text in options if isinstance(text, str))],
        written_files=[*filter(None, [task.input]), *installed, *spec.variant.customization_files],
        ignored=[re.compile(pattern) for pattern in recording.ignored],
    )
    return Replay(run.attempt(key, attempt.number).transcript(), [step.stop for step in attempt.steps], matcher)


async def _phases(takeover: Takeover, context: TrialContext, profile: Profile) -> dict[Phase, Route]:
    student = context.spec.variant.model
    routes: dict[Phase, Route] = {}
    if student and takeover.kind != "P1":
        routes["student"] = await _route_to(student, context, profile)
    if takeover.teacher:
        route = await _route_to(takeover.teacher, context, profile)
        routes["teacher"] = Route(route.model, Afresh(route.upstream)) if route.model.simulated else route
    return routes


async def _prefix(takeover: Takeover, student: Model | None, services: Services) -> Callable[[View], list[int]] | None:
    if takeover.kind == "P1" or not takeover.tokenizer:
        return None
    from proctor.takeover.tokenizer import Tokenizer, switches_for

    tokenizer = await services.resources.get(
        (Tokenizer, takeover.tokenizer), partial(Tokenizer.open, takeover.tokenizer)
    )
    if tokenizer.hashes != takeover.tokenizer_files:
        raise Fault(f"the tokenizer {takeover.tokenizer} has changed since the run began. Put it back", retry=False)
    return partial(tokenizer.prefix, switches=switches_for(student))
