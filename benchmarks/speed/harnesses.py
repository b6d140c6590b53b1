"""How each harness is started on the workload, and how its verdicts are read back."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import peers, workload
from .bench import PROGRAMS, Bench, Cost, Unsound, output_tail, timed

PROCTOR = Path(sys.executable).with_name("proctor")
JOBS = 8
Verdicts = dict[str, list[bool]]
"""For each task, whether each of its trials passed. A trial with no verdict is left out."""


@dataclass(frozen=True)
class Harness:
    name: str
    label: str
    script: str
    command: Callable[[Path, str, int], list[object]]
    """From a suite, the model's address and the trials at a time. It stores its results in `out`."""
    verdicts: Callable[[Bench, Path], Verdicts]


def proctor_run(suite: Path, jobs: int, *flags: object) -> list[object]:
    return [PROCTOR, "run", suite, "--out", "out", "--jobs", jobs, "--retries", 0, *flags]


def harbor_run(suite: Path, jobs: int, *flags: object) -> list[object]:
    # Without auto_mounting, Harbor copies each trial's logs out of the sandbox.
    quiet = ["--quiet", "--yes", "--ek", "auto_mounting=true", "--jobs-dir", ".", "--job-name", "out"]
    return [peers.program("harbor"), "run", "--path", suite, "--n-concurrent", jobs, *quiet, *flags]


def proctor_verdicts(bench: Bench, out: Path) -> Verdicts:
    verdicts: Verdicts = {}
    for file in out.glob("trials/*/*/*/record.json"):
        record = json.loads(file.read_text())
        if record["gradings"] and (status := record["gradings"][-1]["status"]) != "error":
            verdicts.setdefault(record["task"], []).append(status == "passed")
    return verdicts


def harbor_verdicts(bench: Bench, out: Path) -> Verdicts:
    verdicts: Verdicts = {}
    for file in out.glob("*/result.json"):
        trial = json.loads(file.read_text())
        if trial["exception_info"]:
            raise Unsound(f"A trial of Harbor's broke: {trial['exception_info']['exception_traceback'][-3000:]}")
        verdicts.setdefault(trial["task_name"], []).append(trial["verifier_result"]["rewards"]["reward"] == 1)
    return verdicts


def _inspect_verdicts(bench: Bench, out: Path) -> Verdicts:
    place = bench.new_place()
    timed([peers.program("inspect", "python"), PROGRAMS / "inspect_verdicts.py", out], place)
    return {task: [passed] for task, passed in json.loads((place / "output").read_text().splitlines()[-1]).items()}


def _floor_verdicts(bench: Bench, out: Path) -> Verdicts:
    return {file.stem: [json.loads(file.read_text())["passed"]] for file in out.iterdir()}


def _proctor(label: str, script: str, *flags: str) -> Harness:
    def command(suite: Path, url: str, jobs: int) -> list[object]:
        return proctor_run(suite, jobs, "--model", "openai/loop", *flags)

    return Harness("proctor", label, script, command, proctor_verdicts)


def _floor(label: str, kind: str) -> Harness:
    def command(suite: Path, url: str, jobs: int) -> list[object]:
        return [sys.executable, PROGRAMS / "floor.py", suite, "out", url, jobs, kind]

    return Harness("floor", label, "files", command, _floor_verdicts)


def _inspect(suite: Path, url: str, jobs: int) -> list[object]:
    # It takes only a relative path to a task's file, and each run starts in a folder beside the suite.
    task = Path(*[".."] * len(suite.parents), *PROGRAMS.parts[1:], "inspect_task.py")
    model = ["--model", "openai-api/openai/loop", "--max-connections", jobs, "--max-samples", jobs]
    quiet = ["--display", "none", "--no-log-realtime", "--no-score-display", "--log-dir", "out"]
    return [peers.program("inspect"), "eval", task, "-T", f"suite={suite}", *model, *quiet]


def _harbor(suite: Path, url: str, jobs: int) -> list[object]:
    return harbor_run(suite, jobs, "--agent", "harbor_plugins:Loop", "--env", "harbor_plugins:Bubblewrap")


FILES = _proctor("Proctor, file tools", "files", "--tools", "read,replace")
LONG = _proctor("Proctor, file tools", "files", "--tools", "read,replace", "--max-turns", "1000")
BASH = _proctor("Proctor, bash in bubblewrap", "bash", "--tools", "bash", "--sandbox", "bubblewrap")
INSPECT = Harness("inspect", "Inspect AI, no isolation", "files", _inspect, _inspect_verdicts)
HARBOR = Harness("harbor", "Harbor, bubblewrap plug-in", "bash", _harbor, harbor_verdicts)
FLOOR = _floor("Floor: a bare loop with an fsync", "bare")
WRAPPED_FLOOR = _floor("Floor: the same, starting one bubblewrap", "bubblewrap")


def solve(bench: Bench, harness: Harness, tasks: int, *, jobs: int = JOBS, pace: str = "0", calls: int = 3) -> Cost:
    """Times one run, which must solve every task in exactly `calls` requests."""
    if harness is HARBOR:
        suite = workload.harbor_suite(bench.folder / f"harbor-{tasks}", tasks)
    else:
        suite = workload.native_suite(bench.folder / f"native-{tasks}", tasks)
    place, url = bench.new_place(), bench.url(f"{harness.script}-{calls}", pace)
    before = bench.ask_model("counts")["requests"]
    cost = timed(harness.command(suite, url, jobs), place, url)
    check(
        harness.label, place, harness.verdicts(bench, place / "out"), {workload.name(n): [True] for n in range(tasks)}
    )
    if (requests := bench.ask_model("counts")["requests"] - before) != calls * tasks:
        raise Unsound(f"{harness.label} made {requests} requests for {tasks} tasks, and not {calls} for each.")
    return cost


def check(label: str, place: Path, verdicts: Verdicts, expected: Verdicts) -> None:
    if wrong := sorted(task for task in expected | verdicts if verdicts.get(task) != expected.get(task)):
        raise Unsound(
            f"{label} has a wrong verdict or none for {len(wrong)} tasks, such as {wrong[0]}:\n{output_tail(place)}"
        )
