"""Comparing two levels of a factor, over all the pairs of variants that differ in it alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from proctor.analysis import power
from proctor.analysis.intervals import Interval, pooled_interval, pooled_p
from proctor.analysis.matchups import Matchup
from proctor.analysis.stages import Timing
from proctor.analysis.tallies import Tally, mean_of_all

Sides = tuple[Tally, Tally]


@dataclass(frozen=True)
class Pooled(Matchup):
    """Two levels of a factor, compared over several pairs of variants.

    A task's difference is the mean over the pairs that have it, so a missing variant favours neither level.
    """

    pairs: Sequence[Matchup] = field(kw_only=True)

    @classmethod
    def of(cls, a: str, b: str, pairs: Sequence[Matchup], weight: float = 1) -> "Pooled":
        sequential = any(pair.sequential for pair in pairs)
        tasks = _by_task(pairs, lambda pair: pair.tasks)
        if sequential:
            # A settled pair stops, and the later tasks would then speak only of the pairs that differ less.
            tasks = {task: sides for task, sides in tasks.items() if all(task in pair.tasks for pair in pairs)}
        timing = Timing.of_all([pair.timing for pair in pairs])
        return cls(a, b, tasks, sequential, weight=weight, timing=timing, pairs=pairs)

    @cached_property
    def decided(self) -> dict[str, Sides]:
        if not self.errors:
            return dict(self.tasks)

        def verdicts(pair: Matchup) -> dict[str, Sides]:
            return {task: (a._replace(error=0), b._replace(error=0)) for task, (a, b) in pair.decided.items()}

        return {task: sides for task, sides in _by_task(self.pairs, verdicts).items() if task in self.tasks}

    @cached_property
    def errors(self) -> int:
        # A variant may be in several of the pairs.
        found = {
            (name, task): tally.error
            for pair in self.pairs
            for task in pair.tasks.keys() & self.tasks.keys()
            for name, tally in zip((pair.a, pair.b), pair.tasks[task], strict=True)
        }
        return sum(found.values())

    @property
    def width(self) -> int:
        """The number of variants that the smaller side averages over."""
        return min(len({pair.a for pair in self.pairs}), len({pair.b for pair in self.pairs}))

    def p(self, differences: Sequence[float]) -> float:
        return super().p(differences) if self.is_sequential else pooled_p(differences, self.width)

    def interval(self) -> Interval:
        return super().interval() if self.is_sequential else pooled_interval(self.differences, self.width)

    def needed(self, alpha: float) -> power.Needed:
        if len(self.pairs) == 1:
            return self.pairs[0].needed(alpha)
        # A pooled tally's counts are no repeats.
        return super().needed(alpha).model_copy(update={"more_repeats": None})


def _by_task(pairs: Sequence[Matchup], tasks_of: Callable[[Matchup], Mapping[str, Sides]]) -> dict[str, Sides]:
    found = defaultdict(list)
    for pair in pairs:
        for task, sides in tasks_of(pair).items():
            found[task].append(sides)
    return {task: (_mean([a for a, _ in sides]), _mean([b for _, b in sides])) for task, sides in found.items()}


def _mean(tallies: Sequence[Tally]) -> Tally:
    """Return a tally in which each of these counts the same, however many repeats it has."""
    if len(tallies) == 1:
        return tallies[0]
    trials = math.lcm(*(tally.decided + tally.error for tally in tallies))
    scaled = [(tally, trials // (tally.decided + tally.error)) for tally in tallies]
    return Tally(
        passed=sum(tally.passed * times for tally, times in scaled),
        failed=sum(tally.failed * times for tally, times in scaled),
        error=sum(tally.error * times for tally, times in scaled),
        cost_usd=mean_of_all([tally.cost_usd for tally in tallies]),
        tokens=mean_of_all([tally.tokens for tally in tallies]),
        seconds=mean_of_all([tally.seconds for tally in tallies]),
        usage_complete=all(tally.usage_complete for tally in tallies),
    )
