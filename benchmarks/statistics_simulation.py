"""How well the intervals and tests hold, by seeded simulation of the product's own functions.

    python benchmarks/statistics_simulation.py

Each draw is a new suite from a population of tasks whose true pass rates are known. It prints the tables of
docs/reference/statistics.md, and exits with 1 if a promise is broken.
"""

import argparse
import sys
from itertools import combinations, product
from math import comb

import numpy as np

from proctor.analysis.intervals import (
    ALPHA,
    Sample,
    difference_interval,
    difference_p,
    holm,
    rate_interval,
    spend_interval,
)
from proctor.analysis.sequential import STAKES, Duel, sequential_interval

TASKS = (10, 15, 20, 30, 50, 100, 200)
REPEATS = (1, 2, 3, 4, 5)
RATES = (0.3, 0.5, 0.7, 0.85, 0.95)
GAPS = (0, 0.1, 0.25)
# How tasks differ: the correlation between two repeats of one, and whether the same ones are hard for both variants.
KINDS = {
    "alike": (0, True),
    "mixed, shared": (0.4, True),
    "mixed, unrelated": (0.4, False),
    "all or nothing, shared": (1, True),
    "all or nothing, unrelated": (1, False),
}
SPREADS = (0.5, 1, 1.5)
LEAST_COVERAGE, MOST_FALSE_ALARMS, LATEST_STOP = 0.93, 0.06, 0.25


def passes(rng, kind, rate, gap, repeats, shape):
    """Passes on each task for a, whose true rate is `rate`, and for b, which is `gap` behind."""
    correlation, shared = KINDS[kind]

    def chances(mean):
        if correlation in (0, 1):
            return (rng.random(shape) < mean).astype(float) if correlation else np.full(shape, mean)
        weight = 1 / correlation - 1
        return rng.beta(mean * weight, (1 - mean) * weight, shape)

    a, kept = chances(rate), 1 - gap / rate
    b = a * (rng.random(shape) < kept if correlation == 1 else kept) if shared else chances(rate - gap)
    return rng.binomial(repeats, a), rng.binomial(repeats, b)


def each_draw(method, counts, repeats):
    """The product's answer for each draw. Draws with the same two sums share one call."""
    sums, index = np.unique(counts.sum(axis=1) + 1j * (counts**2).sum(axis=1), return_inverse=True)
    samples = (Sample(counts.shape[1], both.real / repeats, both.imag / repeats**2) for both in sums.tolist())
    return np.array(list(map(method, samples)))[index]


def coverage(intervals, truth):
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


def fixed_cells(draws, sizes=TASKS, repeat_counts=REPEATS, rates=RATES):
    rng = np.random.default_rng(1)
    for repeats, kind, rate, gap in product(repeat_counts, KINDS, rates, GAPS):
        all_a, all_b = passes(rng, kind, rate, gap, repeats, (draws, max(sizes)))
        for tasks in sizes:
            a, b = all_a[:, :tasks], all_b[:, :tasks]
            rate_intervals = each_draw(rate_interval, a, repeats)
            gap_intervals = each_draw(difference_interval, a - b, repeats)
            called = each_draw(difference_p, a - b, repeats) < ALPHA
            yield {
                "tasks": tasks,
                "repeats": repeats,
                "kind": kind,
                "rate": rate,
                "gap": gap,
                "rate_coverage": coverage(rate_intervals, rate),
                "rate_width": np.diff(rate_intervals).mean(),
                "gap_coverage": coverage(gap_intervals, gap),
                "gap_width": np.diff(gap_intervals).mean(),
                "called": np.mean(called & ((a - b).sum(axis=1) > 0) if gap else called),
            }


