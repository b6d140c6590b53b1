"""One line changed in a large tree: what a trial costs, beside what git needs to find that change."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from . import workload
from .bench import Bench, Cost, Unsound, median_cost, timed, variables
from .harnesses import (
    BASH,
    FILES,
    JOBS,
    PROCTOR,
    Harness,
    check,
    harbor_run,
    harbor_verdicts,
    proctor_run,
    proctor_verdicts,
)
from .results import Result, Target, number, ratio

_TASK = workload.name(0)
_GIT = "git add -A && git diff --cached"
_NATIVE = "Proctor, the tree as input, with bash"
_TOGETHER = f"The same, {JOBS} at once"
_ONE_FILE = "The same, one at a time, with a tree of one file"
_IN_IMAGE = "Proctor, the tree in a Harbor task's image, with the oracle"
_HARBOR = "Harbor, the same task"


def _files(bench: Bench) -> int:
    return 500 if bench.quick else 20_000


def _suite(bench: Bench) -> Path:
    return workload.native_suite(bench.folder / "large", 1, _files(bench) - 1)


def _git_seconds(bench: Bench) -> float | None:
    """The median time of finding the changed line, in a committed copy of the tree whose index is up to date."""
    if "floor" not in bench.chosen:
        return None
    folder, place, times = bench.folder / "large-git", bench.new_place(), []

    def run(line: str) -> str:
        return subprocess.check_output(["sh", "-c", line], cwd=folder, env=variables(place), text=True)

    if not folder.exists():
        shutil.copytree(_suite(bench) / _TASK / "input", folder)
        # Git reads a file again if it is no older than the index.
        time.sleep(1)
        run("git init -q && git add -A && git -c gc.auto=0 -c user.name=a -c user.email=a@example.org commit -qm Start")
    for _ in range(3 if bench.quick else 15):
        mark = f"# {time.time_ns()}\n"
        (folder / workload.FILE).write_text(workload.source(0, fixed=False) + mark)
        started = time.perf_counter()
        patch = run(_GIT)
        times.append(time.perf_counter() - started)
        if f"+{mark}" not in patch:
            raise Unsound("Git did not find the change.")
    return median(times)


def _verified(bench: Bench, harness: Harness, command: list[object], place: Path, trials: int, pace: str = "0") -> Cost:
    """Times a run in a place that earlier runs may have used, as a user's runs share one cache."""
    shutil.rmtree(place / "out", ignore_errors=True)
    cost = timed(command, place, bench.url(harness.script, pace))
    check(harness.label, place, harness.verdicts(bench, place / "out"), {_TASK: [True] * trials})
    return cost


def _flags(bench: Bench, trials: int) -> list[object]:
    return ["--repeats", trials, *(["--set", "overlay_min_files=100"] if bench.quick else [])]


def _slope(few: Cost, many: Cost, further: int) -> float:
    return (many.seconds - few.seconds) / further


def _time(seconds: float | None) -> str:
    return "" if seconds is None else number(1000 * seconds, " ms")


def _megabytes(folder: Path) -> float:
    """What a folder takes on its own file system, so that neither a mount nor a second hard link counts."""
    return int(subprocess.check_output(["du", "-sx", "--block-size=1", folder]).split()[0]) / 1e6


def _held_megabytes(bench: Bench, harness: Harness, place: Path, trials: int) -> float:
    """A run's megabytes on disk while all of its trials wait for their last reply."""
    command = [*harness.command(_suite(bench), "", trials), *_flags(bench, trials)]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(_verified, bench, harness, command, place, trials, "hold")
        try:
            while bench.ask_model("counts")["held"] < trials and not running.done():
                time.sleep(0.05)
            megabytes = _megabytes(place)
        finally:
            bench.ask_model("release")
    running.result()
    return megabytes


def in_bubblewrap(bench: Bench) -> Result:
    many, runs = (3, 1) if bench.quick else (41, 5)
    suite, place, files = _suite(bench), bench.new_place(), f"{_files(bench):,} files"
    whole = _megabytes(suite / _TASK / "input")

    def run(trials: int) -> Cost:
        return _verified(bench, BASH, [*BASH.command(suite, "", 1), *_flags(bench, trials)], place, trials)

    first = run(1)
    git = _git_seconds(bench)
    pairs = [(run(1), run(many)) for _ in range(runs)]
    second, further = median(one.seconds for one, _ in pairs), median(_slope(*pair, many - 1) for pair in pairs)
    rows = [
        [f"Floor: `{_GIT}`", _time(git)],
        ["The first run of one trial", _time(first.seconds)],
        ["A second run of one trial", _time(second)],
        ["A further trial", _time(further)],
    ]
    targets = [
        Target(f"A further trial in {files}, bubblewrap, over git", ratio(further, git), "at most", 2, "×"),
        Target("A second run of one trial on that tree, over git", ratio(second, git), "at most", 15, "×"),
    ]
    for harness in (FILES, BASH):
        small, large = (_held_megabytes(bench, harness, place, trials) for trials in (2, 6))
        each = (large - small) / 4
        rows.append([f"{harness.label}: disk per trial", number(each, " MB")])
        targets.append(
            Target(f"{harness.label}: a trial's disk as a share of {files}", 100 * each / whole, "under", 5, "%")
        )
    return Result([f"{files}, {number(whole, ' MB')}, one trial at a time", "Bubblewrap"], rows, targets)


