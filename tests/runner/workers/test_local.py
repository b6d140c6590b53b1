"""Runs with local worker processes. The protocol's behaviour is tested here, where a worker is cheap."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from support import needs
from support.agents import command
from support.cli import WORKER, processes_with, statuses, wait_until, workers_of
from support.model import FIX, KEY, Fail, Say, call, in_turn
from support.suites import FIXED, write_files, write_suite

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are found through /proc")

MODEL = ("--model", "openai/m", "--set", "price={input=0, output=100000}")
TWO = ("--workers", 2, "--jobs", 4)
WHERE = '''
import logging, os
from proctor.agents.tools import tool

@tool("read")
def where(context) -> str:
    """Names the process."""
    logging.getLogger("proctor.tool").warning("100%% in %d", os.getpid())
    return f"{os.getpid()} {os.environ.get('LATER')}"
'''
HOST = """
import asyncio, logging, os, proctor
from proctor.core.task import Task

print("imported", os.getpid())
logging.basicConfig(format="host: %(message)s")

class OnlyHere(Task):
    pass

def not_picklable():
    class Local(Task):
        pass
    return Local

async def main():
    (task,) = proctor.load_suite("suite").tasks
    tools = dict(tool_files="where.py", tools="where,replace")
    async with proctor.Session(out="out", workers=2, model="openai/m", **tools) as session:
        for number, kind in enumerate((Task, OnlyHere, not_picklable(), Task)):
            os.environ["LATER"] = str(number)
            print((await session.trial(kind.model_construct(**dict(task) | {"id": f"t{number}"}))).status)

