"""Ctrl-C and kill -9. PROCTOR_KILL_ROUNDS sets how many runs are killed."""

import json
import os
import random
import signal
import time

import pytest

from support import needs
from support.agents import SOLVE, command
from support.cli import processes_with, statuses, wait_until
from support.suites import write_suite

TRIALS = 24
KILLS = 4


@pytest.fixture
def scratch(proctor, tmp_path):
    (tmp_path / "scratch").mkdir()
    proctor.env["TMPDIR"] = str(tmp_path / "scratch")
    return tmp_path / "scratch"


@pytest.fixture
def mark():
    return f"600.{random.SystemRandom().randrange(10**12)}"


def test_ctrl_c_exits_130_and_leaves_nothing_behind(proctor, suite, scratch, mark):
    needs.bubblewrap()
    agent = command(f"m={mark}; setsid sleep $m & sleep $m")
    with proctor.start("run", suite, *agent, "--out", "out") as process:
        try:
            wait_until(lambda: len(processes_with(f"sleep {mark}")) == 2)
        finally:
            process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 130 and "proctor resume" in stderr and "Traceback" not in stderr
    assert not processes_with(mark) and not list(scratch.iterdir())
    # With no model, what the agent spent is unknown.
    assert [(trial["status"], trial["usage"]) for trial in proctor.report()["trials"]] == [("pending", None)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROCTOR_KILL_ROUNDS", 2))))
def test_after_kill_9_resume_gives_one_verdict_each_and_sweeps_up(proctor, tmp_path, scratch, mark, seed):
    needs.bubblewrap()
    chance, out, finished = random.Random(seed), tmp_path / "out", {}
    agent = command(f"(setsid sleep {mark} &); sleep 0.05; {SOLVE}")
    sandbox = ("bubblewrap", "none")[seed % 2]
    arguments = ("run", write_suite(tmp_path / "suite", TRIALS), *agent, "--sandbox", sandbox, "--out", out)
    for _ in range(KILLS):
        # Moments are counted from progress, so that they fall within the run on a machine of any speed.
        begun = len(list(out.glob("trials/*/*/*/attempt-*"))) + chance.randint(1, 4)
        with proctor.start(*arguments, "--jobs", 3) as process:
            try:
                wait_until(
                    lambda n=begun: len(list(out.glob("trials/*/*/*/attempt-*"))) >= n or process.poll() is not None
                )
                time.sleep(chance.uniform(0, 0.15))
            finally:
                process.kill()
        finished = {path: path.read_bytes() for path in out.rglob("record.json")} | finished
        arguments = ("resume", out)
    proctor("resume", out)
    records = [json.loads(path.read_bytes()) for path in out.rglob("record.json")]
    outcomes = [[attempt["outcome"] for attempt in record["attempts"]] for record in records]
    assert statuses(proctor.report()) == ["passed"] * TRIALS
    assert [len(record["gradings"]) for record in records] == [1] * TRIALS
    assert all(each == ["interrupted"] * (len(each) - 1) + ["worked"] for each in outcomes)
    assert any(len(each) > 1 for each in outcomes)
    assert {path: path.read_bytes() for path in finished} == finished
    assert not processes_with(mark) and not processes_with(str(scratch)) and not list(scratch.iterdir())
