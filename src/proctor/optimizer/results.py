"""What `optimize` plans and finds. `Optimization` is result.json."""

from typing import Literal

from proctor.analysis.intervals import Interval
from proctor.analysis.pairs import Pair
from proctor.core.records import Spend
from proctor.core.values import Value

Verdict = Literal["better", "inconclusive", "worse"]


class Splits(Value):
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


class OptimizationPlan(Value):
    """What a dry run shows."""

    target: str
    role: str
    variant: str
    objective: str
    splits: Splits
    length: int
    max_length: int
    test_trials: int
    max_trials: int
    max_cost: float | None
    notes: tuple[str, ...]
    obstacles: tuple[str, ...]
    """The problems that would keep the optimization from starting."""


class Score(Value):
    """A text's results on some tasks. Trials without a result are left out of each figure."""

    value: float
    """The mean of the tasks' scores on the objective."""
    pass_rate: float | None
    cost_usd: float | None
    """The mean cost of a trial."""
    unknown: int


class Candidate(Value):
    """A text that the search considered. Number 0 is the original."""

    number: int
    parent: int | None
    text: str
    outcome: str
    """Whether it was kept, or why not."""
    parent_train: Score | None = None
    train: Score | None = None
    """The score on the same few tasks as `parent_train`."""
    validation: Score | None = None


class Search(Value):
    candidates: tuple[Candidate, ...]
    best: int
    ended: str
    """Why the search ended."""


class Outcome(Value):
    """A text against the original, on the test tasks."""

    verdict: Verdict
    difference: float | None
    """The text's figure minus the original's: a rate, or dollars per trial. None if nothing was tested."""
    interval: Interval | None
    p: float | None
    sentence: str
    pass_rate: Pair | None
    """The comparison of pass rates and spend, whatever the objective. `a` is the text, and `b` the original."""


class SectionOutcome(Outcome):
    """The text without one section, against the whole."""

    title: str
    characters: int


class Optimization(Outcome):
    splits: Splits
    objective: str
    target: str
    text: str
    """The best text."""
    diff: str
    original_length: int
    length: int
    max_length: int
    search: Search | None
    sections: tuple[SectionOutcome, ...]
    trials: int
    errors: int
    """Test trials that ended without a verdict."""
    trial_spend: Spend
    """What the agent and the judges spent."""
    reflection_spend: Spend
    notes: tuple[str, ...]
