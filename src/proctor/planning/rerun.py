"""Planning chosen trials of a stored run as a new run, with its suite and its experiment as they are now."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.identity import Rule, match
from proctor.core.manifest import Addition, Manifest, Segment
from proctor.core.records import TrialKey
from proctor.core.task import Suite
from proctor.core.text import some
from proctor.planning import drift, stored
from proctor.planning.plan import Plan, Planner, resolve_variants
from proctor.planning.resuming import joined
from proctor.planning.segments import needs_other_sandbox
from proctor.planning.settings import renewed, storable_flags
from proctor.planning.variants import Resolved

RERUN_MAY_CHANGE = ("out", "repeats", "seed", "sandbox", "precheck", "providers", *stored.RESUME_MAY_CHANGE)

# A variant may have been fixed since, as long as its name still describes it.
_SAME_VARIANT: tuple[Rule, ...] = (
    lambda pair: pair.is_edited,
    lambda pair: pair.has_same_name,
    lambda pair: pair.has_like_name and pair.has_same_choices,
)


def plan_rerun(
    run: Manifest, trials: Sequence[TrialKey], flags: Mapping[str, Any], suite: Suite | None, planner: Planner
) -> Plan:
    """Return the new run's plan. Its variants keep their names, and it has segments if the trials need several."""
    stored.refuse_other_flags(flags, RERUN_MAY_CHANGE)
    given = storable_flags(flags)
    run = stored.with_present_requests(run, given)
    parts, plans, additions = stored.parts(run), list[Plan](), list[Addition]()
    for number, repeats, keys in _groups(run, trials):
        segment, part = parts[number]
        # A few chosen tasks are no ground for stopping early.
        request = renewed(segment.order, {"repeats": given.get("repeats", repeats), "until_decided": False})
        plan, names = _plan(segment.model_copy(update={"order": request}), part, keys, planner, suite)
        own = plan.manifest
        new = Segment(order=own.order, sandbox=own.sandbox, repeats=own.repeats, renamed=names)
        sandbox = own.sandbox if plans and needs_other_sandbox(plans[0].manifest.sandbox, own.sandbox) else None
        added = {"variants": own.variants, "tasks": own.tasks, "trials": tuple(own.trials())}
        additions.append(Addition(segment=len(plans), new_segment=new, sandbox=sandbox, **added))
        plans.append(plan)
    plan = plans[0] if len(plans) == 1 else _as_one(plans, additions)
    return replace(plan, manifest=plan.manifest.model_copy(update={"rerun_of": run.id}))


def _as_one(plans: Sequence[Plan], additions: Sequence[Addition]) -> Plan:
    batches = {name: members for plan in plans for name, members in plan.manifest.batches.items()}
    first = plans[0].manifest.model_copy(update={"segments": (additions[0].new_segment,), "batches": batches})
    return joined(first.with_additions(additions), plans)


def _groups(run: Manifest, trials: Sequence[TrialKey]) -> Iterator[tuple[int, int, list[TrialKey]]]:
    """Split trials into groups that can each be planned as tasks times variants times repeats.

    Yields each group's segment number, its count of repeats and its trials.
    """
    latest = {key[:2]: number for number, segment in enumerate(run.as_segments()) for key in segment.trials}
    repeats = Counter(key[:2] for key in trials)
    tasks = defaultdict(set)
    for (task, variant), times in repeats.items():
        tasks[latest[task, variant], times, variant].add(task)
    groups = defaultdict(list)
    for key in trials:
        number, times = latest[key[:2]], repeats[key[:2]]
        # A plain run's own filters say which variant takes which task.
        groups[number, times, frozenset(tasks[number, times, key.variant] if run.segments else ())].append(key)
    return ((number, times, keys) for (number, times, _), keys in groups.items())


def _plan(
    segment: Segment, part: Manifest, trials: Sequence[TrialKey], planner: Planner, suite: Suite | None
) -> tuple[Plan, dict[str, str]]:
    """Plan some of a segment's trials. Also returns the run's names for the request's variants, where they differ."""
    chosen = part.limited_to(trials)
    loaded = stored.load_part(renewed(segment.order, {"tasks": stored.suite_task_ids(chosen)}), chosen, planner, suite)
    present = {segment.renamed.get(item.variant.name, item.variant.name): item for item in resolve_variants(loaded)}
    # All of the segment's variants take part, so that a chosen one cannot be taken for another.
    found = match(
        [planned.variant for planned in part.variants],
        [_named(item, name).variant for name, item in present.items()],
        _SAME_VARIANT,
        drift.changed_defaults(other.order for other in part.as_segments()),
    )
    twins = {pair.old.name: present[name] for name, pair in found.items()}
    wanted = [planned.variant.name for planned in chosen.variants]
    if gone := [name for name in wanted if name not in twins]:
        raise BadInput(
            f"the run's settings no longer give {some(gone)}. "
            "Restore those settings, or choose other variants with --variant."
        )
    names = {twins[name].variant.name: name for name in wanted}
    # The new run remembers the choice, for `resume`.
    loaded = replace(loaded, request=renewed(loaded.request, {"variant": [*names]}))
    plan = planner.plan(loaded, [_named(twins[name], name) for name in wanted], chosen.batches)
    return plan, {given: name for given, name in names.items() if given != name}


def _named(item: Resolved, name: str) -> Resolved:
    return replace(item, variant=item.variant.model_copy(update={"name": name}))