asyncio.run(main())
"""


def read_all(folder, pattern):
    return [json.loads(line) for path in folder.rglob(pattern) for line in path.read_text().splitlines()]


def test_a_killed_worker_costs_only_its_attempts_and_is_replaced(proctor, model, tmp_path):
    suite, out = write_suite(tmp_path / "suite", 8), tmp_path / "out"
    write_files(suite, {f"task-{number}/expected/calc.py": FIXED + "# more\n" for number in (1, 4, 6)})
    held, released = [], threading.Event()

    def hold_the_second_call(request):
        if len(request["messages"]) > 2:
            held.append(request)
            released.wait()
        return in_turn(FIX, Say(f"The key is {KEY}."))(request)

    model.script = hold_the_second_call
    with proctor.start("run", suite, *MODEL, *TWO, "--tools", "replace", "--out", out) as driver:
        try:
            wait_until(lambda: len(held) == 4 or driver.poll() is not None)
            (first,) = workers_of(driver.pid)
            os.kill(first, signal.SIGKILL)
            wait_until(lambda: len(held) == 6)
            (second,) = wait_until(lambda: workers_of(driver.pid))
        finally:
            released.set()
        stderr = driver.communicate()[1]

    assert driver.returncode == 0 and "Traceback" not in stderr
    assert "A worker process was lost (exit code -9). Starting another." in stderr.splitlines()
    assert second != first and second not in processes_with(WORKER)
    records, report = read_all(out, "record.json"), proctor.report()
    assert Counter(statuses(report)) == {"passed": 5, "failed": 3}
    assert sorted(len(record["attempts"]) for record in records) == [1] * 6 + [2] * 2
    assert [len(record["gradings"]) for record in records] == [1] * 8
    for lost in (record["attempts"][0] for record in records if record["attempts"][1:]):
        assert lost["outcome"] == "error" and "was lost" in lost["error"]
        assert lost["spend"]["cost_usd"] > 0 and not lost["spend"]["complete"]
    assert not [path for path in out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("victim", ["worker", "driver"])
def test_a_kill_during_grading_keeps_the_work_and_what_the_judges_cost(proctor, model, tmp_path, victim):
    judge = '[[grade]]\ntype = "judge"\nmodel = "openai/judge"\nrubric = "It adds."\nprice = {input=0, output=1e5}\n'
    suite, judged = write_suite(tmp_path / "suite", 1, {"task.toml": judge * 2}), []

    def script(request):
        if request["model"] != "judge":
            return in_turn(FIX)(request)
        judged.append(request)
        if len(judged) == 2:
            (worker,) = workers_of(driver.pid)
            os.kill(worker if victim == "worker" else driver.pid, signal.SIGKILL)
            # A worker outlives its driver by a moment, in which it could still take this reply.
            wait_until(lambda: worker not in processes_with(WORKER))
        return Say('{"is_valid": true, "reason": "It does."}')

    model.script = script
    with proctor.start("run", suite, *MODEL, *TWO, "--tools", "replace", "--no-precheck", "--out", "out") as driver:
        stderr = driver.communicate()[1]
    if victim == "driver":
        (stopped,) = proctor.report()["trials"]
        assert (stopped["status"], stopped["grader_spend"]["calls"]) == ("pending", 1)
        # Only the judge's call takes the run past this cap.
        cap = stopped["cost_usd"] + stopped["grader_spend"]["cost_usd"] / 2
        capped = shutil.copytree(tmp_path / "out", tmp_path / "capped")
        assert "cost cap" in proctor("resume", capped, "--max-cost", cap, expect=3).stderr and len(judged) == 2
        proctor("resume", "out")
    else:
        assert driver.returncode == 0, stderr

    (record,) = read_all(tmp_path / "out", "record.json")
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["worked"]
    assert [grading["status"] for grading in record["gradings"]] == ["error"] * (victim == "worker") + ["passed"]
    assert [request["model"] for request in model.requests] == ["m"] * 2 + ["judge"] * 4
    one_call = record["gradings"][-1]["steps"][0]["grades"][-1]["spend"]["cost_usd"]
    spend = proctor.report()["trials"][0]["grader_spend"]
    assert one_call > 0 and (spend["calls"], spend["complete"]) == (3, False)
    assert spend["cost_usd"] == pytest.approx(3 * one_call)
    proctor("regrade", "out")
    assert f"took 5 model calls with a cost of at least ${5 * one_call:.2f}." in proctor("report", "out").stdout


def test_the_cost_cap_holds_in_a_worker(proctor, model, tmp_path):
    out = tmp_path / "out"
    stopped = proctor("run", write_suite(tmp_path / "suite", 4), *MODEL, *TWO, "--max-cost", 1, "--out", out, expect=3)
    calls = [event["spend"]["cost_usd"] for event in read_all(out, "journal.jsonl") if event["event"] == "ended"]
    assert "cost cap of $1" in stopped.stdout + stopped.stderr
    assert sum(calls) == pytest.approx(model.tokens["output"] / 10) and [cost > 1 for cost in calls if cost] == [True]


@pytest.mark.parametrize("limit", ["set", "learned"])
def test_a_providers_limit_covers_all_processes(proctor, model, tmp_path, limit):
    out, active, most = tmp_path / "out", [], []
    refusals = [Fail(429)] * 4 if limit == "learned" else []
    together = threading.Barrier(4)

    def script(request):
        wait_until(lambda: sum(b'"asked"' in path.read_bytes() for path in out.rglob("journal.jsonl")) == 4)
        if refusals:
            together.wait()
            refusal = refusals.pop()
            together.wait()
            return refusal
        active.append(request)
        most.append(len(active))
        time.sleep(0.3 if len(most) <= 2 else 0)
        active.pop()
        return in_turn(FIX)(request)

    model.script = script
    flags = ("--set", "providers.openai.concurrency=2") if limit == "set" else ()
    report = proctor.run(write_suite(tmp_path / "suite", 4), *MODEL, *TWO, "--tools", "replace", *flags)
    # A learned limit rises again with the replies.
    assert statuses(report) == ["passed"] * 4 and max(most if flags else most[:3]) <= 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_workers_and_agents_end_with_the_driver(proctor, tmp_path, ending):
    needs.bubblewrap()
    mark = f"600.{random.SystemRandom().randrange(10**12)}"
    agent = command(f"m={mark}; setsid sleep $m & sleep $m")
    with proctor.start("run", write_suite(tmp_path / "suite", 2), *agent, *TWO, "--out", "out") as driver:
        try:
            wait_until(lambda: len(processes_with(f"sleep {mark}")) == 4 or driver.poll() is not None)
            (worker,) = workers_of(driver.pid)
        finally:
            driver.send_signal(ending)
        stderr = driver.communicate()[1]
    assert driver.returncode in (130, -signal.SIGKILL) and "Traceback" not in stderr and "lost" not in stderr
    wait_until(lambda: not processes_with(f"sleep {mark}") and worker not in processes_with(WORKER))
    assert statuses(proctor.report()) == ["pending"] * 2


def test_a_worker_that_starts_after_its_driver_was_killed_begins_nothing(proctor, model, tmp_path):
    out, released = tmp_path / "out", threading.Event()
    model.script = lambda _: released.wait() and Say("Too late.")
    with proctor.start("run", write_suite(tmp_path / "suite", 2), *MODEL, *TWO, "--tools", "read", "--out", out) as run:
        try:
            (worker,) = wait_until(lambda: workers_of(run.pid))
            os.kill(worker, signal.SIGSTOP)
            wait_until(lambda: model.requests)
        finally:
            run.kill()
            released.set()
    written = set(out.rglob("*"))
    with suppress(ProcessLookupError):
        os.kill(worker, signal.SIGCONT)
    wait_until(lambda: worker not in processes_with(WORKER))
    assert set(out.rglob("*")) == written


def test_a_host_is_not_run_again_and_keeps_the_tasks_that_cannot_be_sent(proctor, model, tmp_path):
    write_suite(tmp_path / "suite")
    write_files(tmp_path, {"host.py": HOST, "where.py": WHERE})
    model.script = in_turn(call("where"), FIX)
    done = subprocess.run([sys.executable, "host.py"], cwd=tmp_path, env=proctor.env, capture_output=True, text=True)

    word, host, *verdicts = done.stdout.split()
    assert (word, verdicts) == ("imported", ["passed"] * 4), done.stderr
    results = [r["messages"][-1]["content"].split() for r in model.requests if len(r["messages"]) == 4]
    assert [(pid == host, later) for pid, later in results] == [(False, "0"), (True, "1"), (True, "2"), (False, "3")]
    assert done.stderr.splitlines() == [f"host: 100% in {pid}" for pid, _ in results]


def test_a_small_run_starts_no_worker(proctor, model, tmp_path):
    with proctor.start("run", write_suite(tmp_path / "suite", 2), *MODEL, "--tools", "replace", "--out", "out") as run:
        seen = []
        model.script = lambda request: seen.append(workers_of(run.pid)) or in_turn(FIX)(request)
        run.communicate()
    assert run.returncode == 0 and seen == [[]] * 4


@pytest.mark.parametrize("given", ["0", "many"])
def test_a_bad_number_of_workers_is_refused(proctor, given):
    refusal = proctor("run", "starter", "--agent", "noop", "--workers", given, expect=2)
    assert "write auto, or 1 or more" in refusal.stderr
