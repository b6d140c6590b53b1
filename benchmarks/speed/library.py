"""A call of `session.trial` for each trial, beside the same trials in one run."""

import sys

from . import workload
from .bench import PROGRAMS, Bench, Cost, median_cost, timed
from .harnesses import FILES, JOBS, check
from .results import Result, Target, number, ratio


def _cost(bench: Bench, way: str, tasks: int, repeats: int, jobs: int) -> Cost:
    suite, place = workload.native_suite(bench.folder / f"native-{tasks}", tasks), bench.new_place()
    cost = timed([sys.executable, PROGRAMS / "library.py", way, suite, jobs, repeats], place, bench.url(FILES.script))
    check(way, place, FILES.verdicts(bench, place / "out"), {workload.name(n): [True] * repeats for n in range(tasks)})
    return cost


def calls(bench: Bench) -> Result:
    trials, rounds = (20, 1) if bench.quick else (1000, 3)
    rows, targets = [], []
    for repeats, jobs in ((1, JOBS), (10, JOBS), (1, 1)):
        tasks = trials // repeats
        # The two ways take turns, as the machine's speed drifts.
        pairs = [[_cost(bench, way, tasks, repeats, jobs) for way in ("run", "calls")] for _ in range(rounds)]
        run, called = map(median_cost, zip(*pairs, strict=True))
        what = f"{tasks:,} tasks × {repeats}, {jobs} at once"
        rows.append(
            [what, *(number(s, " s") for s in (run.seconds, called.seconds, run.cpu_seconds, called.cpu_seconds))]
        )
        slower = max(ratio(called.seconds, run.seconds) or 0, ratio(called.cpu_seconds, run.cpu_seconds) or 0)
        targets.append(Target(f"`session.trial` over one run: {what}", slower, "at most", 1.3, "×"))
    return Result([f"{trials:,} trials", "One run", "A call each", "CPU, one run", "CPU, a call each"], rows, targets)
