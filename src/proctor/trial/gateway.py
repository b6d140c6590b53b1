"""Putting an attempt's gateway together from its variant: the router, the upstreams and the guards."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from proctor.core.clock import Clock
from proctor.core.errors import Fault
from proctor.core.journal import CAVEAT, Journal, Noted
from proctor.core.profile import Profile
from proctor.core.records import TrialKey
from proctor.core.takeover import Phase
from proctor.core.variant import Model, Recording, Takeover
from proctor.gateway import providers
from proctor.gateway.gateway import Gateway
from proctor.gateway.guards import TrialLimits
from proctor.gateway.protocols import FixedRouter, Guard, Route
from proctor.gateway.simulated import Simulated
from proctor.sandboxes.workspace import Workspace
from proctor.store.directory import RunDirectory
from proctor.takeover.rehearsal import Afresh
from proctor.takeover.view import View
from proctor.trial.spec import Services, TrialSpec

if TYPE_CHECKING:
    from proctor.gateway.replay import Replay

_REPLAYED = (
    "This is a replay of run {run}: no model was called and nothing was spent. Tokens are the recording's, and times "
    "leave the model out. It checks the tools, graders and harness, and is no new measurement of the model."
)


async def gateway_for(
    spec: TrialSpec, profile: Profile, workspace: Workspace, journal: Journal, services: Services, clock: Clock
) -> Gateway:
    model, takeover = spec.variant.model, spec.variant.takeover
    limited = spec.variant.model_copy(update={"max_turns": spec.variant.max_turns or spec.task.max_turns})
    if model and (recording := spec.variant.replay):
        journal.append(Noted(topic=CAVEAT, data={"text": _REPLAYED.format(run=recording.run)}))
        from proctor.gateway.replay import ReplayGateway

        return ReplayGateway(_replay(recording, spec), model, limited, journal, clock)
    guards: list[Guard] = [TrialLimits(limited), services.budget]
    if takeover:
        from proctor.takeover.gateway import TakeoverGateway
        from proctor.takeover.router import TakeoverContext, TakeoverRouter

        routes, prefix = await _phases(takeover, spec, profile, services), await _prefix(takeover, model, services)
        identity = {"task": spec.task.id, "variant": spec.variant.name, "repeat": spec.repeat, "seed": spec.seed}
        context = TakeoverContext(
            takeover, routes, profile, workspace, journal, clock, prefix, identity, len(spec.task.steps)
        )
        return TakeoverGateway(TakeoverRouter(context), guards, journal, clock, spec.variant.tools)
    router = FixedRouter(await route_to(model, spec, profile, services)) if model else None
    return Gateway(router, guards, journal, clock, spec.variant.tools)


async def route_to(model: Model, spec: TrialSpec, profile: Profile, services: Services) -> Route:
    if model.simulated:
        return Route(
            model, Simulated(spec.task, profile, f"{spec.seed}/{spec.task.id}/{spec.variant.name}/{spec.repeat}")
        )
    # aiohttp is slow to import, and simulated runs do without it.
    from proctor.gateway.remote import Remote

    connection = providers.connect(model.provider, spec.providers)
    return Route(model, await services.resources.get((Remote, model.provider), partial(Remote.open, connection)))


def _replay(recording: Recording, spec: TrialSpec) -> "Replay":
    from proctor.gateway.replay import Replay
    from proctor.gateway.replay.matching import Matcher

    task, run = spec.task, RunDirectory(recording.files.root)
    key = TrialKey(task.id, recording.variant, spec.repeat)
    if (attempt := run.record(key).attempt) is None:
        raise Fault(f"the recording {run.path} no longer holds this trial. Put it back", retry=False)
    options = spec.variant.options.values()
    matcher = Matcher(
        written_texts=[*(step.prompt for step in task.steps), *(text for text in options if isinstance(text, str))],
        written_files=[*filter(None, [task.input]), *(item.source for item in (*task.install, *spec.variant.install))],
        ignored=[re.compile(pattern) for pattern in recording.ignored],
    )
    return Replay(run.attempt(key, attempt.number).transcript(), [step.stop for step in attempt.steps], matcher)


async def _phases(takeover: Takeover, spec: TrialSpec, profile: Profile, services: Services) -> dict[Phase, Route]:
    routes: dict[Phase, Route] = {}
    if spec.variant.model and takeover.kind != "P1":
        routes["student"] = await route_to(spec.variant.model, spec, profile, services)
    if takeover.teacher:
        route = await route_to(takeover.teacher, spec, profile, services)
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
