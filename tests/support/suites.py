"""Small suites in Proctor's own format."""

from pathlib import Path

BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TASK = {"prompt.md": "Fix add in calc.py.\n", "input/calc.py": BUGGY, "expected/calc.py": FIXED}


def write_files(folder, files):
    """Text is written as UTF-8 with its line ends as given. A None is left out."""
    for name, content in files.items():
        if content is not None:
            path = Path(folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def write_suite(folder, tasks=1, files=None):
    """`tasks` copies of the one-line bug in calc.py, named task-0 and so on, each with `files` laid over it."""
    for number in range(tasks):
        write_files(Path(folder) / f"task-{number}", TASK | (files or {}))
    return Path(folder)
