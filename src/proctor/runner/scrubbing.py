"""The values that must not be stored in a run's directory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.userfiles import read_text
from proctor.gateway import providers
from proctor.planning.plan import Plan
from proctor.store.disk import SCRUBBED, SHORTEST_KEY


def secrets_of(plan: Plan, out: Path) -> list[str]:
    keys = [key for key in providers.secrets(plan.settings.providers) if len(key) >= SHORTEST_KEY]
    # A run is found again by these, so a value that is part of one must stay as it is.
    names = "\0".join(map(str, _names(plan, out)))
    return [value for value in (*keys, *_host_values(plan), *_logins(plan)) if value not in names]


def refuse_scrubbed(request: RunRequest) -> None:
    """The remaining trials would get the mark in place of the key, and fail through no fault of the agent's."""
    for name, value in (request.experiment | request.flags).items():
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


def _logins(plan: Plan) -> Iterator[str]:
    """An agent can read its login, and may copy it into its work."""
    for folder in {planned.variant.options.get("login") for planned in plan.manifest.variants} - {None}:
        with suppress(BadInput):
            yield from re.findall(r':\s*"([^"]{16,})"', read_text(Path(str(folder), "auth.json")))
