"""What one large file adds to a run's peak memory."""

from pathlib import Path

from .bench import Bench, Unsound, timed
from .harnesses import proctor_run, proctor_verdicts
from .results import Result, Target, number

_CONTENTS = {"binary": "head -c {size} /dev/urandom", "text": "seq 1 100000000 | head -c {size}"}
# Whether the input has the file, and what the agent does.
_CASES = {
    "left by the agent": (False, "{content} > large"),
    "lying in the input": (True, "true"),
    "in the input, and appended to": (True, "echo more >> large"),
}
_SMALL = 1000


def memory(bench: Bench) -> Result:
    size = 5_000_000 if bench.quick else 200_000_000
    rows, added = [], []
    for kind, content in _CONTENTS.items():
        for case, (given, command) in _CASES.items():
            small, large = (_peak(bench, content, given, command, length) for length in (_SMALL, size))
            rows.append([f"{kind.capitalize()}, {case}", number(small, " MB"), number(large, " MB")])
            added.append(large - small)
    megabytes = number(size / 1e6, " MB")
    target = Target(f"The most that a file of {megabytes} adds to peak memory", max(added), "under", 100, " MB")
    return Result(["Peak memory with one file", "Of 1 KB", f"Of {megabytes}"], rows, [target])


def _peak(bench: Bench, content: str, given: bool, command: str, size: int) -> float:
    """The peak memory of a run of one trial, whose grader must find the whole file."""
    place, content = bench.new_place(), content.format(size=size)
    _write_task(place / "suite/task", size)
    if given:
        timed(["sh", "-c", f"{content} > suite/task/input/large"], place)
    agent = ["--agent", "command", "--command", f"touch done; {command.format(content=content)}"]
    cost = timed(proctor_run(place / "suite", 1, "--sandbox", "bubblewrap", *agent), place)
    if proctor_verdicts(bench, place / "out") != {"task": [True]}:
        raise Unsound(f"The grader did not get the file of {size:,} bytes.")
    return cost.megabytes


def _write_task(folder: Path, size: int) -> None:
    (folder / "input").mkdir(parents=True)
    (folder / "input/README").write_text("A task with one large file.\n")
    (folder / "prompt.md").write_text("Leave the files done and large.\n")
    check = f"test -e done && test $(wc -c < large) -ge {size}"
    (folder / "task.toml").write_text(f"[[grade]]\ntype = 'command'\nrun = '{check}'\n")
