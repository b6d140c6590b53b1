"""The rules by which `extend` and `merge` add tasks and variants to a run, so that two set-ups never share a name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from proctor.analysis.factors import CHOICES
from proctor.core.identity import Candidate, candidates, match
from proctor.core.manifest import PlannedTask, PlannedVariant, RunRequest
from proctor.core.text import some
from proctor.core.variant import Variant
from proctor.planning import drift


class Members:
    """Collects a run's tasks and variants as more are added. `conflicts` lists those that could not be added."""

    def __init__(self, requests: Iterable[RunRequest]) -> None:
        self.tasks: dict[str, PlannedTask] = {}
        self.variants: dict[str, PlannedVariant] = {}
        self.conflicts: list[str] = []
        self._ignored = drift.changed_defaults(requests)

    def add_tasks(self, tasks: Sequence[PlannedTask]) -> None:
        changed = list(drift.task_changes(self.tasks.values(), tasks))
        self.conflicts += changed or self._other_install(tasks)
        self.tasks |= {task.id: task for task in tasks if task.id not in self.tasks or self.tasks[task.id].problem}

    def add_variants(self, incoming: Sequence[PlannedVariant], request: RunRequest) -> dict[str, str]:
        """Add variants, and return each one's name in the run.

        A variant takes the name of an existing one with the same settings, or else a free name.
        """
        known, new = [_with_unset(p.variant, request) for p in self.variants.values()], [p.variant for p in incoming]
        same = match(known, new, ignored=self._ignored)
        others = candidates(known, [variant for variant in new if variant.name not in same], self._ignored)
        fixed = _names_with_own_choices(request)
        for pair in others:
            if pair.changes and _is_meant_as_one(pair, fixed):
                self.conflicts += drift.variant_changes(pair)
        names = {}
        for planned in incoming:
            own = planned.variant
            if own.name in same:
                name = same[own.name].old.name
                # A factor that the experiment has gained since also labels the variants that ran before.
                kept = self.variants[name]
                self.variants[name] = kept.model_copy(update={"levels": kept.levels | planned.levels})
            else:
                name = self._free_name(own, {variant.name for variant in new} - {own.name})
                self.variants[name] = renamed(planned, name)
            names[own.name] = name
        return names

    def _free_name(self, variant: Variant, siblings: set[str]) -> str:
        if not (holder := self.variants.get(variant.name)):
            return variant.name
        theirs = choice_labels(holder.variant)
        own = [label for key, label in choice_labels(variant).items() if label != theirs[key]]
        stem = " ".join(filter(None, [variant.name, *own]))
        names = (stem if number == 1 else f"{stem} #{number}" for number in count(1))
        return next(name for name in names if name not in self.variants and name not in siblings)

    def _other_install(self, tasks: Sequence[PlannedTask]) -> Iterator[str]:
        """Yield a conflict if new tasks install other files for the agent than the run's tasks do.

        This detects an edited skill when the two sides have no task in common.
        """
        old, new = ({task.parts.get("install") for task in side} for side in (self.tasks.values(), tasks))
        if len(old) == len(new) == 1 and len(old | new) == 2 and None not in old | new:
            ids = some([task.id for task in tasks])
            yield f"the files installed for the agent, such as a skill, have changed: {ids} would have other ones"


def renamed(planned: PlannedVariant, name: str) -> PlannedVariant:
    return planned.model_copy(update={"variant": planned.variant.model_copy(update={"name": name})})


def choice_labels(variant: Variant) -> dict[str, str]:
    """Return the labels of a variant's agent, model and tools, as they appear in its name."""
    model = variant.model.ref if variant.model else ""
    return dict(zip(CHOICES, (variant.agent, model, "+".join(variant.tools or ())), strict=True))


def _with_unset(variant: Variant, request: RunRequest) -> Variant:
    """Give a variant the options that a request's suite sets and that it lacks, as None, so that a difference shows."""
    unset = dict.fromkeys((request.suite_defaults or {}).get(variant.agent, ()))
    return variant.model_copy(update={"options": unset | variant.options})


def _is_meant_as_one(pair: Candidate, fixed: set[str]) -> bool:
    """Say whether a new variant is an old one with other settings. Another model under a generated name is not."""
    return (pair.has_like_name and pair.has_same_choices) or (pair.has_same_name and pair.new.name in fixed)


def _names_with_own_choices(request: RunRequest) -> set[str]:
    """Return the names of the [[variants]] tables that choose their own agent, model or tools."""
    tables = (request.experiment | request.flags).get("variants")
    named = (table for table in (tables if isinstance(tables, list) else ()) if isinstance(table, Mapping))
    return {str(table.get("name")) for table in named if (table.keys() - request.flags.keys()) & {*CHOICES}}
