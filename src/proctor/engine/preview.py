"""A dry run: the plan, the defaults in force and each command, with nothing started or stored."""

import secrets
from collections import Counter

from proctor.agents import agent_for
from proctor.core.errors import BadInput
from proctor.core.manifest import Order, Preview
from proctor.engine import checkout
from proctor.engine import plan as planning
from proctor.engine.settings import RunSettings
from proctor.graders import grader_for
from proctor.sandboxes.scratch import scratch_folder


def preview(order: Order) -> Preview:
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        plan = planning.make(order, run_id, scratch)
    settings, steps = plan.settings, [step for task in plan.tasks.values() for step in task.steps]
    state = checkout.inspect(order.directory, settings.out or order.directory / "none")
    refusal = checkout.refusal(state) if settings.require_clean else None
    return Preview(
        manifest=plan.manifest.model_copy(update={"checkout": state}),
        settings={"jobs": settings.jobs, "retries": settings.retries, "max_cost": settings.max_cost},
        commands={p.variant.name: agent_for(p.variant).describe() for p in plan.manifest.variants},
        graders=Counter(grader_for(spec).describe() for step in steps for spec in step.graders),
        timeouts=tuple(sorted({step.timeout for step in steps if step.timeout})),
        obstacles=(*planning.missing_keys(plan), *filter(None, [_problem_with_out(settings), refusal])),
    )


def _problem_with_out(settings: RunSettings) -> str | None:
    try:
        planning.check_out(settings)
    except BadInput as error:
        return str(error)
    return None
