"""A dry run: the plan, the defaults in force and each command, with nothing started or stored."""

import secrets
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from proctor.agents import agent_for
from proctor.analysis.estimates import CostedPreview, estimates
from proctor.analysis.report import build
from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest, RunRequest
from proctor.core.task import Suite
from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.graders import grader_for
from proctor.planning import checkout, readiness
from proctor.planning import plan as planning
from proctor.planning.loading import load
from proctor.planning.settings import RunSettings
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import MANIFEST, RunDirectory


def preview(request: RunRequest, suite: Suite | None = None) -> CostedPreview:
    """Plan a run, and return what it would do."""
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        plan = planning.Planner(run_id, scratch).plan(load(request, scratch, suite))
    state = checkout.inspect(request.directory, plan.settings.out or request.directory / "none")
    refusal = checkout.refusal(state) if plan.settings.require_clean else None
    plan = replace(plan, manifest=plan.manifest.model_copy(update={"checkout": state}))
    return preview_of(plan, _basis(plan), [_problem_with_out(plan.settings), refusal])


def preview_of(plan: planning.Plan, earlier: RunDirectory | None, obstacles: Iterable[str | None]) -> CostedPreview:
    """Return what a plan would do, with its cost estimated from an earlier run."""
    settings, steps = plan.settings, [step for task in plan.tasks.values() for step in task.steps]
    return CostedPreview(
        manifest=plan.manifest,
        settings=settings.model_dump(include={"jobs", "retries", "max_cost", "until_decided"}),
        commands={p.variant.name: agent_for(p.variant).describe() for p in plan.manifest.variants},
        graders=Counter(grader_for(spec).describe() for step in steps for spec in step.graders),
        timeouts=tuple(sorted({step.timeout for step in steps if step.timeout})),
        obstacles=(*readiness.problems(plan), *filter(None, obstacles)),
        estimated_from=str(earlier.path) if earlier else None,
        estimates=estimates(plan.manifest, build(earlier.manifest, earlier.records(), ())) if earlier else (),
    )


def _basis(plan: planning.Plan) -> RunDirectory | None:
    """Return the earlier run to estimate costs from. A replay is free, so it needs no estimate and gives none."""
    if _is_replay(plan.manifest):
        return None
    if not plan.settings.estimate_from:
        return _latest_alike(plan.manifest)
    named = RunDirectory(plan.settings.estimate_from)
    if _is_replay(named.manifest):
        raise BadInput(f"{named.path}: is a replay, which cost nothing. Give --estimate-from the run that it replayed.")
    return named


def _is_replay(manifest: Manifest) -> bool:
    return any(planned.variant.replay for planned in manifest.variants)


def _latest_alike(plan: Manifest) -> RunDirectory | None:
    """Return the newest run in the default folder that shares a task, and an agent and model, with the plan."""

    def set_ups(manifest: Manifest) -> set[tuple[str, ...]]:
        return {(p.variant.agent, *(model.ref for model in p.variant.models)) for p in manifest.variants}

    hashes = {task.hash for task in plan.tasks}
    for path in sorted((plan.order.directory / DEFAULT_RUNS_FOLDER).glob(f"*/{MANIFEST}"), reverse=True):
        with suppress(BadInput):
            run = RunDirectory(path.parent)
            alike = set_ups(run.manifest) & set_ups(plan) and any(task.hash in hashes for task in run.manifest.tasks)
            if alike and not _is_replay(run.manifest) and any(record.decided for record in run.records()):
                return run
    return None


def _problem_with_out(settings: RunSettings) -> str | None:
    try:
        planning.check_out(settings)
    except BadInput as error:
        return str(error)
    return None
