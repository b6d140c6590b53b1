"""Faults that users of other harnesses have met while trials run: outages, leaks, limits, bytes and disks."""

import json
import random
import socket
import subprocess
import threading

import pytest

from proctor.store.attempts import MAX_LOG_BYTES

from support import needs
from support.agents import SOLVE, client, command
from support.cli import processes_with, statuses
from support.model import FIX, KEY, Fail, Say, call, in_turn
from support.suites import write_files, write_suite


def stored(tmp_path, name):
    (path,) = (tmp_path / "out").rglob(name)
    return path


@pytest.mark.parametrize("status", [429, 502])
def test_an_outage_gives_errors_and_resume_gives_each_trial_one_verdict(proctor, model, tmp_path, status):
    model.script = lambda _: Fail(status)
    report = proctor.run(write_suite(tmp_path / "suite", 3), "--model", "openai/m", expect=3)
    assert [(trial["status"], trial["attempts"]) for trial in report["trials"]] == [("error", 3)] * 3
    assert (report["variants"][0]["failed"], report["variants"][0]["pass_rate"]) == (0, None)
    model.script = in_turn(FIX)
    proctor("resume", "out")
    report = proctor.report()
    assert [(trial["status"], trial["attempts"]) for trial in report["trials"]] == [("passed", 4)] * 3
    assert (report["planned"], report["variants"][0]["passed"], report["variants"][0]["error"]) == (3, 3, 0)


def test_an_outage_is_an_error_even_when_the_agent_hides_it(proctor, model, suite):
    model.script = lambda _: Fail(429)
    agent = command(client("ask()") + "; true")
    report = proctor.run(suite, *agent, "--model", "openai/m", "--sandbox", "none", "--retries", 0, expect=3)
    assert statuses(report) == ["error"]


def test_a_failure_is_never_tried_again(proctor, model, suite):
    model.script = lambda _: Say("No.")
    proctor("run", suite, "--model", "openai/m", "--out", "out")
    proctor("resume", "out")
    assert (statuses(proctor.report()), len(model.requests)) == (["failed"], 1)


