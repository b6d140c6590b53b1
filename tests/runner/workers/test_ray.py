"""Runs on a real two-node Ray cluster, whose nodes cannot see the driver's files."""

import json
import random
import signal
import threading
import time

import pytest

from support.agents import SOLVE, command
from support.cli import processes_with, statuses, wait_until
from support.cluster import ADDRESS, CPUS, Cluster
from support.model import FIX, KEY, Fail, Say, call, in_turn
from support.suites import FIXED, write_files, write_suite

# Starting a cluster is the dearest part, so under xdist one worker runs them all.
pytestmark = pytest.mark.xdist_group("cluster")

RAY = ("--executor", "ray", "--ray-address", ADDRESS)
MODEL = ("--model", "openai/gpt-5-mini")
PLACES = 2 * CPUS
LOOK = '''
from pathlib import Path
from proctor.agents.tools import tool

@tool("read")
def look(context, path: str) -> str:
    """Runs in the worker, outside any sandbox."""
    return f"exists: {Path(path).exists()}"
'''
SESSION = f"""
import asyncio, os, proctor
from pathlib import Path

async def main():
    first, second = proctor.load_suite("suite").tasks
    settings = dict(executor="ray", ray_address={ADDRESS!r})
    async with proctor.Session(out="out", **settings) as session:
        async with proctor.Session(out="other", **settings) as other:
            await other.trial(first, agent="noop")
            waiting = asyncio.create_task(session.trial(first, name="model", model="openai/gpt-5-mini"))
            while not Path("asked").exists() and not waiting.done():
                await asyncio.sleep(0.02)
        for task in (second, second):
            await session.trial(task, name="script", agent="command", executable="agent.sh", command="agent")
        Path("go").touch()
        await waiting

del os.environ["RAY_USAGE_STATS_ENABLED"]
asyncio.run(main())
print(sorted(os.environ.keys() & {{"RAY_USAGE_STATS_ENABLED", "PYTHONBREAKPOINT"}}))
"""


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def proctor(cluster):
    return cluster.proctor("test")


@pytest.fixture
def model(cluster, proctor):
    cluster.start()
    with cluster.model() as served:
        proctor.env |= served.env
        yield served


def read_all(folder, pattern):
    return [json.loads(line) for path in folder.rglob(pattern) for line in path.read_text().splitlines()]


def verdicts(report):
    return {(t["task"], t["variant"], t["repeat"]): (t["status"], t["score"]) for t in report["trials"]}


def test_files_go_once_to_each_node_and_keys_go_nowhere(cluster, proctor, model):
    suite = write_suite(proctor.folder / "suite", 2)
    experiment = """
        suite = "suite"
        repeats = 3
        overlay_min_files = 1
        install = [{source = "notes.txt", target = "~/notes.txt"}]
        [[variants]]
        name = "tools"
        model = "openai/gpt-5-mini"
        tools = "look,replace"
        tool_files = "look.py"
        system_prompt_file = "system.md"
        [[variants]]
        name = "script"
        agent = "command"
        executable = "agent.sh"
        command = "agent && cat ~/notes.txt"
    """
    files = {"look.py": LOOK, "system.md": "Be brief.", "notes.txt": "installed", "agent.sh": f"#!/bin/sh\n{SOLVE}\n"}
    write_files(proctor.folder, files | {"both.toml": experiment})
    model.script = in_turn(call("look", path=str(suite)), FIX, Say(f"The key is {KEY}."))
    report, out = proctor.run("both.toml", *RAY), proctor.folder / "out"

    assert statuses(report) == ["passed"] * 12
    seen = {m["content"] for r in model.requests for m in r["messages"] if m["role"] in ("system", "tool")}
    assert {"exists: False", "Be brief."} <= seen and "exists: True" not in seen and suite.exists()
    assert [log.read_text() for log in out.rglob("stdout.log")] == ["installed"] * 6
    shipped = [tuple(e["data"].values()) for e in read_all(out, "journal.jsonl") if e.get("topic") == "shipped"]
    assert len(shipped) == len(set(shipped)) and len({node for node, _ in shipped}) == 2
    assert not list(cluster.folder.glob("*/.cache/proctor/shipped/*"))
    assert {headers["Authorization"] for headers in model.headers} == {f"Bearer {KEY}"}
    written = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name == "raylet.out" for path in written)
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []


def test_a_session_adds_a_variant_while_a_trial_runs_and_outlasts_another_session(proctor, model):
    write_suite(proctor.folder / "suite", 2)
    write_files(proctor.folder, {"agent.sh": f"#!/bin/sh\n{SOLVE}\n"})

    def once_the_others_have_run(request):
        (proctor.folder / "asked").touch()
        wait_until((proctor.folder / "go").exists)
        return in_turn(FIX)(request)

    model.script = once_the_others_have_run
    assert proctor.python(SESSION) == "[]\n"
    trials = [("task-0", "model", 0), ("task-1", "script", 0), ("task-1", "script", 1)]
    assert verdicts(proctor.report()) == dict.fromkeys(trials, ("passed", 1))
    assert [len(record["attempts"]) for record in read_all(proctor.folder / "out", "record.json")] == [1] * 3


def test_a_judge_gets_the_drivers_key_though_the_agent_has_no_model(proctor, model):
    suite = write_suite(proctor.folder / "suite", 1)
    write_files(suite, {"task-0/task.toml": '[[grade]]\ntype = "judge"\nmodel = "openai/m"\nrubric = "It adds."'})
    model.script = in_turn(Say('{"is_valid": true, "reason": "It does."}'))
    assert statuses(proctor.run(suite, *command(SOLVE), *RAY)) == ["passed"]
    assert {headers["Authorization"] for headers in model.headers} == {f"Bearer {KEY}"}


