"""How well the effects of factors hold, by seeded simulation of the product's own functions.

    python benchmarks/statistics_effects.py

Each draw is a new suite, run with a rule off and on by four models. It prints the table of
docs/reference/statistics.md, and exits with 1 if a promise is broken.
"""

import argparse
import sys
from itertools import combinations, product

import numpy as np

from proctor.analysis.effects import effects, weight_of
from proctor.analysis.factors import Design
from proctor.analysis.intervals import ALPHA, Family, pooled_interval, pooled_p
from proctor.analysis.matchups import Matchup
from proctor.analysis.tallies import Tally

MODELS, GAP = 4, 0.15
LEVELS = {f"{m} {r}": {"rule": r, "model": f"m{m}"} for m, r in product(range(MODELS), ("on", "off"))}
KINDS = ("alike", "mixed", "all or nothing, shared", "all or nothing, unrelated")
LEAST_POWER, MOST_FALSE_ALARMS, LEAST_COVERAGE = 0.7, 0.06, 0.93


def chances(rng, kind, rate, gap, tasks):
    """Each task's chance of a pass with the rule on, whose mean is `rate`, and with it off, which is `gap` behind."""
    kept = 1 - gap / rate
    if kind == "alike":
        return np.full(tasks, rate), np.full(tasks, rate - gap)
    if kind == "mixed":
        on = rng.beta(rate * 1.5, (1 - rate) * 1.5, tasks)
        return on, on * kept
    # All the models then agree on each task, so pooling them gains nothing.
    on = rng.random(tasks) < rate
    return on, on & (rng.random(tasks) < kept) if kind.endswith("shared") else rng.random(tasks) < rate - gap


def draw(rng, kind, rate, gap, tasks, repeats):
    """Passes by model, level (on, then off) and task."""
    return rng.binomial(repeats, np.array(chances(rng, kind, rate, gap, tasks), float), (MODELS, 2, tasks))


def tested(passes, repeats):
    """The rule's interval, and each effect's corrected p. `replay` checks this short cut through the product."""
    rule = ((passes[:, 0] - passes[:, 1]).mean(axis=0) / repeats).tolist()
    models = [((a - b).mean(axis=0) / repeats).tolist() for a, b in combinations(passes, 2)]
    ps = [pooled_p(rule, MODELS), *(pooled_p(differences, 2) for differences in models)]
    family = Family(ps, [weight_of("rule"), *[weight_of("model") / len(models)] * len(models)])
    return pooled_interval(rule, MODELS), [family.corrected(n, p) for n, p in enumerate(ps)]


def replay(passes, repeats):
    tallies = {
        name: [Tally(n, repeats - n, 0, None, None, None) for n in own]
        for name, own in zip(LEVELS, passes.reshape(len(LEVELS), -1).tolist(), strict=True)
    }
    pairs = [
        Matchup(a, b, {str(task): sides for task, sides in enumerate(zip(tallies[a], tallies[b], strict=True))})
        for a, b in combinations(LEVELS, 2)
    ]
    found, (interval, ps) = effects(Design(LEVELS, {}), pairs, list(LEVELS)), tested(passes, repeats)
    assert np.allclose([*found[0].interval, *(e.p for e in found)], [*interval, *ps]), "the product says otherwise"


def cell(draws, kind, tasks=40, repeats=1, rate=0.65):
    rng = np.random.default_rng([KINDS.index(kind), tasks, repeats])
    helped = [draw(rng, kind, rate, GAP, tasks, repeats) for _ in range(draws)]
    tied = [draw(rng, kind, rate - GAP, 0, tasks, repeats) for _ in range(draws)]
    replay(helped[0], repeats)
    helped, tied = ([tested(passes, repeats) for passes in runs] for runs in (helped, tied))
    return {
        "power": np.mean([ps[0] < ALPHA and low > 0 for (low, _), ps in helped]),
        "false_alarms": np.mean([min(ps) < ALPHA for _, ps in tied]),
        "coverage": min(covered(helped, GAP), covered(tied, 0)),
    }


def covered(found, truth):
    return np.mean([low <= truth <= high for (low, high), _ in found])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=5000)
    draws, broken = parser.parse_args().draws, False
    print("| Tasks are | Tasks | Repeats | Found | False alarms | Coverage |")
    print("| --- " * 6 + "|")
    for kind, (tasks, repeats) in product(KINDS, ((10, 1), (40, 1), (40, 3))):
        found = cell(draws, kind, tasks, repeats)
        print(f"| {kind} | {tasks} | {repeats} |", *(f"{value:.1%} |" for value in found.values()), flush=True)
        broken |= found["false_alarms"] > MOST_FALSE_ALARMS or found["coverage"] < LEAST_COVERAGE
        broken |= tasks == 40 and kind in KINDS[:2] and found["power"] < LEAST_POWER
    if broken:
        sys.exit("A promise is broken.")


if __name__ == "__main__":
    main()
