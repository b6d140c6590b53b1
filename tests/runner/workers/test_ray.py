"""Runs on a real two-node Ray cluster, whose nodes cannot see the driver's files.

Each driver makes Ray start new worker processes, which is slow. So there are few drivers, and each does much.
"""

import json
import random
import signal
import threading
import time
from collections import Counter

import pytest

from support import scoring
from support.agents import SOLVE, command
from support.cli import processes_with, statuses, wait_until
from support.cluster import ADDRESS, CPUS, Cluster
from support.model import FIX, KEY, Say, call, in_turn
from support.repositories import Repository
from support.suites import BUGGY, write_files, write_suite

# Starting a cluster is the dearest part, so under xdist one worker runs them all.
pytestmark = pytest.mark.xdist_group("cluster")

RAY = ("--executor", "ray", "--ray-address", ADDRESS)
PLACES = 2 * CPUS
LOOK = '''
from pathlib import Path
from proctor.agents.tools import tool

@tool("read")
def look(context, path: str) -> str:
    """Runs in the worker, outside any sandbox."""
    return f"exists: {Path(path).exists()}"
'''
AGENT = f"""#!/bin/sh
cat ~/notes.txt /dev/nvidia[0-9]* deps/file 2>/dev/null
echo "$CUDA_VISIBLE_DEVICES" | tr , " "
git log --all --format=%s 2>/dev/null
{SOLVE}
"""
SESSION = f"""
import asyncio, os, proctor

async def main():
    ray = dict(executor="ray", ray_address={ADDRESS!r})
    gpus = dict(gpu_device_folder=f"{{machine}}/dev", gpu_lease_folder=f"{{machine}}/leases")
    tools = dict(model="openai/m", tools="look,replace", tool_files="look.py", system_prompt_file="system.md")
    script = dict(agent="command", executable="agent.sh", command="agent")
    script["install"] = [dict(source="notes.txt", target="~/notes.txt")]
    limits = dict(providers=dict(openai=dict(concurrency=2)), overlay_min_files=1)
    async with proctor.Session(out="out", **ray, **gpus, **limits) as session:
        await session.run("plain", repeats=3, **tools)
        await session.run("varied", **script)
        async with proctor.Session(out="recording") as local:
            await local.run("plain", model="openai/m", tools="replace")
        async with proctor.Session(out="replayed", **ray) as other:
            await other.run("plain", model="openai/m", tools="replace", replay="recording")
        await session.run("scored", agent="command", command={scoring.python("submit(120)")!r}, skip_judge=True)
        await session.run("unscorable", agent="command", command="true", skip_judge=True)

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


def write_varied_suite(folder):
    suite = write_suite(folder / "varied", 6)
    own = Repository(folder / "own")
    own.commit("first", {"calc.py": BUGGY})
    (own.path / ".git").rename(suite / "task-3/input/.git")
    shared = Repository(folder / "shared")
    shared.commit("past", {"calc.py": BUGGY})
    start = shared.git("rev-parse", "HEAD")
    shared.commit("future", {"+calc.py": "# The answer.\n"})
    (suite / "task-5/input/calc.py").unlink()
    (suite / "task-5/input").rmdir()
    settings = [
        '[[grade]]\ntype = "judge"\nmodel = "openai/judge"\nrubric = "It adds."',
        "gpus = 1",
        "gpus = 2",
        "",
        'prepare = "mkdir deps && echo prepared >deps/file"',
        f'repository = "{shared.path}"\ncommit = "{start}"',
    ]
    write_files(suite, {f"task-{number}/task.toml": text for number, text in enumerate(settings)})


def test_a_session_runs_all_that_a_local_one_does(cluster, proctor, model):
    folder, out = proctor.folder, proctor.folder / "out"
    write_suite(folder / "plain", 2)
    for number in range(2):
        (folder / f"plain/task-{number}").rename(folder / f"plain/plain-{number}")
    write_varied_suite(folder)
    scoring.package(folder / "scored/t")
    scoring.package(folder / "unscorable/u", "import no_such_library")
    write_files(folder, {"look.py": LOOK, "system.md": "Be brief.", "notes.txt": "installed\n", "agent.sh": AGENT})
    active, most = [], []

    def script(request):
        if request["model"] == "judge":
            return Say('{"is_valid": true, "reason": "It does."}')
        if "look" not in str(request["tools"]):
            return in_turn(FIX)(request)
        # Each node then has two calls to make, which a limit of its own would let through.
        wait_until(lambda: sum(b'"asked"' in path.read_bytes() for path in out.rglob("journal.jsonl")) >= PLACES)
        active.append(request)
        most.append(len(active))
        time.sleep(0.05)
        active.pop()
        return in_turn(call("look", path=str(folder / "plain")), FIX, Say(f"The key is {KEY}."))(request)

    model.script = script
    assert proctor.python(f"machine = {str(cluster.machine.folder)!r}" + SESSION) == "[]\n"
    rows = proctor.report()["trials"]
    trials = {row["task"]: row for row in rows}
    assert [row for row in rows if row["status"] != "passed"] == [trials["u"]] and len(rows) == 14

    # Tools, prompts and limits
    seen = {m["content"] for r in model.requests for m in r["messages"] if m["role"] in ("system", "tool")}
    assert {"exists: False", "Be brief."} <= seen and "exists: True" not in seen and max(most) <= 2

    # GPUs, git histories and prepared dependencies
    logs = (next(out.glob(f"trials/task-{number}/*/0/attempt-1/stdout.log")) for number in range(6))
    none, one, two, own, prepared, shared = (log.read_text().removeprefix("installed\n").split() for log in logs)
    assert (none, len(one), len(set(one)), sorted(two)) == ([], 2, 1, ["GPU-a", "GPU-a", "GPU-c", "GPU-c"])
    assert (own, prepared, shared) == (["first"], ["prepared"], ["past"])

    # Replay
    assert statuses(proctor.report("replayed")) == ["passed"] * 2
    assert sum("look" not in str(request.get("tools", "look")) for request in model.requests) == 4

    # Scored tasks
    assert scoring.scores(trials["t"]) == [0.2] and len(trials["t"]["facts"]["gpus"]) == 1
    assert (scoring.kept(out) / "submission-1/output/a/answer").read_text() == "120"
    assert trials["u"]["status"] == "error" and "no_such_library" in json.dumps(trials["u"])

    # Files go once to each node, and keys go nowhere.
    events = [event for trial in out.glob("trials/plain-*") for event in read_all(trial, "journal.jsonl")]
    shipped = Counter(tuple(event["data"].values()) for event in events if event.get("topic") == "shipped")
    assert max(shipped.values()) == 1 and len({row["facts"].get("node") for row in rows}) == 2
    assert not [*cluster.folder.glob("*/.cache/proctor/shipped/*"), *cluster.folder.glob("*/proctor-*")]
    assert {headers["Authorization"] for headers in model.headers} == {f"Bearer {KEY}"}
    written = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name == "raylet.out" for path in written)
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []


def test_agents_end_at_ctrl_c(proctor, model):
    mark = f"600.{random.SystemRandom().randrange(10**12)}"
    agent = command(f"m={mark}; setsid sleep $m & sleep $m")
    with proctor.start("run", write_suite(proctor.folder / "suite"), *agent, *RAY, "--out", "out") as driver:
        try:
            wait_until(lambda: len(processes_with(f"sleep {mark}")) == 2 or driver.poll() is not None)
        finally:
            driver.send_signal(signal.SIGINT)
        stderr = driver.communicate()[1]
    assert driver.returncode == 130 and "Traceback" not in stderr
    wait_until(lambda: not processes_with(f"sleep {mark}"))
    assert statuses(proctor.report()) == ["pending"]


def test_scored_trials_outlast_their_node_and_the_driver(cluster, proctor, model):
    out, mark = proctor.folder / "out", f"600.{random.SystemRandom().randrange(10**12)}"
    scoring.package(proctor.folder / "suite/t")
    first = f"echo 130 >next; ln -s next link; {scoring.python('submit(120)')}; m={mark}; sleep $m >/dev/null 2>&1 &"
    second = scoring.python("submit(open('link').read())") + " # second"
    held, released = [], threading.Event()

    def script(request):
        text = json.dumps(request["messages"])
        if "You were interrupted" in text:
            return Say("Done.") if "# second" in text else call("bash", command=second)
        if mark not in text:
            return call("bash", command=first)
        held.append(request)
        released.wait()
        return Say("Too late.")

    model.script = script
    flags = ("--model", "openai/m", "--set", "price={input=0, output=1000}", "--skip-judge", "--repeats", PLACES)
    # The head has one GPU, so its two trials run together only if they share that.
    flags += (*RAY, *cluster.machine.flags, "--set", "shared_gpus=0")
    with proctor.start("run", "suite", *flags, "--out", out) as driver:
        try:
            wait_until(lambda: len(held) >= PLACES or driver.poll() is not None)
            assert held, driver.communicate()
            assert len(processes_with(f"sleep {mark}")) == PLACES
            cluster.kill("second")
            wait_until(lambda: len(list(out.rglob("record.json"))) == CPUS)
            assert len(held) == PLACES
        finally:
            driver.kill()
            released.set()
    wait_until(lambda: not processes_with(f"sleep {mark}"))
    proctor("resume", out)

    records, rows = read_all(out, "record.json"), proctor.report()["trials"]
    assert [scoring.scores(row) for row in rows] == [[0.2, 0.3]] * PLACES
    assert [len(record["gradings"]) for record in records] == [1] * PLACES
    assert {gpu["slots"] for row in rows for gpu in row["facts"]["gpus"]} == {5}
    lost = [attempt for record in records for attempt in record["attempts"] if attempt["outcome"] == "error"]
    assert len(lost) == CPUS and len({attempt["facts"]["node"] for attempt in lost}) == 1
    for attempt in lost:
        assert attempt["retry"] and "was lost" in attempt["error"]
        assert attempt["spend"]["cost_usd"] > 0 and not attempt["spend"]["complete"]
    # The others went on with the folders that their node still had.
    assert sum("the driver's copy" in str(record["attempts"][-1]["caveats"]) for record in records) == CPUS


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
