"""Time `proctor generate --kind history` on real repositories, and check the tasks that it makes.

    python benchmarks/history.py FOLDER REPOSITORY ...

Each suite, with a cache that starts empty, goes under FOLDER. It prints a table in Markdown.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = (
    *("Repository", "Looked at", "Tasks", "Environments", "Time", "Load"),
    *("Clone's .git", "Suite", "Largest task", "Tasks with a problem"),
)


def proctor(place, *arguments):
    variables = os.environ | {"PROCTOR_CACHE": str(place / "cache")}
    line = [sys.executable, "-m", "proctor", *map(str, arguments)]
    return subprocess.run(line, env=variables, capture_output=True, text=True)


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def problems(place):
    """Count the tasks whose reference does not pass three times of three, or that doing nothing or a cheat passes."""
    report = proctor(place, "check", place / "suite", "--repeats", 3, "--json").stdout
    (place / "check.json").write_text(report)
    return sum(bool(task["problems"] or not task["checkable"]) for task in json.loads(report)["tasks"])


def measure(repository, place, *, checks):
    place.mkdir(parents=True)
    began = time.monotonic()
    summary = proctor(place, "generate", repository, "--kind", "history", "--out", place / "suite").stderr
    seconds, load = time.monotonic() - began, os.getloadavg()[1]
    print(summary, file=sys.stderr)
    tasks = [settings.parent for settings in place.glob("suite/*/task.toml")]
    counts = (re.search(pattern, summary) for pattern in (r"([\d,]+) +commits and", r"in ([\d,]+) environment"))
    looked_at, environments = (found[1] if found else 0 for found in counts)
    return (
        *(repository.name, looked_at, len(tasks), environments, f"{seconds:.0f} s", f"{load:.1f}"),
        *(f"{size(folder) / 1e6:.1f} MB" for folder in (repository / ".git", place / "suite")),
        f"{max(map(size, tasks), default=0) / 1e3:.0f} KB",
        problems(place) if checks and tasks else "not checked",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--no-check", action="store_true", help="only generate")
    options = parser.parse_args()
    print("|", " | ".join(COLUMNS), "|\n|" + "---|" * len(COLUMNS))
    for repository in map(Path.resolve, options.repositories):
        row = measure(repository, options.folder.resolve() / repository.name, checks=not options.no_check)
        print("|", " | ".join(map(str, row)), "|", flush=True)
