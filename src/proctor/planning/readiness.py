"""Whether the models of a run's variants and judges can be called."""

from collections.abc import Iterator

from proctor.gateway import prices, providers
from proctor.graders import grader_for
from proctor.planning.plan import Plan


def connections(plan: Plan) -> list[providers.ProviderConnection]:
    """To the providers that answer the variants."""
    names = {model.provider for planned in plan.manifest.variants for model in planned.variant.live_models}
    return [providers.connect(name, plan.settings.providers) for name in sorted(names)]


def problems(plan: Plan) -> Iterator[str]:
    if live := connections(plan):
        yield from (f"{c.key_variable} is not set, and {c.name} needs it. Export it." for c in live if c.lacks_key)
        yield from plan.lacks
    yield from judge_problems(plan)


def judge_problems(plan: Plan) -> Iterator[str]:
    specs = (spec for task in plan.tasks.values() for step in task.steps for spec in step.graders)
    models = {model.ref: model for spec in specs for model in grader_for(spec).models}
    is_scored = any(task.scoring for task in plan.tasks.values())
    for model in models.values():
        if (connection := providers.connect(model.provider, plan.settings.providers)).lacks_key:
            others = ", name another with --judge-model, or add --skip-judge" * is_scored
            yield f"{connection.key_variable} is not set, and the judge {model.ref} needs it. Export it{others}."
        if plan.settings.max_cost and not prices.is_priced(model):
            where = "--set 'judge={price={input=1.0, output=4.0}}'" if is_scored else "price = {input=1.0, output=4.0}"
            yield (
                f"The judge {model.ref} has no known price, so a cost cap cannot be kept. "
                f"Give dollars per million tokens: {where}."
            )
