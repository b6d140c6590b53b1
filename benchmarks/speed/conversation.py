"""A long trial, in which each request repeats all that came before it."""

from statistics import median
from typing import NamedTuple

from .bench import Bench
from .harnesses import FLOOR, INSPECT, LONG, Harness, solve
from .results import Result, Target, number, ratio


class Figures(NamedTuple):
    cpu_seconds: float
    seconds: float
    request_megabytes: float
    megabytes: float


def _measure(bench: Bench, harness: Harness, trials: int, calls: int) -> Figures:
    """The same tasks solved in three calls are taken off, to leave out start-up."""
    short, long = (solve(bench, harness, trials, jobs=1, calls=each) for each in (3, calls))
    cpu, seconds = (long.cpu_seconds - short.cpu_seconds) / trials, (long.seconds - short.seconds) / trials
    return Figures(cpu, seconds, bench.ask_model("counts")["last_bytes"] / 1e6, long.megabytes)


def long_trial(bench: Bench) -> Result:
    calls, rounds = (20, 1) if bench.quick else (300, 3)
    # The quick ones run several trials, so that the noise in their start-up counts for less.
    trials = {LONG: 3, INSPECT: 1, FLOOR: 3}
    runs: dict[Harness, list[Figures]] = {harness: [] for harness in trials if harness.name in bench.chosen}
    for harness in [*runs] * rounds:
        runs[harness].append(_measure(bench, harness, trials[harness], calls))
    found = {harness: Figures(*map(median, zip(*runs[harness], strict=True))) for harness in runs}
    ours, peer, floor = (found[harness].cpu_seconds if harness in found else None for harness in trials)
    return Result(
        [f"A trial of {calls} calls", "CPU", "Time", "Last request", "Peak memory"],
        [[harness.label, *map(number, found[harness], (" s", " s", " MB", " MB"))] for harness in found],
        [
            Target(f"CPU for {calls} calls: Inspect AI over Proctor", ratio(peer, ours), "at least", 10, "×"),
            Target(f"CPU for {calls} calls: Proctor over a bare loop", ratio(ours, floor), "at most", 2, "×"),
        ],
    )
