"""What each harness itself costs, beside a model with no latency."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from . import peers
from .bench import Bench, Cost, timed
from .harnesses import BASH, FILES, FLOOR, HARBOR, INSPECT, PROCTOR, WRAPPED_FLOOR, Harness, solve
from .results import Result, Target, number, ratio

_PEERS = (INSPECT, HARBOR)


class Figures(NamedTuple):
    per_trial: float
    cpu_per_trial: float
    seconds: float
    megabytes: float


def _median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def _figures(bench: Bench, harness: Harness, few: int, many: int) -> Figures:
    # A short run is noisier, and cheap to repeat.
    rounds = range(1 if bench.quick or harness in _PEERS else 3)
    if harness in _PEERS or not bench.quick:
        solve(bench, harness, 1)
    small, large = (_median(solve(bench, harness, tasks) for _ in rounds) for tasks in (few, many))
    wall, cpu = (1000 * (large[at] - small[at]) / (many - few) for at in (0, 1))
    return Figures(wall, cpu, large.seconds, large.megabytes)


def trials(bench: Bench) -> Result:
    few, many = (2, 10) if bench.quick else (20, 200)
    harnesses = [h for h in (FILES, BASH, *_PEERS, FLOOR, WRAPPED_FLOOR) if h.name in bench.chosen]
    before = bench.ask_model("counts")
    found = {harness: _figures(bench, harness, few, many) for harness in harnesses}
    after = bench.ask_model("counts")

    def lead(ours: Harness, figure: str) -> float | None:
        if not found.keys() >= {ours, *_PEERS}:
            return None
        return ratio(min(getattr(found[peer], figure) for peer in _PEERS), getattr(found[ours], figure))

    model = ratio(3000 * (after["cpu"] - before["cpu"]), after["requests"] - before["requests"])
    return Result(
        ["Harness", "Per trial", "CPU per trial", f"{many} trials", "Peak memory"],
        [[h.label, *map(number, figures, (" ms", " ms", " s", " MB"))] for h, figures in found.items()],
        [
            Target(
                "Per trial with file tools: the faster peer over Proctor", lead(FILES, "per_trial"), "at least", 10, "×"
            ),
            Target("Per trial with bash: the faster peer over Proctor", lead(BASH, "per_trial"), "at least", 5, "×"),
            Target(f"{many} trials: the faster peer over Proctor", lead(FILES, "seconds"), "at least", 10, "×"),
            Target("Memory: the smaller peer over Proctor", lead(FILES, "megabytes"), "at least", 2, "×"),
        ],
        f"The model's server took {number(model, ' ms')} of CPU per trial." if model else "",
    )


def help_time(bench: Bench) -> Result:
    programs = {"proctor": PROCTOR} | {peer.name: peers.program(peer.name) for peer in _PEERS}
    seconds = {}
    for name, program in programs.items():
        if name in bench.chosen:
            costs = [timed([program, "--help"], bench.new_place()) for _ in range(2 if bench.quick else 4)]
            seconds[name] = _median(costs[1:]).seconds
    lead = ratio(min(seconds["inspect"], seconds["harbor"]), seconds["proctor"]) if len(seconds) == 3 else None
    return Result(
        ["Command", "Time"],
        [[f"`{name} --help`", number(1000 * time, " ms")] for name, time in seconds.items()],
        [Target("`--help`: the faster peer over Proctor", lead, "at least", 10, "×")],
    )
