"""What each harness itself costs, beside a model with no latency."""

from typing import NamedTuple

from . import peers
from .bench import Bench, Cost, median_cost, timed
from .harnesses import BASH, FILES, FLOOR, HARBOR, INSPECT, PROCTOR, WRAPPED_FLOOR, Harness, solve
from .results import Result, Target, number, ratio

_PEERS = (INSPECT, HARBOR)


class Figures(NamedTuple):
    per_trial: float
    cpu_per_trial: float
    seconds: float
    megabytes: float


def _figures(runs: list[tuple[Cost, Cost]], further_tasks: int) -> Figures:
    small, large = map(median_cost, zip(*runs, strict=True))
    wall, cpu = (1000 * (large[at] - small[at]) / further_tasks for at in (0, 1))
    return Figures(wall, cpu, small.seconds, small.megabytes)


def _in_turns(bench: Bench, harnesses: list[Harness], few: int, many: int) -> dict[Harness, list[tuple[Cost, Cost]]]:
    """A shared machine's speed drifts, so the harnesses take turns. The quick ones run before each peer."""
    quick = [harness for harness in harnesses if harness not in _PEERS]
    turns = harnesses if bench.quick else [h for peer in _PEERS for h in (*quick, peer) if h in harnesses] * 3
    for harness in harnesses:
        if harness in _PEERS or not bench.quick:
            solve(bench, harness, 1)
    runs: dict[Harness, list[tuple[Cost, Cost]]] = {harness: [] for harness in harnesses}
    for harness in turns:
        runs[harness].append((solve(bench, harness, few), solve(bench, harness, many)))
    return runs


def _spread(runs: list[tuple[Cost, Cost]], further_tasks: int) -> str:
    each = [1000 * (large.seconds - small.seconds) / further_tasks for small, large in runs]
    return f"{number(min(each))} to {number(max(each), ' ms')}"


def trials(bench: Bench) -> Result:
    # A peer's start-up varies by seconds, which would swamp the slope between two short runs.
    few, many = (2, 10) if bench.quick else (200, 1000)
    harnesses = [h for h in (FILES, BASH, *_PEERS, FLOOR, WRAPPED_FLOOR) if h.name in bench.chosen]
    before = bench.ask_model("counts")
    runs = _in_turns(bench, harnesses, few, many)
    found = {harness: _figures(runs[harness], many - few) for harness in harnesses}
    after = bench.ask_model("counts")

    def lead(ours: Harness, figure: str) -> float | None:
        if not found.keys() >= {ours, *_PEERS}:
            return None
        return ratio(min(getattr(found[peer], figure) for peer in _PEERS), getattr(found[ours], figure))

    units = (" ms", " ms", " s", " MB")
    model = ratio(3000 * (after["cpu"] - before["cpu"]), after["requests"] - before["requests"])
    return Result(
        ["Harness", "Per trial, range", "Per trial", "CPU per trial", f"{few} trials", "Their peak memory"],
        [[h.label, _spread(runs[h], many - few), *map(number, found[h], units)] for h in harnesses],
        [
            Target(
                "Per trial with file tools: the faster peer over Proctor", lead(FILES, "per_trial"), "at least", 15, "×"
            ),
            Target("Per trial with bash: the faster peer over Proctor", lead(BASH, "per_trial"), "at least", 4, "×"),
            Target(f"{few} trials: the faster peer over Proctor", lead(FILES, "seconds"), "at least", 10, "×"),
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
            seconds[name] = median_cost(costs[1:]).seconds
    lead = ratio(min(seconds["inspect"], seconds["harbor"]), seconds["proctor"]) if len(seconds) == 3 else None
    return Result(
        ["Command", "Time"],
        [[f"`{name} --help`", number(1000 * time, " ms")] for name, time in seconds.items()],
        [Target("`--help`: the faster peer over Proctor", lead, "at least", 10, "×")],
    )
