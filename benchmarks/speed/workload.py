"""The tasks: a 200-line file with a one-token bug, in each harness's own format."""

from pathlib import Path

FILE = "calc.py"
_FUNCTIONS = 50
_VERIFIER = f"#!/bin/bash\nif cmp -s {FILE} /tests/{FILE}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def name(task: int) -> str:
    return f"task-{task:05}"


def _amount(task: int, function: int) -> int:
    """Of one width, so that no amount is the start of another, and different in every task."""
    return 1_000_000 + task * _FUNCTIONS + function


def prompt(task: int) -> str:
    return f"In {FILE}, the function that should add {_amount(task, task % _FUNCTIONS)} subtracts it. Fix it.\n"


def source(task: int, *, fixed: bool) -> str:
    def function(index: int) -> str:
        sign = "-" if index == task % _FUNCTIONS and not fixed else "+"
        return (
            f'def step_{index}(value):\n    """Adds an amount."""\n    return value {sign} {_amount(task, index)}\n\n'
        )

    return "".join(map(function, range(_FUNCTIONS)))


def native_suite(folder: Path, tasks: int, other_files: int = 0) -> Path:
    """Proctor's format, which the floors and the Inspect task read too."""
    if folder.exists():
        return folder
    others = {f"lib/{n // 100}/module_{n}.py": f"VALUE_{n} = {n}\n" * 50 for n in range(other_files)}
    for task in range(tasks):
        _write(folder / name(task), {"prompt.md": prompt(task)})
        _write(folder / name(task) / "input", {FILE: source(task, fixed=False)} | others)
        _write(folder / name(task) / "expected", {FILE: source(task, fixed=True)} | others)
    return folder


def harbor_suite(folder: Path, tasks: int) -> Path:
    """For the bubblewrap plug-in, which starts each workspace as a copy of environment/."""
    for task in range(tasks):
        _write(folder / name(task), _harbor_task(task, "") | {f"environment/{FILE}": source(task, fixed=False)})
    return folder


def oracle_passes(task: int) -> bool:
    """Every fourth reference solution is wrong, so that equal verdicts mean something."""
    return task % 4 != 3


def oracle_suite(folder: Path, tasks: int, image: str, workdir: str = "/home") -> Path:
    """Harbor's format on a ready image. The reference solution writes the file."""
    for task in range(tasks):
        solution = f"#!/bin/bash\ncat >{FILE} <<'END'\n{source(task, fixed=oracle_passes(task))}END\n"
        files = _harbor_task(task, f'docker_image = "{image}"\nworkdir = "{workdir}"\n')
        _write(folder / name(task), files | {"solution/solve.sh": solution})
        (folder / name(task) / "environment").mkdir(exist_ok=True)
    return folder


def _harbor_task(task: int, environment: str) -> dict[str, str]:
    return {
        "instruction.md": prompt(task),
        "task.toml": f"[environment]\n{environment}",
        "tests/test.sh": _VERIFIER,
        f"tests/{FILE}": source(task, fixed=True),
    }


def _write(folder: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