def stops(differences, repeats, mean=0.0):
    """For each draw, the task at which the bets rule out `mean`, or infinity.

    Calling the product after each of 10^8 tasks would take hours. So this bets in NumPy with the product's stakes, and
    `check_stops` has the product replay some of the draws.
    """
    values, sides = np.arange(-repeats, repeats + 1) / repeats, np.array([1, -1])
    gains = (1 + np.outer(values, sides)) / (1 + sides * mean) - 1
    factors = 1 + gains[:, :, None] * list(STAKES)
    wealth, stopped = np.ones((len(differences), *factors.shape[1:])), np.full(len(differences), np.inf)
    shares = np.array(list(STAKES.values())) / 2
    for task, seen in enumerate(differences.T + repeats, 1):
        wealth *= factors.take(seen, axis=0)
        crossed = np.flatnonzero(wealth.reshape(-1, len(STAKES)) @ shares > 1 / ALPHA) // 2
        stopped[crossed] = np.minimum(stopped[crossed], task)
    return stopped


def check_stops(differences, repeats, gap, stopped, missed):
    for draw, stop, miss in zip(differences / repeats, stopped, missed, strict=True):
        duel = Duel(ALPHA)
        for difference in draw.tolist():
            duel.add(difference, difference)
            if duel.settled:
                break
        assert stop == (duel.seen if duel.settled else np.inf), "the product stops elsewhere"
        low, high = sequential_interval(duel.worst_for_a)
        assert low <= gap <= high or miss <= duel.seen, "the product's interval is another"


def sequential_cells(draws, repeat_counts=REPEATS, rates=RATES, replayed=10):
    """Plans of 200 tasks. A shorter plan only has fewer chances to go wrong."""
    rng = np.random.default_rng(2)
    for repeats, kind, rate, gap in product(repeat_counts, KINDS, rates, GAPS):
        differences = np.subtract(*passes(rng, kind, rate, gap, repeats, (draws, 200)))
        stopped = stops(differences, repeats)
        missed = stops(differences, repeats, gap) if gap else stopped
        check_stops(differences[:replayed], repeats, gap, stopped[:replayed], missed[:replayed])
        yield {
            "repeats": repeats,
            "kind": kind,
            "rate": rate,
            "gap": gap,
            "called": np.isfinite(stopped).mean(),
            "always_covered": np.isinf(missed).mean(),
            "median_stop": np.median(np.minimum(stopped, 200)) / 200,
        }


