"""The values that must not be stored in a run's directory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proctor.agents import AGENTS
from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest
from proctor.gateway import providers
from proctor.planning.plan import Plan
from proctor.store.disk import SCRUBBED, SHORTEST_KEY


def secrets_of(plan: Plan, out: Path) -> list[str]:
    keys = [key for key in providers.secrets(plan.settings.providers) if len(key) >= SHORTEST_KEY]
    # A run is found again by these, so a value that is part of one must stay as it is.
    names = "\0".join(map(str, _names(plan, out)))
    return [value for value in (*keys, *_host_values(plan), *_agent_secrets(plan)) if value not in names]


def refuse_scrubbed(run: Manifest) -> None:
    """Refuse a run whose settings lost a key to scrubbing, as its trials would fail through no fault of the agent's."""
    requests = run.order, *(segment.order for segment in run.segments)
    for name, value in (item for request in requests for item in (request.experiment | request.flags).items()):
        if SCRUBBED in str(value):
            raise BadInput(
                f"the run cannot be resumed: its setting {name!r} held a key, which was stored as {SCRUBBED}. "
                "Start a new run with no key in its settings."
            )


def _names(plan: Plan, out: Path) -> Iterator[object]:
    request = plan.manifest.order
    yield from (out, request.directory, request.experiment_file, plan.settings.suite, *plan.tasks)
    for planned in plan.manifest.variants:
        yield from (planned.variant.name, *(model.ref for model in planned.variant.models))


def _host_values(plan: Plan) -> Iterator[str]:
    passed = {name for task in plan.tasks.values() for name in task.environment.host_variables}
    # The hosts that pass by a proxy are no secret, and scrubbing "localhost" would spoil transcripts.
    return (os.environ.get(name, "") for name in passed if name.lower() != "no_proxy")


def _agent_secrets(plan: Plan) -> Iterator[str]:
    for planned in plan.manifest.variants:
        # Stored work can be graded again after its agent or its login has gone.
        with suppress(BadInput):
            yield from AGENTS.load(planned.variant.agent).secrets(planned.variant)
