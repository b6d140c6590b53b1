"""Planning the rest of a stored run, from the tasks and variants that its requests give today."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.identity import Candidate, Rule, match
from proctor.core.logs import TrialLogger
from proctor.core.manifest import Manifest, PlannedVariant, Segment
from proctor.core.records import TrialKey
from proctor.core.task import Suite
from proctor.core.text import count, printable, some
from proctor.core.variant import Variant
from proctor.planning import drift, readiness, stored
from proctor.planning.loading import filtered
from proctor.planning.plan import Plan, Planner, resolve_variants
from proctor.planning.settings import renewed

_HINT = "`proctor extend` adds what is missing"

_log = TrialLogger(__name__)


def plan_resume(
    run: Manifest, flags: Mapping[str, Any], planner: Planner, suite: Suite | None, needed: Set[TrialKey] | None = None
) -> Plan:
    """Return the stored plan with its tasks, or refuse if a task or a variant has changed.

    If `needed` is given, only the tasks and variants of those trials must be as they were.
    """
    stored.refuse_other_flags(flags, stored.RESUME_MAY_CHANGE)
    run = stored.with_present_requests(run, flags)
    held = {task.id: task for task in run.tasks}
    ignored = drift.changed_defaults([run.order, *(segment.order for segment in run.segments)])
    plans: list[Plan] = []
    unread: list[BadInput] = []
    present: dict[str, Variant] = {}
    lacking: list[str] = []
    for segment, part in stored.parts(run):
        kept = part if needed is None else part.limited_to([key for key in segment.trials if key in needed])
        try:
            plan, new_tasks = _plan_again(run, segment, part, planner, suite)
        except BadInput as error:
            if kept.tasks:
                raise
            unread.append(error)
            continue
        twins = _twins(segment, part, plan.manifest, ignored)
        growth = list(
            _beyond_run(run, plan.manifest, ignored) if run.has_grown else _beyond(segment, plan.manifest, twins)
        )
        refused = [f"{more}; {_HINT}" for more in growth if not run.has_grown]
        drift.refuse("the run cannot be resumed", [*drift.changes_since(kept, plan.manifest, twins), *refused])
        lacking += growth
        if new_tasks:
            lacking.append(f"the suite has {count(len(new_tasks), 'new task')} ({some(new_tasks)})")
        present |= {planned.variant.name: twins[planned.variant.name].new for planned in kept.variants}
        held |= {task.id: task for task in plan.manifest.tasks if held[task.id].problem}
        same = {
            task.id: plan.tasks[task.id]
            for task in plan.manifest.tasks
            if (held[task.id].identity, held[task.id].checks) == (task.identity, task.checks)
        }
        # A plan with nothing to run only lends its tasks, so that `--task` knows them.
        idle = {} if kept.tasks else {"variants": ()}
        plans.append(replace(plan, tasks=same, manifest=plan.manifest.model_copy(update=idle)))
    if not plans:
        raise unread[0]
    for more in dict.fromkeys(lacking):
        _log.warning("Left out by `resume`: %s. %s.", printable(more), _HINT)
    plans.sort(key=lambda plan: not plan.manifest.variants)
    changed = {"variants": relocated(run.variants, present), "tasks": tuple(held.values())}
    return joined(run.model_copy(update=changed), plans)


def joined(run: Manifest, plans: Sequence[Plan]) -> Plan:
    """Return one plan for a run, with the tasks and providers of all these plans and the settings of the first."""
    addresses: dict[str, set[str]] = {}
    providers = {name: provider for plan in reversed(plans) for name, provider in plan.settings.providers.items()}
    for plan in reversed(plans):
        for connection in readiness.connections(plan):
            addresses.setdefault(connection.name, set()).add(connection.public_url)
            providers.pop(connection.name, None)
            if connection.name in plan.settings.providers:
                providers[connection.name] = plan.settings.providers[connection.name]
    for name, urls in addresses.items():
        if len(urls) > 1:
            raise BadInput(
                f"the merged runs reach the provider {name} at different addresses ({some(sorted(urls))}). "
                f"Choose one: proctor extend RUN --set providers.{name}.base_url=URL"
            )
    return Plan(
        manifest=run,
        settings=plans[0].settings.model_copy(update={"providers": providers}),
        tasks={name: task for plan in plans for name, task in plan.tasks.items()},
        lacks=tuple(dict.fromkeys(lack for plan in plans for lack in plan.lacks)),
        machines={name: plan.settings for plan in reversed(plans) for name in plan.tasks},
    )


def limited(plan: Plan, trials: Collection[TrialKey]) -> Plan:
    """Return the part of a plan that holds these trials, to check only what they need."""
    manifest = plan.manifest.limited_to(trials)
    return replace(plan, manifest=manifest, tasks={task.id: plan.tasks[task.id] for task in manifest.tasks})


def relocated(variants: Iterable[PlannedVariant], present: Mapping[str, Variant]) -> tuple[PlannedVariant, ...]:
    """Return the stored variants with the present paths of their files.

    `present` has the same variants as they were just resolved, by their stored names.
    """

    def moved(planned: PlannedVariant) -> PlannedVariant:
        old = planned.variant
        twin = present.get(old.name, old).model_copy(update={"name": old.name, "model": old.model})
        return planned.model_copy(update={"variant": twin})

    return tuple(map(moved, variants))


def _plan_again(
    run: Manifest, segment: Segment, part: Manifest, planner: Planner, suite: Suite | None
) -> tuple[Plan, list[str]]:
    """Plan a segment's own tasks again. Also returns the ids of its request's new tasks, which the run lacks."""
    # The same sandbox, whatever `auto` would choose today.
    loaded = stored.load_part(renewed(segment.order, {"sandbox": segment.sandbox}), part, planner, suite)
    if not loaded.chosen():
        drift.refuse("the run cannot be resumed", (f"task {task.id} is gone" for task in part.tasks))
    unusable = {task.id for task in part.tasks if task.problem}
    if any(task.environment.image for task in loaded.chosen() if task.id in unusable):
        # A fixed task may be the first to need a container.
        loaded = replace(loaded, settings=loaded.settings.model_copy(update={"sandbox": "auto"}))
    variants = resolve_variants(loaded)
    known = set(stored.suite_task_ids(run))
    taken = {task.id for item in variants for task in filtered(loaded.suite, item.table)} - known - run.left_out.keys()
    new = [task.id for task in replace(loaded, only=None).chosen() if task.id in taken]
    return planner.plan(loaded, variants, drawn=part.batches), new


def _twins(segment: Segment, part: Manifest, fresh: Manifest, ignored: Set[str]) -> dict[str, Candidate]:
    """Pair a segment's variants with those that its request gives today. The keys are the stored names."""
    rules: list[Rule] = [
        lambda pair: segment.renamed.get(pair.new.name, pair.new.name) == pair.old.name,
        lambda pair: pair.has_like_name and pair.has_same_choices,
    ]
    old, new = ([planned.variant for planned in side.variants] for side in (part, fresh))
    return {pair.old.name: pair for pair in match(old, new, rules, ignored).values()}


def _beyond(segment: Segment, fresh: Manifest, twins: Mapping[str, Candidate]) -> Iterator[str]:
    """Yield a message for each new variant in a request, and for a change in its repeats."""
    paired = {pair.new.name for pair in twins.values()}
    names = (planned.variant.name for planned in fresh.variants if planned.tasks != ())
    yield from (f"variant {name} is new" for name in names if name not in paired)
    if fresh.repeats != segment.repeats:
        yield f"repeats was {segment.repeats}, and is now {fresh.repeats}"


def _beyond_run(run: Manifest, fresh: Manifest, ignored: Set[str]) -> Iterator[str]:
    """Yield the variants and repeats of a request that no segment of the run has."""
    known = [planned.variant for planned in run.variants]
    variants = (planned.variant for planned in fresh.variants if planned.tasks != ())
    yield from (f"variant {v.name} is new" for v in variants if not match(known, [v], ignored=ignored))
    if fresh.repeats > run.repeats:
        yield f"repeats was {run.repeats}, and is now {fresh.repeats}"
