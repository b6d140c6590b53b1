"""A sequential test that may be read after every task, and early stopping by it.

It is a test by betting. A bettor starts with 1 and bets on each task's difference. If the variants tie, the game is
fair, and the chance of ever reaching 1/alpha is at most alpha. The bets are on whole tasks, since the repeats of one
task are not independent.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import combinations

from pydantic import TypeAdapter

from proctor.analysis.intervals import ALPHA, Interval, boundary
from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest, RunRequest
from proctor.core.records import Status, TrialKey

STAKES = {0.1: 0.03, 0.3: 0.04, 0.6: 0.88, 0.9: 0.05}
"""Each side has half of the money. These are the shares to stake on a task, with the part of that half which does so.

Any split is valid. Most goes on the stake that suits a 25-point gap on noisy tasks, where a stop is slowest to come.
The shy stakes find small gaps on large suites, and the bold one ends a rout sooner.
"""

Differences = Mapping[float, int]
"""How many tasks had each difference in pass rate."""


def sequential_p(differences: Differences) -> float:
    return math.exp(-min(max(0.0, _log_wealth(differences, 1, 0.0), _log_wealth(differences, -1, 0.0)), 700))


def sequential_interval(differences: Differences) -> Interval:
    """Return the 95% interval for the mean difference, which is valid whenever the run stops."""

    def bound(side: int) -> float:
        return side * boundary(lambda mean: _log_wealth(differences, side, mean) > -math.log(ALPHA), -1.0, 1.0)

    return bound(1), bound(-1)


def _log_wealth(differences: Differences, side: int, mean: float) -> float:
    """Return the log wealth of the half of the money that bets on `side * difference` being above `mean`."""
    returns = [((1 + side * difference) / (1 + mean) - 1, tasks) for difference, tasks in differences.items()]
    logs = [sum(tasks * math.log1p(stake * gain) for gain, tasks in returns) for stake in STAKES]
    most = max(logs)
    return most + math.log(
        sum(part * math.exp(log - most) for part, log in zip(STAKES.values(), logs, strict=True)) / 2
    )


def is_sequential(order: RunRequest) -> bool:
    given = (order.experiment | order.flags).get("until_decided")
    try:
        return given is not None and TypeAdapter(bool).validate_python(given)
    except ValueError:
        raise BadInput(f"until_decided is {given!r}. Write true or false.") from None


def refuse_without_pairs(manifest: Manifest) -> None:
    if is_sequential(manifest.order) and not EarlyStopping(manifest).pairs:
        raise BadInput("--until-decided needs two variants that share tasks. Add a second --model, --agent or --tools.")


@dataclass
class Duel:
    """One pair's sequential test, over the finished tasks at the start of the run's order."""

    alpha: float
    seen: int = 0
    worst_for_a: Counter[float] = field(default_factory=Counter)
    worst_for_b: Counter[float] = field(default_factory=Counter)
    settled: bool = False

    def add(self, least: float, most: float) -> None:
        """Bet on a task whose errors leave its difference between `least` and `most`. Each side gets its worst case."""
        self.seen += 1
        self.worst_for_a[least] += 1
        self.worst_for_b[most] += 1
        wealth = max(_log_wealth(self.worst_for_a, 1, 0.0), _log_wealth(self.worst_for_b, -1, 0.0))
        self.settled = wealth > -math.log(self.alpha)


class EarlyStopping:
    """Decides from a run's verdicts which variants need more trials, whatever order the trials ended in."""

    def __init__(self, manifest: Manifest) -> None:
        self._statuses: dict[tuple[str, str], dict[int, Status]] = defaultdict(dict)
        for key in manifest.trials():
            self._statuses[key.task, key.variant][key.repeat] = "pending"
        order = dict.fromkeys(task for task, _ in self._statuses)
        shared = {
            (a, b): [task for task in order if (task, a) in self._statuses and (task, b) in self._statuses]
            for a, b in combinations((planned.variant.name for planned in manifest.variants), 2)
        }
        self._tasks = {pair: tasks for pair, tasks in shared.items() if tasks}
        self._duels: dict[tuple[str, str], Duel] = {}

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The pairs of variants that share a task."""
        return list(self._tasks)

    def note(self, key: TrialKey, status: Status) -> None:
        repeats = self._statuses[key.task, key.variant]
        if repeats[key.repeat] not in ("pending", status):
            # An error was tried again, so the bets on its task must be made again.
            self._duels.clear()
        repeats[key.repeat] = status

    def needs(self, variant: str) -> bool:
        """Say whether a variant needs more trials. It needs none once all of its comparisons are settled."""
        pairs = [pair for pair in self._tasks if variant in pair]
        return not pairs or not all(self._duel(pair).settled for pair in pairs)

    def tested(self, pair: tuple[str, str]) -> list[str]:
        """Return the tasks up to the one that settled the pair, or else up to the first unfinished one."""
        return self._tasks[pair][: self._duel(pair).seen]

    def _duel(self, pair: tuple[str, str]) -> Duel:
        duel, tasks = self._duels.setdefault(pair, Duel(ALPHA / len(self._tasks))), self._tasks[pair]
        while not duel.settled and duel.seen < len(tasks):
            sides = [self._statuses[tasks[duel.seen], variant].values() for variant in pair]
            if any("pending" in statuses for statuses in sides):
                break
            (least_a, most_a), (least_b, most_b) = map(_rate_bounds, sides)
            duel.add(least_a - most_b, most_a - least_b)
        return duel


def _rate_bounds(statuses: Collection[Status]) -> tuple[float, float]:
    """Return the pass rate had every error failed, and had every one passed."""
    counts = Counter(statuses)
    return counts["passed"] / len(statuses), (counts["passed"] + counts["error"]) / len(statuses)
