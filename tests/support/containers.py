"""The tests' own engine, which `.ci/engine start FOLDER` starts and gives these images, and small Harbor tasks."""

import json
import os
import subprocess
from functools import cache

from support import needs
from support.suites import write_files

DEBIAN = "proctor-test:debian"
BUSYBOX = "proctor-test:busybox"
REWARD = "/logs/verifier/reward.txt"


def docker(*arguments):
    return subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, check=True).stdout.strip()


@cache
def _problem():
    try:
        if os.environ.get("DOCKER_HOST") and docker("image", "inspect", DEBIAN, BUSYBOX):
            return None
    except (OSError, subprocess.CalledProcessError):
        pass
    return "no test engine: run `sudo .ci/engine start FOLDER`, and set DOCKER_HOST=unix://FOLDER/docker.sock"


def need(proctor=None):
    needs.unless(_problem())
    if proctor:
        proctor.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]


def leftovers(run):
    label = f"label=proctor.run={json.loads((run / 'manifest.json').read_text())['id']}"
    listings = (("ps", "-a"), ("network", "ls"), ("volume", "ls"))
    return [name for listing in listings for name in docker(*listing, "-q", "--filter", label).split()]


def script(line):
    return f"#!/bin/sh\n{line}\n"


def rewarding(condition):
    return script(f"if {condition}; then echo 1; else echo 0; fi > {REWARD}")


def harbor_task(folder, toml="", files=None, environment=""):
    """Writing 42 to /app/answer solves it. `environment` holds further lines of that table."""
    return write_files(
        folder,
        {
            "task.toml": f'{toml}\n[environment]\ndocker_image = "{BUSYBOX}"\nworkdir = "/app"\n{environment}\n',
            "instruction.md": "Write 42 to answer.\n",
            "solution/solve.sh": script("echo 42 > answer"),
            "tests/test.sh": rewarding("grep -qx 42 /app/answer"),
        }
        | (files or {}),
    )


def record(run):
    (path,) = run.rglob("record.json")
    return json.loads(path.read_text())
