"""Choosing the tasks that a gate runs."""

import secrets

from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.userfiles import unknown
from proctor.gates import github
from proctor.planning.loading import LoadedSuite, load
from proctor.sandboxes.scratch import scratch_folder

_TIERS = ("all", "required", "advisory")


def read_suite(request: RunRequest) -> LoadedSuite:
    with scratch_folder(secrets.token_hex(6)) as scratch:
        return load(request, scratch)


def tasks_in_tier(loaded: LoadedSuite, tier: str) -> list[str]:
    if tier not in _TIERS:
        raise BadInput(unknown("tier", tier, _TIERS))
    if tasks := [task.id for task in loaded.chosen() if tier in ("all", task.tier)]:
        return tasks
    raise BadInput(f"{loaded.suite.name}: no task is left by --tier {tier} and the filters. Widen them.")


def lacks_secrets(request: RunRequest) -> bool:
    event = github.GitHubEvent.current()
    return bool(event and event.from_fork) and not (request.experiment | request.flags).get("replay")
