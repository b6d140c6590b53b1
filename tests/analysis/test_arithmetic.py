import importlib.util
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

from proctor.analysis import intervals
from proctor.analysis.intervals import Sample
from proctor.analysis.matchups import Matchup, compare
from proctor.analysis.sentences import of_pairs, of_separate_pairs
from proctor.analysis.sequential import STAKES, sequential_interval, sequential_p
from proctor.analysis.tallies import Tally


def tally(passed, repeats=1, error=0, cost=1.0):
    return Tally(int(passed), repeats - int(passed), error, cost_usd=cost, tokens=None, seconds=1.0)


def matchup(a, b, names="ab", sequential=False):
    return Matchup(*names, {f"t{n}": pair for n, pair in enumerate(zip(a, b, strict=True))}, sequential)


def wins(number, of=20):
    return [tally(n < number) for n in range(of)]


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 201, 10_001])
def test_students_t_is_scipys(freedom):
    for t in (0, 0.3, -1.96, 4, 9):
        assert intervals.t_tails(t, freedom) == pytest.approx(2 * stats.t.sf(abs(t), freedom), abs=1e-10)
    assert intervals.t_critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom))


@pytest.mark.parametrize("tasks", [1, 2, 10, 57])
def test_the_intervals_are_t_intervals_of_the_padded_tasks(tasks):
    a, b = np.random.default_rng(tasks).binomial(3, [[0.7], [0.4]], (2, tasks)) / 3
    padded = ([*a, 0, 0, 1, 1], [*(a - b), -1, 1])
    rate, gap = (stats.t(min(2 * len(values), 60), np.mean(values), stats.sem(values)) for values in padded)
    assert intervals.rate_interval(Sample.of(a)) == pytest.approx(np.clip(rate.interval(0.95), 0, 1))
    assert intervals.difference_interval(Sample.of(a - b)) == pytest.approx(np.clip(gap.interval(0.95), -1, 1))
    assert intervals.difference_p(Sample.of(a - b)) == pytest.approx(2 * min(gap.cdf(0), gap.sf(0)))


def test_holms_correction():
    assert intervals.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_sequential_interval_ends_where_the_bets_pay_twenty_to_one():
    seen = np.array([1, 1 / 3, 0, 0, -1 / 3, 2 / 3] * 7)

    def wealth(mean, side):
        gains = side * (seen - mean) / (1 + side * mean)
        return np.average([np.prod(1 + stake * gains) for stake in STAKES], weights=list(STAKES.values())) / 2

    ends = [optimize.brentq(lambda mean, side=side: wealth(mean, side) - 20, -0.9, 0.9) for side in (1, -1)]
    assert sequential_interval(Counter(seen)) == pytest.approx(ends)
    assert sequential_p(Counter(seen)) == pytest.approx(1 / wealth(0, 1))
    assert sequential_p({1.0: 100_000}) < 1e-100


def test_costs_get_a_paired_t_test():
    a, b = np.random.default_rng(0).lognormal([[0.7], [0]], 0.5, (2, 15))
    [pair] = compare([matchup([tally(1, cost=cost) for cost in a], [tally(0, cost=cost) for cost in b])])
    wanted = stats.ttest_rel(a, b)
    far = stats.ttest_1samp([*(a - b), 2 * max(a - b)], 0).confidence_interval().high
    ends = (wanted.confidence_interval().low, far)
    assert (*pair.cost_usd.interval, pair.cost_usd.p) == pytest.approx((*ends, wanted.pvalue))
    assert intervals.spend_interval(b - a) == pytest.approx((-ends[1], -ends[0]))
    assert f"a costs {a.mean() / b.mean():.2f} times as much" in pair.sentence
    assert pair.tokens is None


@pytest.mark.parametrize("doubtful", [tally(1, cost=None), tally(1)._replace(usage_complete=False)])
def test_the_verdict_names_no_price_when_usage_is_missing(doubtful):
    [pair] = compare([matchup([tally(1)] * 9 + [doubtful], [tally(0, cost=2)] * 10)])
    assert pair.cost_usd.p < 0.05 and "costs" not in pair.sentence
    assert (pair.cost_usd.complete, pair.seconds.complete) == (False, True)


def test_two_equal_differences_in_cost_prove_nothing():
    [pair] = compare([matchup([tally(1, cost=2)] * 2, [tally(1)] * 2)])
    assert pair.cost_usd.p == 0.5


def test_repeats_never_add_to_n():
    once, often = (compare([matchup([tally(n, n)] * 3, [tally(0, n)] * 3)])[0] for n in (1, 50))
    assert (once.interval, once.p, once.verdict) == (often.interval, often.p, "inconclusive")


def test_further_pairs_raise_the_bar():
    close = matchup(wins(16), wins(10))
    [alone], [among, *_] = compare([close]), compare([close, *[matchup(wins(9), wins(9), "cd")] * 2])
    assert (alone.verdict, among.verdict) == ("a_better", "inconclusive")
    assert among.p == pytest.approx(3 * alone.p) and "allowing for the other pairs" in among.sentence


