"""The same Harbor-format tasks on Docker, with each harness's oracle."""

import os

from . import workload
from .bench import Bench, timed
from .harnesses import JOBS, check, harbor_run, harbor_verdicts, proctor_run, proctor_verdicts
from .results import Result, Target, number, ratio

_HARNESSES = {"proctor": (proctor_run, proctor_verdicts), "harbor": (harbor_run, harbor_verdicts)}


def _seconds(bench: Bench, name: str, tasks: int) -> float:
    command, verdicts = _HARNESSES[name]
    suite, place = workload.oracle_suite(bench.folder / f"oracle-{tasks}", tasks, bench.image), bench.new_place()
    cost = timed(command(suite, JOBS, "--agent", "oracle"), place)
    expected = {workload.name(task): [workload.oracle_passes(task)] for task in range(tasks)}
    check(name.title(), place, verdicts(bench, place / "out"), expected)
    return cost.seconds


def oracle(bench: Bench) -> Result:
    tasks = 4 if bench.quick else 24
    seconds = {}
    for name in _HARNESSES:
        if name in bench.chosen and "DOCKER_HOST" in os.environ:
            if not bench.quick:
                _seconds(bench, name, 1)
            seconds[name] = _seconds(bench, name, tasks)
    passing = sum(map(workload.oracle_passes, range(tasks)))
    lead = ratio(seconds.get("harbor"), seconds.get("proctor"))
    return Result(
        ["On Docker", f"{tasks} trials", "Trials per minute"],
        [[name.title(), number(time, " s"), number(60 * tasks / time)] for name, time in seconds.items()],
        [Target("On Docker: Proctor's rate over Harbor's", lead, "at least", 3, "×")],
        f"Each passed the {passing} right solutions and failed the rest."
        if seconds
        else "Docker was left out: it needs DOCKER_HOST.",
    )
