"""Proctor in one process, in two, and in as many as it chooses, beside two runs that share nothing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from . import workload
from .bench import Bench, Cost, Unsound, timed
from .harnesses import FILES, check
from .results import Result, Target, number, ratio

_JOBS = 32
_ONE, _TWO, _FLOOR = "`--workers 1`", "`--workers 2`", "Floor: two separate runs of half the trials"
_SET_UPS = {_ONE: ("1", 1), _TWO: ("2", 1), "`--workers auto`": ("auto", 1), _FLOOR: ("1", 2)}
"""The value of `--workers`, and how many runs share the trials and the jobs."""


def _run(bench: Bench, workers: str, runs: int, tasks: int, repeats: int) -> Cost:
    suite, url = workload.native_suite(bench.folder / f"native-{tasks}", tasks), bench.url(FILES.script)
    command = [*FILES.command(suite, url, _JOBS // runs), "--workers", workers, "--repeats", repeats // runs]
    places = [bench.new_place() for _ in range(runs)]
    before = bench.ask_model("counts")["requests"]
    with ThreadPoolExecutor(runs) as pool:
        seconds, cpu_seconds, megabytes = zip(*pool.map(partial(timed, command, url=url), places), strict=True)
    expected = {workload.name(task): [True] * (repeats // runs) for task in range(tasks)}
    for place in places:
        check(FILES.label, place, FILES.verdicts(bench, place / "out"), expected)
    if (requests := bench.ask_model("counts")["requests"] - before) != 3 * tasks * repeats:
        raise Unsound(f"--workers {workers} made {requests} requests for {tasks * repeats} trials.")
    return Cost(max(seconds), sum(cpu_seconds), sum(megabytes))


def speed_up(bench: Bench) -> Result:
    tasks, few, many, rounds = (5, 2, 4, 1) if bench.quick else (200, 2, 12, 3)
    costs: dict[str, list[list[Cost]]] = {label: [] for label in _SET_UPS}
    # A shared machine's speed drifts, so the set-ups take turns.
    for label in [*_SET_UPS] * rounds:
        costs[label].append([_run(bench, *_SET_UPS[label], tasks, repeats) for repeats in (few, many)])
    further, each, rows = tasks * (many - few), {}, []
    for label, pairs in costs.items():
        times = [1000 * (long.seconds - short.seconds) / further for short, long in pairs]
        cpu = median(1000 * (long.cpu_seconds - short.cpu_seconds) / further for short, long in pairs)
        whole = [number(median(cost.seconds for cost in size), " s") for size in zip(*pairs, strict=True)]
        each[label], spread = median(times), f"{number(min(times))} to {number(max(times), ' ms')}"
        rows.append([label, number(each[label], " ms"), spread, number(cpu, " ms"), *whole])
    sizes = [f"{tasks * repeats:,} trials" for repeats in (few, many)]
    floor = ratio(each[_ONE], each[_FLOOR])
    return Result(
        [f"{tasks} tasks with repeats, {_JOBS} at once", "Per further trial", "Its range", "Its CPU", *sizes],
        rows,
        [Target("Per trial: one process over two", ratio(each[_ONE], each[_TWO]), "at least", 1.6, "×")],
        "The model's server shares the cores with them."
        + (f" Two separate runs are {number(floor, '×')} as fast as one." if floor else ""),
    )
