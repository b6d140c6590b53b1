"""What a further trial of a task with `prepare` costs, beside running its tests with no harness."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from proctor import load_suite
from proctor.core.resources import cache_folder
from proctor.core.task import Task

from .bench import Bench, Cost, Unsound, timed
from .harnesses import PROCTOR, proctor_run, proctor_verdicts
from .results import Result, Target, number, ratio

_TEST = "python3 check.py"
_PREPARE = "mkdir deps && cd deps && yes 'N = 123' | head -n 4000000 | split -l 2000 -d -a 4"
_CHECK = "import runpy\nfor n in range(1, {modules}):\n    runpy.run_path(f'deps/x{{n:04}}')\nfrom app import FIXED\n"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")
_VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "TMPDIR": "/tmp",
    "PROCTOR_TEST_REPORT": "/tmp/report",
}


def warm(suite: Path) -> None:
    """Fills the user's cache. It needs the network, so it comes before the benchmark shuts that off."""
    with tempfile.TemporaryDirectory() as folder:
        line = [PROCTOR, "run", suite, "--agent", "noop", "--out", f"{folder}/out"]
        subprocess.run(line, stdout=subprocess.DEVNULL, check=False)


def further_trial(bench: Bench) -> Result:
    few, many, rounds = (1, 2, 1) if bench.quick else (1, 6, 3)
    suite = bench.suite or _small_suite(bench)
    cache = cache_folder() if bench.suite else bench.folder / "cache"
    layer = _layer(bench, suite, cache)
    costs, stored, bare = [], [], []
    for _ in range(rounds):
        (short, little), (long, much) = (_run(bench, suite, cache, trials) for trials in (few, many))
        costs.append(Cost(*((b - a) / (many - few) for a, b in zip(short, long, strict=True))))
        stored.append((much - little) / (many - few))
        bare += [_bare(bench, suite, layer) for _ in range(rounds)]
    kinds = {"A further trial": costs, "The bare tests": [first for first, _ in bare]}
    kinds["The bare tests again, with their caches"] = [second for _, second in bare]
    seconds = {label: statistics.median(cost.seconds for cost in found) for label, found in kinds.items()}
    slowdown = ratio(seconds["A further trial"], seconds["The bare tests"])
    return Result(
        [f"With prepare: {suite.name}", "Time"],
        [[label, number(time, " s")] for label, time in seconds.items()],
        [
            Target("With prepare: what a further trial stores", statistics.median(stored), "under", 1, " MB"),
            Target("With prepare: a further trial over the bare tests", slowdown, "at most", 1.3, "×"),
        ],
        "A trial is the oracle's, with its grading. The bare tests run in a new plain copy of the solved task.",
    )


def _small_suite(bench: Bench) -> Path:
    files = {
        "suite.toml": f"prepare = '''{_PREPARE}'''\n[[grade]]\ntype = 'command'\nrun = '{_TEST}'\n",
        "task/prompt.md": "Define FIXED in app.py.\n",
        "task/input/app.py": "",
        "task/expected/app.py": "FIXED = True\n",
        "task/tests/check.py": _CHECK.format(modules=5 if bench.quick else 300),
    }
    for name, text in files.items():
        (path := bench.folder / "generated" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return bench.folder / "generated"


def _run(bench: Bench, suite: Path, cache: Path, trials: int) -> tuple[Cost, float]:
    """The cost, and the megabytes that the run added to its folder and the cache."""
    place, before = bench.new_place(), _megabytes(cache / "prepared")
    cost = timed(
        ["env", f"PROCTOR_CACHE={cache}", *proctor_run(suite, 1, "--agent", "oracle", "--repeats", trials)], place
    )
    if list(proctor_verdicts(bench, place / "out").values()) != [[True] * trials]:
        raise Unsound(f"{suite} must have one task, which the oracle passes.")
    return cost, _megabytes(place / "out") + _megabytes(cache / "prepared") - before


def _layer(bench: Bench, suite: Path, cache: Path) -> Path:
    """The prepared files. Only an attempt that runs a command records which they are."""
    place = bench.new_place()
    timed(["env", f"PROCTOR_CACHE={cache}", *proctor_run(suite, 1, "--agent", "command", "--command", "true")], place)
    record = json.loads(next(place.glob("out/trials/*/*/*/record.json")).read_text())
    key = record["attempts"][-1]["facts"].get("prepared", {}).get("key", "")
    if not (layer := cache / "prepared" / key / "workspace").is_dir():
        raise Unsound("The suite's task must have prepare, and no image.")
    return layer


def _bare(bench: Bench, suite: Path, layer: Path) -> tuple[Cost, Cost]:
    """Two runs of the tests. Bubblewrap only puts the copy at /workspace, where its packages were installed."""
    place, (task,) = bench.new_place(), load_suite(suite).tasks
    _copy_solved(task, layer, place / "copy")
    line = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--bind", place / "tmp", "/tmp"]
    line += ["--bind", place / "copy", "/workspace", "--chdir", "/workspace", "--unsetenv", "PYTHONPATH"]
    for folder in _SYSTEM:
        line += ["--ro-bind-try", folder, folder]
    for target, tree in task.environment.mounts.items():
        line += ["--ro-bind", tree.root, target]
    for name, value in (_VARIABLES | task.environment.variables).items():
        line += ["--setenv", name, value]
    line += ["sh", "-c", task.steps[0].graders[0].settings["run"]]
    os.sync()
    costs = timed(line, place), timed(line, place)
    shutil.rmtree(place)
    return costs


def _copy_solved(task: Task, layer: Path, copy: Path) -> None:
    for source in (layer, task.input.root):
        shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True)
    for change in task.reference(0):
        (copy / change.path).unlink(missing_ok=True)
        if change.after:
            change.after.write(copy / change.path)
    if tests := task.steps[0].tests:
        shutil.copytree(tests.root, copy, symlinks=True, dirs_exist_ok=True)


def _megabytes(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6
