"""Proctor with many trials at once, and many trials in all."""

from .bench import Bench
from .harnesses import FILES, FLOOR, solve
from .results import Result, Target, number, ratio


def _percent(part: float, whole: float) -> float | None:
    share = ratio(part, whole)
    return None if share is None else 100 * share


def concurrency(bench: Bench) -> Result:
    jobs, few, many = (16, 16, 32) if bench.quick else (256, 512, 2048)
    ideal, rows, shares = jobs / 3, [], {}
    for harness in (harness for harness in (FILES, FLOOR) if harness.name in bench.chosen):
        short, long = (solve(bench, harness, tasks, jobs=jobs, pace="1").seconds for tasks in (few, many))
        shares[harness] = _percent(many / long, ideal)
        under_way = _percent((many - few) / ideal, long - short)
        rows.append([harness.label, number(many / long), number(shares[harness], "%"), number(under_way, "%")])
    what = f"{many:,} trials, {jobs} at once, 1 s per reply"
    return Result(
        [what, "Trials per second", f"Of the ideal {number(ideal)}", "Once under way"],
        rows,
        [Target(f"{jobs} at once: share of the ideal rate", shares.get(FILES), "at least", 90, "%")],
    )


def growth(bench: Bench) -> Result:
    few, small, large = (2, 30, 300) if bench.quick else (20, 1000, 10_000)
    start = solve(bench, FILES, few)
    costs = {tasks: solve(bench, FILES, tasks) for tasks in (small, large)}
    # Start-up is taken off, since it would flatter the longer run.
    each = {tasks: 1000 * (cost.seconds - start.seconds) / (tasks - few) for tasks, cost in costs.items()}
    sizes = f"{large:,} trials over {small:,}"
    return Result(
        ["Trials", "Per trial", "Whole run", "Peak memory"],
        [
            [f"{n:,}", number(each[n], " ms"), number(c.seconds, " s"), number(c.megabytes, " MB")]
            for n, c in costs.items()
        ],
        [
            Target(f"Time per trial: {sizes}", ratio(each[large], each[small]), "at most", 1.2, "×"),
            Target(f"Memory: {sizes}", ratio(costs[large].megabytes, costs[small].megabytes), "at most", 1.3, "×"),
        ],
    )
