"""Proctor in one process, in two, and in as many as it chooses."""

from . import workload
from .bench import Bench, Cost, Unsound, timed
from .harnesses import FILES, check
from .results import Result, Target, number, ratio

_JOBS = 32


def _run(bench: Bench, workers: str, tasks: int, repeats: int) -> Cost:
    suite = workload.native_suite(bench.folder / f"native-{tasks}", tasks)
    place, url = bench.new_place(), bench.url(FILES.script)
    before = bench.ask_model("counts")["requests"]
    cost = timed([*FILES.command(suite, url, _JOBS), "--workers", workers, "--repeats", repeats], place, url)
    expected = {workload.name(task): [True] * repeats for task in range(tasks)}
    check(FILES.label, place, FILES.verdicts(bench, place / "out"), expected)
    if (requests := bench.ask_model("counts")["requests"] - before) != 3 * tasks * repeats:
        raise Unsound(f"--workers {workers} made {requests} requests for {tasks * repeats} trials.")
    return cost


def speed_up(bench: Bench) -> Result:
    tasks, few, many = (10, 1, 3) if bench.quick else (200, 2, 20)
    further, each, rows = tasks * (many - few), {}, []
    for workers in ("1", "2", "auto"):
        short, long = (_run(bench, workers, tasks, repeats) for repeats in (few, many))
        each[workers] = 1000 * (long.seconds - short.seconds) / further
        cpu = 1000 * (long.cpu_seconds - short.cpu_seconds) / further
        whole = [number(cost.seconds, " s") for cost in (short, long)]
        rows.append([f"`--workers {workers}`", number(each[workers], " ms"), number(cpu, " ms"), *whole])
    sizes = [f"{tasks * repeats:,} trials" for repeats in (few, many)]
    return Result(
        [f"{tasks} tasks with repeats, {_JOBS} at once", "Per further trial", "Its CPU", *sizes],
        rows,
        [Target("Per trial: one process over two", ratio(each["1"], each["2"]), "at least", 1.6, "×")],
        "The model's server shares the cores with them.",
    )