def test_the_agent_finds_no_answer_history_real_key_or_network(proctor, model, tmp_path):
    needs.bubblewrap()
    needs.program("git")
    suite = write_suite(tmp_path / "suite", files={"task.toml": "git = true", "tests/hidden.py": ""})
    for line in ("init -q", "add .", "-c user.name=t -c user.email=t@localhost commit -qm answer"):
        subprocess.run(["git", *line.split()], cwd=suite, env=proctor.env, check=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        look = client(
            "import socket\n"
            f"paths = [p for p in {[str(suite), str(tmp_path / 'out'), proctor.env['HOME']]} if os.path.exists(p)]\n"
            f"reached = socket.socket().connect_ex({server.getsockname()}) == 0\n"
            "log = os.popen('git log --all --reflog --format=%s').read()\n"
            # Reversed, since a real key would be scrubbed from the log.
            "print(json.dumps([paths, reached, log, sorted(os.listdir()), str(dict(os.environ))[::-1]]))"
        )
        proctor("run", suite, *command(look), "--model", "openai/m", "--out", "out")
    *found, variables = json.loads(stored(tmp_path, "stdout.log").read_text())
    assert found == [[], False, "Start\n", [".git", "calc.py"]]
    assert "OPENAI_API_KEY" in variables[::-1] and KEY not in variables[::-1]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_a_timeout_ends_detached_children_and_the_work_is_graded(proctor, suite, tmp_path, sandbox):
    if sandbox == "bubblewrap":
        needs.bubblewrap()
    mark = f"600.{random.SystemRandom().randrange(10**12)}"
    agent = f"{SOLVE}; (setsid env -i sleep {mark} &); trap '' TERM; echo started; sleep {mark}"
    (trial,) = proctor.run(suite, *command(agent), "--timeout", 1.5, "--sandbox", sandbox)["trials"]
    assert stored(tmp_path, "stdout.log").read_text() == "started\n"
    assert (trial["status"], trial["stop_reason"]) == ("passed", "timeout")
    assert not processes_with(mark)


def test_the_agent_and_its_endpoint_are_gone_before_grading(proctor, model, tmp_path):
    check = """
import os, socket
pid, port = map(int, open("left").read().split())
assert os.system(f"kill -0 {pid}") != 0
assert socket.socket().connect_ex(("127.0.0.1", port)) != 0
"""
    grade = '[[grade]]\ntype = "command"\nrun = "python3 -S check.py"'
    suite = write_suite(tmp_path / "suite", files={"task.toml": grade, "tests/check.py": check})
    agent = "setsid sleep 600 & port=${OPENAI_BASE_URL##*:}; echo $! ${port%/v1} > left"
    flags = ("--model", "openai/m", "--sandbox", "none", "--no-precheck")
    assert statuses(proctor.run(suite, *command(agent), *flags)) == ["passed"]


def test_work_is_graded_however_the_agent_ends(proctor, model, suite):
    endings = {
        "context_overflow": Fail(400, "maximum context length exceeded"),
        "output_limit": Say("and so", finish="length"),
        "turn_limit": call("ls"),
    }
    model.script = lambda request: in_turn(FIX, endings[request["model"]])(request)
    report = proctor.run(suite, "--max-turns", 2, *(f"--model=openai/{name}" for name in endings))
    assert {(t["status"], t["stop_reason"]) for t in report["trials"]} == {("passed", name) for name in endings}
    assert sum(trial["usage"]["output"] for trial in report["trials"]) == model.tokens["output"]
    assert "had no turn" not in str(report["notes"])


def test_an_overflow_before_the_first_turn_is_a_failure_with_a_warning(proctor, model, suite):
    model.script = lambda _: Fail(400, "maximum context length exceeded")
    report = proctor.run(suite, "--model", "openai/m")
    assert statuses(report) == ["failed"] and "had no turn" in str(report["notes"])


def test_a_provider_that_never_answers_is_an_error(proctor, model, suite):
    over = threading.Event()
    model.script = lambda _: over.wait() and Fail(502)
    try:
        report = proctor.run(suite, "--model", "openai/m", "--timeout", 0.3, "--retries", 0, expect=3)
    finally:
        over.set()
    assert (statuses(report), report["trials"][0]["usage"]) == (["error"], None)


def test_broken_utf8_in_logs_and_file_names_stops_nothing(proctor, suite):
    agent = r"""printf 'caf\303' | tee "$(printf 'n\377')" >&2; exit 1"""
    (trial,) = proctor.run(suite, *command(agent), "--sandbox", "none")["trials"]
    assert (trial["status"], trial["stop_reason"]) == ("failed", "crashed")


def test_one_trials_exception_never_stops_the_run(proctor, tmp_path):
    plugin = """
from proctor.agents.controls import Oracle
class Brittle(Oracle):
    async def work(self, assignment):
        if error := {"task-0": KeyError("\\udcff"), "task-1": SystemExit(1)}.get(assignment.task.id):
            raise error
        return await super().work(assignment)
"""
    files = {
        "brittle.py": plugin,
        "brittle-1.dist-info/METADATA": "Name: brittle\nVersion: 1\n",
        "brittle-1.dist-info/entry_points.txt": "[proctor.agents]\nbrittle = brittle:Brittle\n",
    }
    proctor.env["PYTHONPATH"] = str(write_files(tmp_path / "plugin", files))
    report = proctor.run(write_suite(tmp_path / "suite", 3), "--agent", "brittle", "--jobs", 1, expect=3)
    assert sorted(statuses(report)) == ["error", "error", "passed"]
    assert len(list((tmp_path / "out").rglob("error.log"))) == 2


def test_a_flood_of_output_is_capped_and_the_cut_is_recorded(proctor, suite, tmp_path):
    agent = f"head -c {MAX_LOG_BYTES + 5000} /dev/zero; {SOLVE}"
    assert statuses(proctor.run(suite, *command(agent), "--sandbox", "none")) == ["passed"]
    log = stored(tmp_path, "stdout.log").read_bytes()
    assert log[MAX_LOG_BYTES:] == b"\n[cut: 5000 more bytes]\n"
    assert '"dropped_bytes":5000' in stored(tmp_path, "journal.jsonl").read_text()


def small_disk(folder, size):
    """A command prefix under which `folder` is a disk of its own."""
    needs.bubblewrap()
    folder.mkdir()
    return ["bwrap", "--dev-bind", "/", "/", "--size", str(size), "--tmpfs", str(folder)]


def test_a_full_results_disk_stops_the_run_and_it_resumes(proctor, tmp_path):
    # The disk lasts as long as one command, so that command does it all. "$@" is Proctor.
    story = f"""
        head -c 3000000 /dev/zero > small/ballast
        "$@" run suite --agent command --command 'head -c 300000 /dev/zero; {SOLVE}' --sandbox none --jobs 2 \
            --out small/out
        [ $? = 3 ] && rm small/ballast && "$@" report small/out --json > stopped.json &&
            "$@" resume small/out && cp -r small/out out
    """
    write_suite(tmp_path / "suite", 6)
    result = proctor(prefix=[*small_disk(tmp_path / "small", 4 << 20), "sh", "-c", story, "sh"])
    assert "Free some space" in " ".join((result.stdout + result.stderr).split())
    assert set(statuses(json.loads((tmp_path / "stopped.json").read_text()))) == {"passed", "pending"}
    assert statuses(proctor.report()) == ["passed"] * 6
    assert [len(json.loads(path.read_text())["gradings"]) for path in tmp_path.glob("out/**/record.json")] == [1] * 6


@pytest.mark.parametrize(("size", "status"), [(4 << 20, "error"), (1 << 16, "pending")], ids=["fills up", "is full"])
def test_a_full_workspace_disk_is_never_a_failure(proctor, suite, tmp_path, size, status):
    flags = (*command(f"head -c 5000000 /dev/zero > ~/cache && {SOLVE}"), "--sandbox", "none", "--retries", 0)
    prefix = small_disk(tmp_path / "small", size)
    report = proctor.run(suite, *flags, prefix=prefix, env={"TMPDIR": str(tmp_path / "small")}, expect=3)
    assert statuses(report) == [status]


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_reference_patch_that_changes_during_a_run_costs_no_verdict(proctor, model, tmp_path, change):
    patch = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
    graded = 'grade = [{type = "command", run = "grep + calc.py"}]'
    suite = write_suite(tmp_path / "suite", 2, {"expected/calc.py": None, "solution.patch": patch, "task.toml": graded})

    def script(request):
        path = suite / "task-0/solution.patch"
        path.write_text(patch + "\n") if change == "edited" else path.unlink(missing_ok=True)
        return in_turn(FIX)(request)

    model.script = script
    report = proctor.run(suite, "--model", "openai/m", "--sandbox", "none", "--no-precheck")
    assert statuses(report) == ["passed", "passed"]
    path = stored(tmp_path, "reference.diff")
    assert "task-1" in path.parts and path.read_text() == patch
