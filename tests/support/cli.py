"""Running the real `proctor` command, with none of this machine's keys or settings."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from proctor import load
from proctor.core.resources import cache_folder

WORKER = "proctor.runner.workers.local.worker"
"""A part of each local worker's command line."""


class Proctor:
    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "home").mkdir(exist_ok=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "LANG": "C.UTF-8",
            "PROCTOR_CACHE": str(cache_folder()),
        }

    def start(self, *arguments, env=None, cwd=None, prefix=(), **popen):
        """`prefix` is a command that runs Proctor, such as `unshare --net`."""
        return subprocess.Popen(
            [*prefix, sys.executable, "-m", "proctor", *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen,
        )

    def __call__(self, *arguments, expect=0, **options):
        """Run to the end, and check the exit code unless `expect` is None."""
        with self.start(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate()
            except BaseException:
                process.kill()
                raise
        assert expect in (None, process.returncode), f"exit code {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def report(self, out="out"):
        """What `proctor report --json` prints, without the time that it takes to start."""
        return json.loads(load(self.folder / out).report.model_dump_json())

    def run(self, source, *arguments, out="out", **options):
        """`proctor run`, then its JSON report."""
        self("run", source, "--out", out, *arguments, **options)
        return self.report(out)


def statuses(report):
    return [trial["status"] for trial in report["trials"]]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def processes_with(marker):
    """The ids of the live processes whose command line holds `marker`."""
    listing = subprocess.run(["ps", "-axww", "-o", "pid=,args="], capture_output=True, text=True, check=True)
    return [int(line.split()[0]) for line in listing.stdout.splitlines() if marker in line]


def children_of(pid):
    found = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                found += map(int, listing.read_text().split())
    return found


def workers_of(driver):
    """The ids of the local workers of the driver with this id."""
    found = []
    for child in children_of(driver):
        with suppress(OSError):
            found += [child] if WORKER.encode() in Path(f"/proc/{child}/cmdline").read_bytes() else []
    return found