def in_docker(bench: Bench) -> Result:
    git, costs = None, {}
    if "DOCKER_HOST" in os.environ:
        git, costs = _git_seconds(bench), _docker_costs(bench)
    each = {label: _slope(one, many, further) for label, (one, many, further) in costs.items()}
    rows = [
        [label, _time(each[label]), _time(one.seconds), number(one.megabytes, " MB"), number(many.megabytes, " MB")]
        for label, (one, many, _) in costs.items()
    ]
    what, growth = f"A further trial in {_files(bench):,} files, Docker", None
    if _NATIVE in costs:
        growth = costs[_TOGETHER][1].megabytes / costs[_NATIVE][0].megabytes
    lead = ratio(each.get(_HARBOR), each.get(_IN_IMAGE))
    return Result(
        [f"{_files(bench):,} files in Docker", "A further trial", "A run of one", "Its memory", "Memory with many"],
        rows,
        [
            Target(f"{what}, over git", ratio(each.get(_NATIVE), git), "at most", 15, "×"),
            Target(f"{what}, {JOBS} at once, over git", ratio(each.get(_TOGETHER), git), "at most", 15, "×"),
            Target(f"{what}: Harbor over Proctor", lead, "at least", 1, "×"),
            Target(f"Memory there: {JOBS} trials at once over one", growth, "at most", 1.5, "×"),
        ],
        f"Git took {_time(git)}." if git else "" if costs else "Docker was left out: it needs DOCKER_HOST.",
    )


def _docker_costs(bench: Bench) -> dict[str, tuple[Cost, Cost, int]]:
    """For each way to run it: a run of one trial, a longer run, and how many more trials that had."""
    large, place = bench.folder / "large-docker", bench.new_place()
    small = workload.native_suite(bench.folder / "small-docker", 1)
    large.mkdir()
    (large / _TASK).symlink_to(_suite(bench) / _TASK)
    for suite in (large, small):
        (suite / "suite.toml").write_text(f'image = "{bench.image}"\n')

    def native(suite: Path, trials: int, jobs: int = 1) -> Cost:
        command = proctor_run(suite, jobs, "--model", "openai/loop", "--tools", "bash", *_flags(bench, trials))
        return median_cost(_verified(bench, BASH, command, place, trials) for _ in range(1 if bench.quick else 3))

    def oracle(name: str, trials: int) -> Cost:
        own = bench.new_place()
        if name == "harbor":
            command, verdicts = harbor_run(tasks, 1, "--n-attempts", trials), harbor_verdicts
        else:
            command, verdicts = proctor_run(tasks, 1, "--repeats", trials), proctor_verdicts
        cost = timed([*command, "--agent", "oracle"], own)
        check(name.title(), own, verdicts(bench, own / "out"), {_TASK: [True] * trials})
        return cost

    further, costs = 2 if bench.quick else 8, {}
    try:
        native(large, 1)
        one = native(large, 1)
        costs[_NATIVE] = one, native(large, 1 + further), further
        costs[_TOGETHER] = one, native(large, 1 + 2 * further, JOBS), 2 * further
        costs[_ONE_FILE] = native(small, 1), native(small, 1 + further // 2), further // 2
        # The image that Proctor made of the input is also the ready one in which Harbor finds the tree.
        (layer,) = (place / "home/.cache/proctor/inputs").glob("*/entry.json")
        tasks = workload.oracle_suite(
            bench.folder / "large-harbor", 1, f"proctor-input:{layer.parent.name}", "/workspace"
        )
        costs[_IN_IMAGE] = oracle("proctor", 1), oracle("proctor", 1 + further // 2), further // 2
        if "harbor" in bench.chosen:
            if not bench.quick:
                oracle("harbor", 1)
            costs[_HARBOR] = oracle("harbor", 1), oracle("harbor", 3), 2
    finally:
        timed([PROCTOR, "cache", "prune"], place)
    return costs
