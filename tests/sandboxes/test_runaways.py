"""Agents that print, fork or write without end. Each has a bound of its own, in case its cap fails."""

import json
import random
import subprocess
import sys

import pytest

from support import containers, needs
from support.agents import SOLVE, command
from support.cli import processes_with
from support.suites import write_files, write_suite
from support.users import PROJECT, as_ordinary_user

CAPS = "shared_memory_mb = 4\nsizes = {processes = 40, disk_mb = 4, output_mb = 1}\n"
FILL = "head -c 8000000 /dev/zero > {}/big && sleep 60"
RUNAWAYS = {
    "print": ("output", "yes | head -c 20000000; sleep 60"),
    "fork": ("processes", "for _ in $(seq 300); do sleep $MARK & done; sleep 60"),
    "workspace": ("disk", FILL.format(".")),
    "home": ("disk", FILL.format("~")),
    "tmp": ("disk", FILL.format("/tmp")),
    "shm": ("shared_memory", FILL.format("/dev/shm")),
    "calm": (None, f"sleep 1; {SOLVE}"),
}


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_a_runaway_is_cut_off_and_harms_no_other_trial(proctor, model, tmp_path, sandbox):
    containers.need(proctor) if sandbox == "docker" else needs.bubblewrap()
    mark = f"60.{random.SystemRandom().randrange(10**12)}"
    settings = CAPS + f'image = "{containers.BUSYBOX}"' * (sandbox == "docker")
    suite = write_suite(tmp_path / "suite", len(RUNAWAYS), {"task.toml": settings})
    for number, (_, line) in enumerate(RUNAWAYS.values()):
        write_files(suite, {f"task-{number}/prompt.md": line})
    agent = command(f'MARK={mark}; . "$PROCTOR_PROMPT_FILE"')
    proctor("run", suite, *agent, "--model", "openai/m", "--jobs", 4, "--retries", 0, "--out", "out")

    records = [json.loads(path.read_text()) for path in sorted((tmp_path / "out").rglob("record.json"))]
    attempts = [attempt for record in records for attempt in record["attempts"]]
    assert [attempt["facts"].get("cut") for attempt in attempts] == [cap for cap, _ in RUNAWAYS.values()]
    assert [record["gradings"][0]["status"] for record in records] == ["failed"] * 6 + ["passed"]
    assert [attempt["stop"]["reason"] == "finished" for attempt in attempts] == [False] * 6 + [True]
    assert "sizes.output_mb = 1" in attempts[0]["stop"]["detail"]
    assert max(path.stat().st_size for path in (tmp_path / "out").rglob("stdout.log")) == 1 << 20
    assert not processes_with(f"sleep {mark}")
    assert sandbox != "docker" or not containers.leftovers(tmp_path / "out")


def test_the_caps_hold_for_an_ordinary_user():
    test = f"{__file__}::test_a_runaway_is_cut_off_and_harms_no_other_trial[bubblewrap]"
    line = [*as_ordinary_user(), sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test]
    variables = {"PATH": "/usr/bin:/bin", "HOME": "/tmp"}
    result = subprocess.run(line, cwd=PROJECT, env=variables, capture_output=True, text=True, check=False)
    assert "1 passed" in result.stdout, result.stdout + result.stderr


def test_a_short_soak_loses_doubles_and_leaves_nothing():
    needs.bubblewrap()
    line = [sys.executable, PROJECT / "benchmarks/soak.py", "--trials", "30", "--kills", "2", "--jobs", "4"]
    line += ["--workers", "2", "--worker-kills", "1"]
    figures = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=False).stdout)
    assert (figures["problems"], figures["verdicts"]) == ({}, {"passed": 27, "failed": 3})
    assert figures["faults"].keys() == {"429", "cut_stream", "kill", "worker_kill"} and figures["faults"]["kill"] == 2
