"""Proctor with many trials at once, many trials in all, and many files."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import workload
from .bench import Bench, timed
from .harnesses import BASH, FILES, FLOOR, Harness, check, solve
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


def _megabytes(folder: Path) -> float:
    """What a folder takes on its own file system, so that neither a mount nor a second hard link counts."""
    return int(subprocess.check_output(["du", "-sx", "--block-size=1", folder]).split()[0]) / 1e6


def _held_run(bench: Bench, harness: Harness, suite: Path, trials: int) -> tuple[float, float]:
    """A run's seconds, and its megabytes on disk while all of its trials wait for their last reply."""
    place, url = bench.new_place(), bench.url(harness.script, "hold")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(timed, [*harness.command(suite, url, trials), "--repeats", trials], place, url)
        try:
            while bench.ask_model("counts")["held"] < trials and not running.done():
                time.sleep(0.05)
            started = time.perf_counter()
            megabytes = _megabytes(place)
            weighing = time.perf_counter() - started
        finally:
            bench.ask_model("release")
    seconds = running.result().seconds - weighing
    check(harness.label, place, harness.verdicts(bench, place / "out"), {workload.name(0): [True] * trials})
    return seconds, megabytes


def workspace(bench: Bench) -> Result:
    files, few, many = (500, 1, 3) if bench.quick else (20_000, 2, 6)
    suite = workload.native_suite(bench.folder / "large", 1, files - 1)
    whole = _megabytes(suite / workload.name(0) / "input")
    rows, targets = [], []
    for harness in (FILES, BASH):
        small, large = (_held_run(bench, harness, suite, trials) for trials in (few, many))
        megabytes = (large[1] - small[1]) / (many - few)
        rows.append([harness.label, number(megabytes, " MB"), number(small[0], " s"), number(large[0], " s")])
        what = f"{harness.label}: a trial's disk as a share of {files:,} files"
        targets.append(Target(what, 100 * megabytes / whole, "under", 5, "%"))
    columns = [f"{files:,} files, {number(whole, ' MB')}", "Disk per trial", f"{few} trials", f"{many} trials"]
    return Result(columns, rows, targets)
