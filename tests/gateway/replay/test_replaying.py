"""Recording against a scripted model, and replaying with no key and no address for one."""

import json
import shutil
import sys

import pytest

from proctor import dry_run
from proctor.core.errors import BadInput

from support.cli import Proctor, statuses
from support.model import FIX, Fail, Say, ScriptedModel, call, in_turn
from support.suites import BUGGY, write_files, write_suite

PRICE = ("--set", "price={input=1000.0, output=1000.0}")
READ = call("read", path="calc.py")
ASKER = """
import json, os, sys, urllib.request
for question in sys.argv[1:]:
    body = {"model": "m", "messages": [{"role": "user", "content": question}]}
    if question != "title":
        body["tools"] = [{"type": "function", "function": {"name": "look", "description": os.environ["LOOK"]}}]
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    assert reply["choices"][0]["message"]["content"] == question.upper()
open("calc.py", "w").write("def add(a, b):\\n    return a + b\\n")
"""


def record(proctor, script, *flags, **options):
    with ScriptedModel(script) as model:
        return proctor.run(
            "suite", "--model", "openai/m", "--no-precheck", *flags, out="live", env=model.env, **options
        )


def replay(proctor, *flags, out="out", **options):
    return proctor.run("suite", "--replay", "live", *flags, out=out, **options)