def test_a_trial_sees_the_cards_that_ray_gave_it_and_no_other(cluster, proctor, model):
    suite, out = write_suite(proctor.folder / "suite", 3), proctor.folder / "out"
    write_files(suite, {f"task-{count}/task.toml": f"gpus = {count}" for count in range(3)})
    show = f'cat /dev/nvidia[0-9]*; echo "$CUDA_VISIBLE_DEVICES" | tr , " "; {SOLVE}'
    assert statuses(proctor.run(suite, *command(show), *RAY, *cluster.machine.flags)) == ["passed"] * 3
    logs = (next(folder.rglob("attempt-1")) / "stdout.log" for folder in sorted(out.glob("trials/*")))
    none, one, two = (sorted(log.read_text().split()) for log in logs)
    assert (none, len(one), len(set(one)), two) == ([], 2, 1, ["GPU-a", "GPU-a", "GPU-c", "GPU-c"])


def test_a_lost_node_and_a_killed_driver_leave_the_verdicts_of_a_local_run(cluster, proctor, model):
    suite, out = write_suite(proctor.folder / "suite", 8), proctor.folder / "out"
    for number in (1, 4, 6):
        write_files(suite, {f"task-{number}/expected/calc.py": FIXED + "# more\n"})
    local = proctor.run(suite, *MODEL, out="local")
    held, released = [], threading.Event()

    def hold_the_second_call(request):
        if len(request["messages"]) > 2:
            held.append(request)
            released.wait()
        return in_turn(FIX)(request)

    model.script = hold_the_second_call
    with proctor.start("run", suite, *MODEL, *RAY, "--out", out) as driver:
        try:
            wait_until(lambda: len(held) >= PLACES or driver.poll() is not None)
            assert held, driver.communicate()
            cluster.kill("second")
            wait_until(lambda: len(list(out.rglob("record.json"))) == CPUS)
            assert len(held) == PLACES
        finally:
            driver.kill()
            released.set()
    proctor("resume", out)

    records, report = read_all(out, "record.json"), proctor.report()
    assert verdicts(report) == verdicts(local) and statuses(report).count("failed") == 3
    assert [len(record["gradings"]) for record in records] == [1] * 8
    lost = [attempt for record in records for attempt in record["attempts"] if attempt["outcome"] == "error"]
    assert len(lost) == CPUS and len({attempt["facts"]["node"] for attempt in lost}) == 1
    for attempt in lost:
        assert attempt["retry"] and "was lost" in attempt["error"]
        assert attempt["spend"]["cost_usd"] > 0 and not attempt["spend"]["complete"]


def test_the_cost_cap_and_the_providers_limits_hold_across_nodes(proctor, model):
    write_suite(proctor.folder / "suite", 8)
    limits = 'suite = "suite"\nprice = {input = 0, output = 100000}\n[providers.openai]\nconcurrency = 2\n'
    write_files(proctor.folder, {"capped.toml": limits})
    out, active, most, refusals = proctor.folder / "out", [], [], iter([Fail(429)])

    def slowly(request):
        wait_until(lambda: sum(b'"asked"' in path.read_bytes() for path in out.rglob("journal.jsonl")) > PLACES)
        # Each node now has two calls to make, which a limit of its own would let through.
        active.append(request)
        most.append(len(active))
        time.sleep(0.3)
        active.pop()
        return next(refusals, None) or in_turn(FIX)(request)

    stopped = proctor("run", "capped.toml", *MODEL, *RAY, "--max-cost", 1, "--out", out, expect=3)
    calls = [e["spend"]["cost_usd"] for e in read_all(out, "journal.jsonl") if e["event"] == "ended"]
    report = proctor.report()

    assert "cost cap of $1" in stopped.stdout + stopped.stderr and "pending" in statuses(report)
    assert sum(calls) == pytest.approx(model.tokens["output"] / 10)
    assert [cost > 1 for cost in calls if cost] == [True]
    model.script = slowly
    proctor("resume", out, *RAY, "--max-cost", 1_000_000)
    assert statuses(proctor.report()) == ["passed"] * 8 and max(most) <= 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_agents_end_with_the_driver(proctor, model, ending):
    mark = f"600.{random.SystemRandom().randrange(10**12)}"
    agent = command(f"m={mark}; setsid sleep $m & sleep $m")
    with proctor.start("run", write_suite(proctor.folder / "suite"), *agent, *RAY, "--out", "out") as driver:
        try:
            wait_until(lambda: len(processes_with(f"sleep {mark}")) == 2 or driver.poll() is not None)
        finally:
            driver.send_signal(ending)
        stderr = driver.communicate()[1]
    assert driver.returncode in (130, -signal.SIGKILL) and "Traceback" not in stderr
    wait_until(lambda: not processes_with(f"sleep {mark}"))
    assert statuses(proctor.report()) == ["pending"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--ray-address", ADDRESS), "Add --executor ray"),
        (("--executor", "ray", "--ray-address", "127.0.0.1:9"), "no Ray cluster answers at 127.0.0.1:9"),
        (("--executor", "ray", "--ray-address", "ray://127.0.0.1:9"), "Ray Client"),
        ((*RAY, "--set", 'mounts=[{source="home/x", snapshot=false}]'), "snapshot = false"),
    ],
)
def test_what_cannot_work_is_refused_by_name(proctor, flags, said):
    write_files(proctor.folder, {"home/x/file": ""})
    refusal = proctor("run", write_suite(proctor.folder / "suite"), *command(SOLVE), *flags, expect=2)
    assert said in refusal.stderr