def exact_ties(draws):
    """False alarms on one fixed suite in shuffled order, where each variant wins half of the tasks outright."""
    rng = np.random.default_rng(3)
    orders = (rng.permuted(np.tile([1, -1], (draws, tasks // 2)), axis=1) for tasks in (10, 20, 50, 100, 200))
    return max(np.isfinite(stops(order, 1)).mean() for order in orders)


def least_exact_coverage():
    """Of the rate's interval with one repeat, at every size and every whole percent between the cells."""
    rates, least = np.arange(30, 96) / 100, 1.0
    for tasks in range(min(TASKS), max(TASKS) + 1):
        covered = 0
        for passed in range(tasks + 1):
            low, high = rate_interval(Sample(tasks, passed, passed))
            chances = float(comb(tasks, passed)) * rates**passed * (1 - rates) ** (tasks - passed)
            covered += chances * ((low <= rates) & (rates <= high))
        least = min(least, covered.min())
    return least


def four_way_ties(draws):
    """How often any of the six pairs of four equal variants is called different."""
    rng, most = np.random.default_rng(4), 0
    for tasks, repeats, kind in product((10, 20, 50, 200), (1, 3), ("alike", "all or nothing, unrelated")):
        variants = [side for _ in range(2) for side in passes(rng, kind, 0.5, 0, repeats, (draws, tasks))]
        ps = np.transpose([each_draw(difference_p, a - b, repeats) for a, b in combinations(variants, 2)])
        most = max(most, np.mean([min(holm(draw)) < ALPHA for draw in ps.tolist()]))
    return most


def spend_cells(draws, sizes=(10, 30, 100, 200), spreads=SPREADS, ratios=(1, 1.2, 3)):
    """Tasks' sizes are log-normal, with `spread` as the deviation of their logs, and a uses `ratio` times as much."""
    rng = np.random.default_rng(5)

    def around_one(spread, tasks):
        return rng.lognormal(-(spread**2) / 2, spread, (draws, tasks))

    for tasks, spread, ratio in product(sizes, spreads, ratios):
        differences = around_one(spread, tasks) * (ratio * around_one(0.3, tasks) - around_one(0.3, tasks))
        intervals = np.array(list(map(spend_interval, differences.tolist())))
        yield {"tasks": tasks, "spread": spread, "ratio": ratio, "coverage": coverage(intervals, ratio - 1)}


def column(cells, name, **where):
    return np.array([cell[name] for cell in cells if where.items() <= cell.items()])


def broken_promises(fixed, sequential, spends):
    kept = {
        "coverage of rates": column(fixed, "rate_coverage").min() >= LEAST_COVERAGE,
        "coverage of differences": column(fixed, "gap_coverage").min() >= LEAST_COVERAGE,
        "sequential coverage": column(sequential, "always_covered").min() >= LEAST_COVERAGE,
        "coverage of spend": min(c["coverage"] for c in spends if c["spread"] <= 1) >= LEAST_COVERAGE,
        "false alarms": column(fixed, "called", gap=0).max() <= MOST_FALSE_ALARMS,
        "sequential false alarms": column(sequential, "called", gap=0).max() <= MOST_FALSE_ALARMS,
        "early stop": column(sequential, "median_stop", gap=0.25, repeats=3).max() <= LATEST_STOP,
    }
    return [promise for promise, holds in kept.items() if not holds]


def show(header, rows):
    print("\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), end="\n\n")


def show_fixed(cells):
    def ends(name, scale, **where):
        return " / ".join(f"{column(cells, name, repeats=n, **where).mean() * scale:.0f}" for n in (1, 5))

    header = ("Tasks", "Rate: least coverage", "Width", "Difference: least coverage", "Width", "Most false alarms")
    rows = [
        (
            str(tasks),
            f"{column(cells, 'rate_coverage', tasks=tasks).min():.1%}",
            ends("rate_width", 100, tasks=tasks),
            f"{column(cells, 'gap_coverage', tasks=tasks).min():.1%}",
            ends("gap_width", 100, tasks=tasks),
            f"{column(cells, 'called', tasks=tasks, gap=0).max():.1%}",
            *(ends("called", 100, tasks=tasks, gap=gap) for gap in GAPS[1:]),
        )
        for tasks in TASKS
    ]
    show((*header, "Power, 10 points", "Power, 25 points"), rows)


def show_sequential(cells):
    def span(name, **where):
        found = column(cells, name, repeats=3, **where)
        return f"{found.min():.1%} to {found.max():.1%}"

    header = ("Tasks are", "Most false alarms", "Least coverage", "25 points: median stop", "Settled")
    rows = [
        (
            kind,
            f"{column(cells, 'called', kind=kind, gap=0).max():.1%}",
            f"{column(cells, 'always_covered', kind=kind).min():.1%}",
            span("median_stop", kind=kind, gap=0.25),
            span("called", kind=kind, gap=0.25),
            span("called", kind=kind, gap=0.1),
        )
        for kind in KINDS
    ]
    show((*header, "10 points: settled"), rows)


def show_spend(cells):
    sizes = list(dict.fromkeys(cell["tasks"] for cell in cells))
    rows = [
        (str(spread), *(f"{column(cells, 'coverage', spread=spread, tasks=tasks).min():.1%}" for tasks in sizes))
        for spread in SPREADS
    ]
    show(("Spread", *(f"{tasks} tasks" for tasks in sizes)), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=5000)
    draws = parser.parse_args().draws
    fixed = list(fixed_cells(draws))
    show_fixed(fixed)
    sequential = list(sequential_cells(draws))
    show_sequential(sequential)
    spends = list(spend_cells(draws))
    show_spend(spends)
    print(f"{len(fixed)} and {len(sequential)} cells of {draws} draws.")
    print(f"Sequential false alarms on a fixed suite that ties exactly: {exact_ties(draws):.1%}")
    print(f"Any false alarm among four equal variants: {four_way_ties(draws):.1%}")
    print(f"Least exact coverage of a rate with one repeat: {least_exact_coverage():.1%}")
    if broken := broken_promises(fixed, sequential, spends):
        sys.exit(f"Broken: {', '.join(broken)}")


if __name__ == "__main__":
    main()
