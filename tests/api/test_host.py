"""A library call leaves its host alone, reads only its own tasks, and keeps the event loop free."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import proctor

from support import needs, scoring, smoke
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.model import Say, call, in_turn
from support.suites import write_files, write_suite

HOST = """
import gc, logging, os, random, resource, signal, sys, threading, warnings
import proctor

def state():
    root = logging.getLogger()
    return (
        gc.get_threshold(), gc.isenabled(), resource.getrlimit(resource.RLIMIT_NOFILE), dict(os.environ), os.getcwd(),
        list(sys.path), random.getstate(), signal.getsignal(signal.SIGTERM), root.handlers[:], root.level,
    )

resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before, during, both_in = state(), [], threading.Barrier(2, timeout=60)

class Meets(proctor.Watcher):
    def begin(self, manifest, path):
        both_in.wait()
        during.append(state())

def run(out):
    proctor.run("suite", agent="noop", out=out, watcher=Meets()).report

threads = [threading.Thread(target=run, args=[out]) for out in "ab"]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
assert during == [before, before] and state() == before
"""


def test_overlapping_calls_change_no_state_of_the_host(proctor):
    write_suite("suite")
    ended = subprocess.run([sys.executable, "-c", HOST], env=proctor.env, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


OPENED = """
import sys, proctor
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
proctor.dry_run("suite", agent="noop", {})
print(*sorted({{path.split("/suite/")[1].split("/")[0] for path in opened if path.endswith("/calc.py")}}))
"""


@pytest.mark.parametrize("choice", ['tasks="task-1"', 'tags="mine"', 'exclude=["task-0", "task-2"]'])
def test_only_the_chosen_tasks_files_are_read(proctor, choice):
    write_files(write_suite("suite", 3), {"task-1/task.toml": 'tags = ["mine"]'})
    assert subprocess.check_output([sys.executable, "-c", OPENED.format(choice)], env=proctor.env) == b"task-1\n"


def test_a_smoke_case_that_is_not_chosen_is_not_read():
    suite = smoke.write_smoke(Path("repository"), [smoke.case(), smoke.case("two", source="b.prose.md")])
    write_files(suite, {"b.prose.md": ""})
    assert [task.id for task in proctor.load_suite(suite, tasks="one").tasks] == ["one"]
    assert "b.prose.md: is blank" in refusal(proctor.load_suite, suite)


def test_resume_reads_only_the_packages_that_a_session_ran():
    needs.bubblewrap()
    scoring.package(Path("suite/a")), scoring.package(Path("suite/b"))
    task = proctor.load_suite("suite", skip_judge=True).tasks[0]

    async def main():
        async with proctor.Session(out="run") as session:
            await session.trial(task, agent="noop")

    asyncio.run(main())
    write_files("suite", {"b/metadata.json": "broken"})
    assert proctor.load("run").resume().report.complete


def test_large_files_are_never_opened_on_the_event_loop():
    big = {"input/data.bin": os.urandom(1 << 20), "expected/data.bin": os.urandom(1 << 20)}
    write_suite("suite", files=big)
    on_loop, is_watching = [], True

    def hook(event, args):
        if event == "open" and is_watching and threading.current_thread() is threading.main_thread():
            on_loop.append(Path(str(args[0])))

    async def main():
        async with proctor.Session(out="run") as session:
            return await session.run("suite", agent=["oracle", "noop"])

    sys.addaudithook(hook)
    try:
        run = asyncio.run(main())
    finally:
        is_watching = False
    assert [row.status for row in run.trials] == ["passed", "failed"] and "journal.jsonl" in {p.name for p in on_loop}
    assert not [p for p in on_loop if p.name == "data.bin" or (p.name.startswith("changes.") and "oracle" in p.parts)]


def test_a_trial_goes_on_while_a_large_neighbour_is_stored(proctor, model):
    """The small trial ends before the large one's patch is written, so it cannot have waited for that."""
    needs.bubblewrap()
    write_suite("suite", 2)
    write_files("suite", {"task-0/prompt.md": "Train."})
    train = in_turn(call("bash", command="head -c 40M /dev/urandom > model.bin"))
    attempt, patches_seen = Path("out/trials/task-0"), []

    def script(request):
        if "Train." in str(request["messages"]):
            return train(request)
        while not list(attempt.rglob("changes.tar")):
            threading.Event().wait(0.01)
        patches_seen.append(len(list(attempt.rglob("changes.patch"))))
        return call("ls") if len(patches_seen) < 3 else Say("Done.")

    model.script = script
    proctor.run("suite", "--model", "openai/m", "--tools", "bash,ls", "--no-precheck")
    assert patches_seen == [0, 0, 0]


def test_debug_shows_what_each_trial_waits_for_and_no_key(proctor, model):
    said = proctor("--debug", "run", write_suite("suite"), "--model", "openai/m").stderr
    for step in ("opening a none sandbox", "call 1: asking openai/m", "with the files grader", "recorded as passed"):
        assert any("task-0 / builtin openai/m / 0: " in line and step in line for line in said.splitlines()), step
    assert model.env["OPENAI_API_KEY"] not in said
    assert "asking" not in proctor("run", "suite", "--model", "openai/m").stderr
