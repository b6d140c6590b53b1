"""Pairing a gate's variants with those of its baseline, and the mean cost of each."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from proctor.analysis.report import Report
from proctor.analysis.tallies import Tally, tallies
from proctor.core.errors import BadInput
from proctor.core.identity import counterparts
from proctor.core.manifest import PlannedTask
from proctor.core.skill_evals import CONTROLS
from proctor.core.text import some
from proctor.core.variant import Variant


class Earlier(NamedTuple):
    """The baseline's counterpart of one variant."""

    variant: Variant
    changed: tuple[str, ...]
    """The settings that differ."""
    tasks: dict[str, Tally]


def gated(report: Report) -> list[Variant]:
    """Return the variants that must meet the gate. A skill's control is expected to fail."""
    roles = report.skills.roles if report.skills else {}
    return [variant.settings for variant in report.variants if roles.get(variant.name) not in CONTROLS]


class Baseline:
    """An earlier run, paired with a later run's variants. Raises `BadInput` if nothing could be compared."""

    def __init__(self, report: Report, variants: Sequence[Variant], tasks: Sequence[PlannedTask]) -> None:
        self.report = report
        self._variants, self._tasks = variants, tasks
        self.earlier = {
            name: Earlier(
                pair.old,
                tuple(change.setting for change in pair.changes),
                tallies(row for row in report.trials if row.variant == pair.old.name),
            )
            for name, pair in counterparts(gated(report), variants).items()
        }
        if not self.earlier:
            raise BadInput(
                f"the baseline pairs with nothing: it has {some([row.name for row in report.variants])}, and this run "
                f"has {some([variant.name for variant in variants])}. Name a baseline that shares a variant."
            )
        gating = {task.id for task in tasks if task.tier == "required"} or {task.id for task in tasks}
        if not any(t.decided and task in gating for e in self.earlier.values() for task, t in e.tasks.items()):
            raise BadInput(
                f"the baseline pairs with nothing: it has no verdict on {some(sorted(gating))} for "
                f"{some([*self.earlier])}. Name a baseline that shares a task."
            )

    def notes(self) -> Iterator[str]:
        for name, earlier in self.earlier.items():
            if earlier.changed:
                yield f"{name} differs from the baseline's {earlier.variant.name} in {some(earlier.changed)}."
        if new := [variant.name for variant in self._variants if variant.name not in self.earlier]:
            yield f"The baseline has no variant like {some(new)}, so thresholds alone apply there."
        paired = {earlier.variant.name for earlier in self.earlier.values()}
        if gone := [variant.name for variant in gated(self.report) if variant.name not in paired]:
            yield f"This run has no variant like the baseline's {some(gone)}."
        # They are compared all the same, since a changed skill or prompt is what a gate is for.
        hashes = {task.id: task.identity for task in self.report.tasks}
        if changed := [task.id for task in self._tasks if hashes.get(task.id, task.identity) != task.identity]:
            yield f"Changed since the baseline, and compared by name: {some(changed)}."
        if any(row.simulated for row in self.report.variants):
            yield "The baseline is of a simulated model."


class Cost(NamedTuple):
    """The mean cost of a trial, with each task counted once."""

    at_least: float
    unknown: tuple[str, ...]
    """The tasks whose cost is unknown in whole or in part."""

    @classmethod
    def of(cls, variant: Variant, tasks: Mapping[str, Tally]) -> "Cost":
        # A replay is free, whatever its replies would have cost.
        unknown = (task for task, t in tasks.items() if variant.replay or t.cost_usd is None or not t.usage_complete)
        return cls(fmean(tally.cost_usd or 0 for tally in tasks.values()), tuple(unknown))

    @property
    def known(self) -> float | None:
        return None if self.unknown else self.at_least