def outcomes(report):
    return sorted((t["task"], t["repeat"], t["status"], t["stop_reason"], str(t["usage"])) for t in report["trials"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    proctor = Proctor(tmp_path_factory.mktemp("original"))
    write_suite(proctor.folder / "suite", tasks=2)
    write_files(proctor.folder, {"suite/task-1/prompt.md": "Give up by 2031-01-05.\n"})

    def script(request):
        return Say("No.") if "Give up" in str(request["messages"]) else in_turn(READ, FIX)(request)

    return proctor.folder, record(proctor, script, "--repeats", 2, "--temperature", 0.5, *PRICE)


@pytest.fixture
def live(original, tmp_path):
    """The recording's report. It and its suite have been moved to the test's folder."""
    for name in ("suite", "live"):
        shutil.copytree(original[0] / name, tmp_path / name)
    return original[1]


def test_gives_the_same_verdicts_for_nothing_and_says_so(proctor, live):
    report = replay(proctor, "--repeats", 2)

    assert outcomes(report) == outcomes(live)
    assert sorted(statuses(report)) == ["failed", "failed", "passed", "passed"]
    assert all(trial["cost_usd"] > 0 for trial in live["trials"])
    assert {trial["cost_usd"] for trial in report["trials"]} == {0}
    assert any("This is a replay" in note for note in report["notes"])
    proctor("resume", "out")


def test_graders_really_run(proctor, live, tmp_path):
    write_files(tmp_path, {"suite/task-0/expected/calc.py": "def add(a, b):\n    return b + a\n"})

    assert statuses(replay(proctor, "--task", "task-0")) == ["failed"]


@pytest.mark.parametrize(
    ("files", "flags", "said"),
    [
        ({"task-1/prompt.md": "Give up by 2031-01-06.\n"}, ("--task", "task-1"), "2031-01-06"),
        ({"task-0/input/calc.py": BUGGY + "# new\n"}, ("--task", "task-0"), "the result of read"),
        ({}, ("--task", "task-0", "--tools", "read,replace"), "the list of tools"),
        ({}, ("--task", "task-0", "--max-turns", 2), "without asking for recorded call 3"),
    ],
)
def test_a_change_is_an_error_that_is_not_retried(proctor, live, tmp_path, files, flags, said):
    write_files(tmp_path / "suite", files)

    (trial,) = replay(proctor, *flags, expect=3)["trials"]

    assert (trial["status"], trial["stop_reason"]) == ("error", "diverged")
    assert said in trial["error"]
    assert "a live run is needed" in trial["error"]
    assert len(list((tmp_path / "out").rglob("attempt-*"))) == 1


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--repeats", 3), "has no finished work for task"),
        (("--model", "openai/other"), "has no variant 'builtin openai/other'"),
        (("--temperature", 1), "temperature 0.5, not 1.0"),
        (("--teacher", "openai/big", "--prefix-limit", 0), "takeover"),
        (("--replay", "suite"), "is not a run"),
        (("--set", "replay_ignore=("), "replay_ignore"),
    ],
)
def test_what_the_recording_does_not_cover_is_bad_input(proctor, live, tmp_path, flags, said):
    assert said in proctor("run", "suite", "--replay", "live", "--out", "out", *flags, expect=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_cut_journal_is_bad_input(proctor, live, tmp_path):
    for journal in (tmp_path / "live").rglob("journal.jsonl"):
        journal.write_bytes(journal.read_bytes()[:300])

    assert (
        "journal.jsonl is damaged: its end is missing" in proctor("run", "suite", "--replay", "live", expect=2).stderr
    )


@pytest.mark.parametrize(
    ("second", "flags", "reason"),
    [
        (FIX, ("--max-turns", 1), "turn_limit"),
        (FIX, ("--max-trial-cost", 0.0001, *PRICE), "cost_limit"),
        (Fail(400, "prompt is too long"), (), "context_overflow"),
    ],
)
def test_a_recorded_limit_stops_the_replay_too(proctor, suite, second, flags, reason):
    live = record(proctor, in_turn(READ, second), *flags)

    assert outcomes(replay(proctor, *flags)) == outcomes(live)
    assert live["trials"][0]["stop_reason"] == reason


def test_a_timeout_during_a_call_replays_without_the_wait(proctor, suite, tmp_path):
    record(proctor, in_turn(FIX, Say("Done.")))
    # As a run stores it when the time runs out during the last call.
    (journal,), (stored,) = (list((tmp_path / "live").rglob(name)) for name in ("journal.jsonl", "record.json"))
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    kept = [event for event in events if (event["event"], event.get("call")) != ("ended", 2)]
    journal.write_text("".join(json.dumps(event) + "\n" for event in kept))
    trial = json.loads(stored.read_text())
    trial["attempts"][0]["steps"][0]["stop"]["reason"], trial["attempts"][0]["spend"]["calls"] = "timeout", 1
    stored.write_text(json.dumps(trial))

    (replayed,) = replay(proctor, "--timeout", "1h")["trials"]

    assert replayed["stop_reason"] == "timeout"


def test_requests_may_come_in_any_order_but_only_side_requests_may_be_left_out(proctor, tmp_path):
    write_suite(tmp_path / "suite", files={"input/ask.py": ASKER, "expected/ask.py": ASKER})

    def asking(questions, look="Looks."):
        return (
            "--agent",
            "command",
            "--sandbox",
            "none",
            "--command",
            f"LOOK={look} {sys.executable} ask.py {questions}",
        )

    record(proctor, lambda request: Say(request["messages"][0]["content"].upper()), *asking("title one two"))

    assert statuses(replay(proctor, *asking("two one"))) == ["passed"]
    (short,) = replay(proctor, *asking("title one"), out="short", expect=3)["trials"]
    assert "without asking for recorded call 3" in short["error"]
    (reworded,) = replay(proctor, *asking("two one", "Sees."), out="reworded", expect=3)["trials"]
    assert "the description of the tool look" in reworded["error"]
    ignoring = ("--set", r"replay_ignore=Looks|Sees")
    assert statuses(replay(proctor, *asking("two one", "Sees."), *ignoring, out="ignoring")) == ["passed"]


def test_a_replay_is_no_basis_for_an_estimate(proctor, live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree("live", "proctor-runs/1")
    replay(proctor, "--task", "task-0", out="proctor-runs/2")

    assert dry_run("suite", model="openai/m").estimated_from.endswith("proctor-runs/1")
    assert dry_run("suite", replay="live").estimates == ()
    with pytest.raises(BadInput, match="is a replay"):
        dry_run("suite", model="openai/m", estimate_from="proctor-runs/2")
