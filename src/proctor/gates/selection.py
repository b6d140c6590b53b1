"""Choosing the tasks that a gate runs."""

import secrets
from collections.abc import Sequence

from proctor.core.errors import BadInput
from proctor.core.manifest import PlannedTask, RunRequest
from proctor.core.task import Task
from proctor.core.userfiles import unknown
from proctor.gates import github
from proctor.gateway import providers
from proctor.graders import grader_for
from proctor.planning import readiness
from proctor.planning.loading import LoadedSuite, load
from proctor.planning.plan import Plan, Planner
from proctor.sandboxes.scratch import scratch_folder

_TIERS = ("all", "required", "advisory")


def read_suite(request: RunRequest) -> LoadedSuite:
    with scratch_folder(secrets.token_hex(6)) as scratch:
        return load(request, scratch)


def plan_of(request: RunRequest) -> Plan:
    """Return a run's plan for inspection only. Its trials cannot run, as the suite's unpacked files are removed."""
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        return Planner(run_id, scratch).plan(load(request, scratch))


def tasks_in_tier(loaded: LoadedSuite, tier: str) -> list[str]:
    return in_tier(loaded.suite.name, loaded.chosen(), tier)


def in_tier(suite: str, among: Sequence[Task | PlannedTask], tier: str) -> list[str]:
    if tier not in _TIERS:
        raise BadInput(unknown("tier", tier, _TIERS))
    if tasks := [task.id for task in among if tier in ("all", task.tier)]:
        return tasks
    raise BadInput(
        f"{suite}: no task matches both --tier {tier} and the task filters. Choose another tier, or remove a filter."
    )


def dependabot_lacks_keys(request: RunRequest) -> bool:
    """Say whether Dependabot started this job, and its own secrets lack a key that the run needs."""
    event = github.GitHubEvent.current()
    if not (event and event.by_dependabot):
        return False
    plan = plan_of(request)
    specs = (spec for task in plan.tasks.values() for step in task.steps for spec in step.graders)
    judges = {model.provider for spec in specs for model in grader_for(spec).models}
    connections = [*readiness.connections(plan), *(providers.connect(name, plan.settings.providers) for name in judges)]
    return any(connection.lacks_key for connection in connections)


def lacks_secrets(request: RunRequest) -> bool:
    event = github.GitHubEvent.current()
    return bool(event and event.from_fork) and not (request.experiment | request.flags).get("replay")