@pytest.mark.parametrize(
    ("scores", "start"),
    [
        ((2, 20, 10), "b is the best, ahead of c by 50.0 points on 20 tasks"),
        ((2, 19, 20), "c is better than a, but not clearly better than b."),
        ((9, 10, 11), "No variant is clearly better than another: the widest gap is c over a, by 10.0 points"),
        ((20, 20, 20), "No variant is clearly better than another: all differ by 0.0 points"),
    ],
)
def test_one_sentence_sums_up_several_pairs(scores, start):
    sides = dict(zip("abc", map(wins, scores), strict=True))
    assert of_pairs(compare([matchup(sides[a], sides[b], (a, b)) for a, b in combinations(sides, 2)])).startswith(start)


def test_a_variant_that_was_beaten_does_not_lead():
    chain = [matchup(wins(20), wins(0), "ab"), matchup(wins(20), wins(9), "ca")]
    assert of_pairs(compare(chain)).startswith("c is better than a,")
    circle = of_pairs(compare([*chain, matchup(wins(20), wins(0), "bc")]))
    assert circle == "a is better than b, c is better than a and b is better than c."


def test_one_sentence_sums_up_pairs_across_runs():
    pairs = compare([matchup(wins(2), wins(20)), matchup(wins(9), wins(9), "cd")])
    assert of_separate_pairs(pairs) == "b is better than a, with no clear difference in 1 other pair."


@pytest.mark.parametrize(("errors", "warned"), [(1, False), (12, True)])
def test_errors_are_left_out_and_warned_of_if_they_could_change_the_verdict(errors, warned):
    [pair] = compare([matchup(wins(20) + [tally(0, 0, error=1)] * errors, wins(5) + [tally(1)] * errors)])
    assert (pair.tasks, pair.difference, pair.errors, bool(pair.warnings)) == (20, 0.75, errors, warned)


def test_the_advice_gives_about_the_promised_chance_of_a_verdict():
    rng = np.random.default_rng(5)
    a, b = [2, 1, 1, 2, 0, 1, 2, 1, 1, 1] * 3, [1, 1, 2, 0, 1, 1, 1, 0, 2, 0] * 3
    [pair] = compare([matchup([tally(n, 2) for n in a], [tally(n, 2) for n in b])])
    assert (pair.verdict, pair.needed.gap) == ("inconclusive", pytest.approx(0.15))
    by_tasks = rng.choice(np.subtract(a, b) / 2, (1000, 30 + pair.needed.more_tasks))
    repeats = 2 + pair.needed.more_repeats
    by_repeats = (rng.binomial(repeats, 0.6, (1000, 30)) - rng.binomial(repeats, 0.45, (1000, 30))) / repeats
    for draws in (by_tasks, by_repeats):
        assert 0.7 < np.mean([intervals.difference_p(Sample.of(draw)) < 0.05 for draw in draws.tolist()]) < 0.98


def test_the_promises_hold_in_a_quick_simulation():
    path = Path(__file__).parents[2] / "benchmarks" / "statistics_simulation.py"
    spec = importlib.util.spec_from_file_location("simulation", path)
    simulation = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(simulation)
    fixed = list(simulation.fixed_cells(5000, sizes=(10, 50), repeat_counts=(1, 3), rates=(0.3, 0.95)))
    sequential = list(simulation.sequential_cells(1500, repeat_counts=(3,), rates=(0.3, 0.7), replayed=3))
    spends = list(simulation.spend_cells(2000, sizes=(30,), spreads=(1,), ratios=(1, 3)))
    assert simulation.broken_promises(fixed, sequential, spends) == []


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("errors", "clear"), [(2, True), (30, False)])
def test_a_lead_counts_only_if_it_survives_the_errors(errors, clear, swapped, sequential):
    erring, failing = [tally(1)] * 30 + [tally(0, 0, error=1)] * errors, [tally(0)] * 30 + [tally(1)] * errors
    sides = (failing, erring) if swapped else (erring, failing)
    [pair] = compare([matchup(*sides, sequential=sequential)])
    assert pair.verdict == (("b_better" if swapped else "a_better") if clear else "inconclusive")
    assert (abs(pair.difference), pair.p < 0.05, pair.withheld) == (1, clear, not clear)
    assert ("could overturn" in pair.sentence) != clear


def test_the_advice_claims_no_more_precision_than_it_has():
    [lone], [some] = (compare([matchup(wins(0, of=tasks), wins(0, of=tasks))]) for tasks in (1, 6))
    assert lone.sentence.endswith("; there are too few tasks to estimate how many more would settle it.")
    assert 100 < some.needed.more_tasks < 1000 and some.needed.more_tasks % 10
    assert f"; about {round(some.needed.more_tasks, -1)} more tasks would settle" in some.sentence
