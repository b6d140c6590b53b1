"""Adding a further plan to a run, so that trials of two different set-ups never share a name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

from proctor.core.errors import BadInput
from proctor.core.machine import MachineSettings
from proctor.core.manifest import Addition, Segment
from proctor.core.variant import Variant
from proctor.planning import joining
from proctor.planning.plan import MAX_TRIALS, Plan
from proctor.sandboxes import SANDBOXES

WHOLE_RUN_KEYS = (
    *("out", "jobs", "retries", "max_cost", "seed", "sandbox", "providers", "executor", "ray_address"),
    *("workers", "require_clean"),
    *MachineSettings.model_fields,
)
"""The settings that are the same for all the plans of a run."""


@dataclass(frozen=True)
class Fitted:
    """A plan whose variants have their names in the run, with the segment that its trials go to."""

    plan: Plan
    segment: Segment
    identity: str
    """A key that is equal for all plans that share a segment."""


class RunIndex:
    """An index of a run's tasks, variants and repeats, so that adding a plan costs only what that plan holds."""

    def __init__(self, first: Plan) -> None:
        self._settings = first.settings
        self._sandbox = first.manifest.sandbox
        self._hashes: dict[str, tuple[str, str]] = {}
        self._variants: dict[str, Variant] = {}
        self._segments: dict[str, int] = {}
        self._repeats = Counter[tuple[str, str]]()
        self._trials = 0

    def fit(self, plan: Plan) -> Fitted:
        """Give a plan's variants names that are unique in the run, or raise `BadInput` if it cannot join the run."""
        if self._trials:
            self._refuse_conflicts(plan)
        names = {planned.variant.name: self._name_for(planned.variant, plan) for planned in plan.manifest.variants}
        renamed = {old: new for old, new in names.items() if old != new}
        manifest = plan.manifest
        segment = Segment(order=manifest.order, sandbox=manifest.sandbox, repeats=manifest.repeats, renamed=renamed)
        return Fitted(_with_names(plan, renamed), segment, segment.model_dump_json())

    def addition_for(self, fitted: Fitted) -> Addition:
        """Return a plan's trials, with repeat numbers that follow those in the run. Pass the result to `add`."""
        manifest = fitted.plan.manifest
        trials = [key._replace(repeat=key.repeat + self._repeats[key[:2]]) for key in manifest.trials()]
        if self._trials + len(trials) > MAX_TRIALS:
            raise BadInput(f"a run holds at most {MAX_TRIALS:,} trials. Open another session.")
        return Addition(
            segment=self._segments.get(fitted.identity, len(self._segments)),
            new_segment=None if fitted.identity in self._segments else fitted.segment,
            sandbox=manifest.sandbox if needs_other_sandbox(self._sandbox, manifest.sandbox) else None,
            variants=tuple(planned for planned in manifest.variants if planned.variant.name not in self._variants),
            tasks=tuple(task for task in manifest.tasks if task.id not in self._hashes),
            trials=tuple(trials),
        )

    def add(self, fitted: Fitted, addition: Addition) -> None:
        self._segments[fitted.identity] = addition.segment
        self._sandbox = addition.sandbox or self._sandbox
        self._variants |= {planned.variant.name: planned.variant for planned in addition.variants}
        self._hashes |= {task.id: task.identity for task in addition.tasks}
        self._repeats.update(key[:2] for key in addition.trials)
        self._trials += len(addition.trials)

    def _refuse_conflicts(self, plan: Plan) -> None:
        for key in WHOLE_RUN_KEYS:
            if getattr(plan.settings, key) != getattr(self._settings, key):
                raise BadInput(f"{key!r} is the same for a whole session, and differs here. Give it to `Session`.")
        if plan.settings.until_decided or self._settings.until_decided or plan.settings.batch:
            raise BadInput("`until_decided` and `batch` need a whole run. Give that run a session of its own.")
        for task in plan.manifest.tasks:
            if self._hashes.get(task.id, task.identity) != task.identity:
                raise BadInput(f"the session already has another task called {task.id!r}. Give this one its own id.")

    def _name_for(self, variant: Variant, plan: Plan) -> str:
        is_chosen = any(table.get("name") == variant.name for table in plan.settings.variants)
        siblings = {planned.variant.name for planned in plan.manifest.variants} - {variant.name}
        for number in count(1):
            name = variant.name if number == 1 else f"{variant.name} #{number}"
            if name in siblings:
                continue
            known = self._variants.get(name)
            if known is None or known == variant.model_copy(update={"name": name}):
                return name
            if is_chosen:
                break
        raise BadInput(f"the session already has a variant called {variant.name!r}, with other settings. Rename one.")


def needs_other_sandbox(present: str | None, wanted: str | None) -> bool:
    """Say whether `wanted` must replace the run's sandbox. As in a single plan, one that runs images wins."""
    if wanted is None or wanted == present:
        return False
    return present is None or SANDBOXES.load(wanted).runs_images


def _with_names(plan: Plan, renamed: Mapping[str, str]) -> Plan:
    """Return a plan in which some variants have new names."""
    if not renamed:
        return plan
    variants = (joining.renamed(p, renamed.get(p.variant.name, p.variant.name)) for p in plan.manifest.variants)
    return replace(plan, manifest=plan.manifest.model_copy(update={"variants": tuple(variants)}))
