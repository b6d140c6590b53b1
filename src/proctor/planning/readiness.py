"""Whether the models of a run's variants and judges can be called."""

from collections.abc import Iterable, Iterator

from pydantic import JsonValue

from proctor.analysis.scored import is_scored
from proctor.core.errors import BadInput
from proctor.core.version import VERSION
from proctor.gateway import prices, providers
from proctor.graders import grader_for
from proctor.planning.plan import Plan


def connections(plan: Plan) -> list[providers.ProviderConnection]:
    """Return the connections to the providers that answer the variants."""
    names = {model.provider for planned in plan.manifest.variants for model in planned.variant.live_models}
    return [providers.connect(name, plan.settings.providers) for name in sorted(names)]


def problems(plan: Plan) -> Iterator[str]:
    if live := connections(plan):
        yield from (f"{name} is not set, and {c.name} needs it. Export it." for c in live for name in c.unset_variables)
        yield from plan.lacks
    yield from _unpriced_models(plan)
    yield from judge_problems(plan)


def _unpriced_models(plan: Plan) -> Iterator[str]:
    """Yield a problem for each model that is under a cost cap and has no price."""
    variants = (planned.variant for planned in plan.manifest.variants)
    capped = (variant for variant in variants if plan.settings.max_cost or variant.max_trial_cost)
    models = (model for variant in capped for model in variant.live_models)
    for ref in dict.fromkeys(model.ref for model in models if not prices.is_priced(model)):
        yield (
            f"{ref} has no known price, so a cost cap cannot be kept. "
            "Give dollars per million tokens: --set 'price={input=1.0, output=4.0}'."
        )


def judge_problems(plan: Plan) -> Iterator[str]:
    specs = (spec for task in plan.tasks.values() for step in task.steps for spec in step.graders)
    # Two judges may give the same model different prices.
    models = {(model.ref, prices.is_priced(model)): model for spec in specs for model in grader_for(spec).models}
    can_skip = any(map(is_scored, plan.manifest.tasks))
    has_flags = can_skip or any(task.skill for task in plan.tasks.values())
    for model in models.values():
        for name in providers.connect(model.provider, plan.settings.providers).unset_variables:
            others = ", or name another with --judge-model" if has_flags else ""
            others = ", name another with --judge-model, or add --skip-judge" if can_skip else others
            yield f"{name} is not set, and the judge {model.ref} needs it. Export it{others}."
        if plan.settings.max_cost and not prices.is_priced(model):
            where = "--set 'judge={price={input=1.0, output=4.0}}'" if has_flags else "price = {input=1.0, output=4.0}"
            yield (
                f"The judge {model.ref} has no known price, so a cost cap cannot be kept. "
                f"Give dollars per million tokens: {where}."
            )


def refuse(found: Iterable[str]) -> None:
    """Raise one `BadInput` that lists these problems, if there are any."""
    if message := "\n".join(dict.fromkeys(found)):
        raise BadInput(message)


def circumstances(plan: Plan) -> dict[str, JsonValue]:
    """Return the settings that may differ from one command on a run to the next, to be stored in its history."""
    settings = plan.settings
    return {
        "version": VERSION,
        "jobs": settings.jobs,
        "retries": settings.retries,
        "max_cost": settings.max_cost,
        "providers": {connection.name: connection.public_url for connection in connections(plan)},
    }
