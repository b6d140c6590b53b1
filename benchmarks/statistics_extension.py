"""How often a run that is extended until it shows a difference finds a false one, by seeded simulation.

    python benchmarks/statistics_extension.py

A user looks at the verdict after each stage, and extends the run unless one variant is called better. It prints the
table of docs/guides/comparing.md, and exits with 1 if any cell has more than 6% false alarms.
"""

import sys
from itertools import product

import numpy as np
from statistics_simulation import KINDS, MOST_FALSE_ALARMS, passes

from proctor.analysis.intervals import ALPHA
from proctor.analysis.matchups import Matchup

DRAWS = 2000
RATES = (0.5, 0.85)
# The tasks and repeats that a run has at each look.
GROWTH = {
    "20 tasks, then 25 with twice the repeats": [(20, 1), (25, 2)],
    "20 tasks, then 20 more, up to 200": [(tasks, 1) for tasks in range(20, 201, 20)],
    "50 tasks, then 50 more, up to 200": [(tasks, 2) for tasks in range(50, 201, 50)],
    "50 tasks, then 1 more repeat, up to 10": [(50, repeats) for repeats in range(1, 11)],
}


def outcomes(rng, kind, rate, gap, tasks, repeats):
    """Whether each trial passes, by variant, draw, task and repeat. A task's passes fall on random repeats."""
    counts = np.array(passes(rng, kind, rate, gap, repeats, (DRAWS, tasks)))
    return rng.permuted(np.arange(repeats) < counts[..., None], axis=-1)


def share_called(trials, looks, *, allows_for_looks):
    """The share of the draws in which any look calls a variant better."""
    called = np.zeros(DRAWS, bool)
    for number, (tasks, repeats) in enumerate(looks):
        test = Matchup("a", "b", {}, sequential=allows_for_looks and number > 0)
        a, b = trials[:, :, :tasks, :repeats].sum(axis=-1)
        called |= [test.p(differences) < ALPHA for differences in ((a - b) / repeats).tolist()]
    return called.mean()


def main():
    rng, worst = np.random.default_rng(0), 0.0
    print("| The run grows from | False alarms, fixed test | False alarms, Proctor | 25 points found |")
    print("| --- | --- | --- | --- |")
    for name, looks in GROWTH.items():
        cells = list(product(KINDS, RATES))
        ties = [outcomes(rng, kind, rate, 0, *looks[-1]) for kind, rate in cells]
        fixed, own = (max(share_called(t, looks, allows_for_looks=flag) for t in ties) for flag in (False, True))
        gaps = (outcomes(rng, kind, rate, 0.25, *looks[-1]) for kind, rate in cells)
        found = np.mean([share_called(trials, looks, allows_for_looks=True) for trials in gaps])
        print(f"| {name} | {fixed:.1%} | {own:.1%} | {found:.0%} |", flush=True)
        worst = max(worst, own)
    sys.exit(int(worst > MOST_FALSE_ALARMS))


if __name__ == "__main__":
    main()
