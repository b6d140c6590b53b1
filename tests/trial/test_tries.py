"""Further tries: a failed grade goes back to the same conversation."""

import csv
import json
import threading

import pytest

import proctor as api

from support import needs
from support.cli import statuses, wait_until
from support.model import FIX, Fail, Say, call, in_turn
from support.suites import write_files, write_suite

CHECK = "grep -q 'a + b' calc.py || { echo \"wrong sum: $(tail -n1 calc.py)\"; exit 3; }\n"
BY_COMMAND = '[[grade]]\ntype = "command"\nrun = "sh check.sh"\n'
WRONG = call("replace", path="calc.py", old_text="a - b", new_text="a * b")
RIGHT = call("replace", path="calc.py", old_text="a * b", new_text="a + b")
AT_SECOND_TRY = in_turn(WRONG, Say("Done."), RIGHT)
MODEL = ("--model", "openai/m", "--no-precheck", "--set", "price={input=1.0, output=1.0}")


def by_prompt(request):
    scripts = {"first": in_turn(FIX), "second": AT_SECOND_TRY, "never": in_turn(WRONG)}
    return scripts[request["messages"][1]["content"]](request)


def told(model):
    """The user's messages that followed a prompt."""
    return {m["content"] for request in model.requests for m in request["messages"][2:] if m["role"] == "user"}


def outcomes(report):
    return {t["task"]: (t["status"], t["tries"], t["passed_at_try"]) for t in report["trials"]}


def test_a_failure_goes_back_a_pass_ends_it_and_every_form_of_the_result_agrees(proctor, model):
    needs.bubblewrap()
    task = {"input/calc.py": "def add(a, b):\n    return a - b\n", "tests/check.sh": CHECK}
    for name in ("first", "second", "never"):
        write_files(proctor.folder / "three" / name, task | {"prompt.md": name})
    write_files(proctor.folder / "three", {"suite.toml": f"tries = 3\n{BY_COMMAND}"})
    model.script = by_prompt

    shown = proctor("run", "three", *MODEL, "--out", "out").stdout

    report = proctor.report()
    expected = {"first": ("passed", 1, 1), "second": ("passed", 2, 2), "never": ("failed", 3, None)}
    assert outcomes(report) == expected
    (variant,) = report["variants"]
    assert variant["pass_by_try"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 2 / 3})
    assert variant["usage"] == dict(model.tokens)
    assert variant["causes"] == {"tests_failed": 1}
    assert "33.3%  66.7%  66.7%" in shown
    (feedback,) = told(model)
    assert "wrong sum:     return a * b\nThe exit code was 3." in feedback
    assert b"+    return a + b" in api.load(proctor.folder / "out").patch("second", variant["name"])

    proctor("export", "out", "--format", "csv", "--out", "rows.csv")
    rows = {row["task"]: row for row in csv.DictReader((proctor.folder / "rows.csv").read_text().splitlines())}
    assert (rows["second"]["tries"], rows["second"]["passed_at_try"], rows["never"]["passed_at_try"]) == ("2", "2", "")
    assert [(s["name"], s["status"]) for s in json.loads(rows["second"]["steps"])] == [
        ("try 1", "failed"),
        ("try 2", "passed"),
    ]

    asked = len(model.requests)
    assert outcomes(proctor.run("three", "--replay", "out", out="replayed")) == expected

    # Under these rules, the wrong answer is the right one.
    for name in expected:
        write_files(proctor.folder / "three" / name, {"tests/check.sh": "grep -qF 'a * b' calc.py"})
    proctor("regrade", "out")
    report = proctor.report()
    assert outcomes(report) == {"first": ("failed", 1, None), "second": ("passed", 2, 1), "never": ("passed", 3, 1)}
    assert "never had the tries that were left" in str(report["notes"])
    assert "include the tries that followed" in str(report["notes"])
    assert len(model.requests) == asked


def test_the_answer_is_not_in_the_feedback_and_a_trial_s_limit_covers_all_tries(proctor, model):
    needs.bubblewrap()
    graders = """
        tries = 3
        [[grade]]
        type = "files"
        [[grade]]
        type = "command"
        run = "echo 41"
        last_line = "secret"
        [[grade]]
        type = "artifacts"
        name = "has notes"
        files = [{ path = "calc.py", contains = "secret" }]
        [[variants]]
        name = "two"
        tries = 2
        [[variants]]
        name = "poor"
        max_trial_tokens = 1
    """
    own, variants = graders.split("[[variants]]", 1)
    write_suite(proctor.folder / "suite", files={"task.toml": own, "expected/secret.py": "secret = 1\n"})
    write_files(proctor.folder, {"e.toml": f'suite = "suite"\n[[variants]]{variants}'})
    model.script = in_turn(WRONG)

    two, poor = proctor.run("e.toml", *MODEL)["trials"]

    assert (two["tries"], poor["tries"], poor["stop_reason"]) == (2, 1, "token_limit")
    (feedback,) = told(model)
    assert all(part in feedback for part in ("'files' failed.", "41", "'has notes' failed."))
    assert "secret" not in feedback
    assert "a + b" not in feedback


def test_a_grader_s_error_is_an_error_and_no_try(proctor, model):
    needs.bubblewrap()
    write_suite(proctor.folder / "suite", files={"task.toml": '[[grade]]\ntype = "command"\nrun = "no-such-runner"\n'})

    (trial,) = proctor.run("suite", *MODEL, "--tries", 2, expect=None)["trials"]

    assert (trial["status"], trial["attempts"], told(model)) == ("error", 1, set())
    assert "'no-such-runner' is not in the sandbox" in trial["error"]


def test_a_kill_in_the_second_try_costs_that_attempt_and_gives_no_extra_try(proctor, model, suite):
    waiting, over = threading.Event(), threading.Event()

    def script(request):
        if len(request["messages"]) > 5 and not waiting.is_set():
            waiting.set()
            over.wait()
        return AT_SECOND_TRY(request)

    model.script = script
    with proctor.start("run", suite, *MODEL, "--tries", 2, "--out", "out") as running:
        wait_until(waiting.is_set)
        running.kill()
    paid = sum(model.tokens.values())
    assert statuses(proctor.report()) == ["pending"]

    proctor("resume", "out")

    (trial,) = proctor.report()["trials"]
    over.set()
    assert (trial["attempts"], trial["tries"], trial["passed_at_try"]) == (2, 2, 2)
    assert sum(trial["usage"].values()) == paid + sum(trial["last_attempt"]["usage"].values())


def test_each_try_has_turns_of_its_own(proctor, model, suite):
    model.script = in_turn(WRONG, RIGHT)

    (trial,) = proctor.run(suite, *MODEL, "--tries", 2, "--max-turns", 1)["trials"]

    assert [step["stop_reason"] for step in trial["steps"]] == ["turn_limit", "turn_limit"]
    assert trial["passed_at_try"] == 2


def test_a_judge_is_asked_once_for_each_try_and_its_cost_outlives_an_outage(proctor, model):
    judge = '[[grade]]\ntype = "judge"\nmodel = "openai/judge"\nrubric = "It adds."\n'
    write_suite(proctor.folder / "suite", files={"task.toml": f"tries = 3\n{judge}"})
    outages = [Fail(400)]

    def script(request):
        text = str(request["messages"])
        if request["model"] == "judge":
            return Say(json.dumps({"reason": "It must be a + b.", "is_valid": "+    return a + b" in text}))
        return outages.pop() if outages and "did not pass" in text else AT_SECOND_TRY(request)

    model.script = script

    assert statuses(proctor.run("suite", *MODEL, expect=None)) == ["error"]
    proctor("resume", "out")

    (trial,) = proctor.report()["trials"]
    asked = sum(request["model"] == "judge" for request in model.requests)
    assert (trial["passed_at_try"], trial["grader_spend"]["calls"], asked) == (2, 3, 3)
    assert "must be" not in str([r for r in model.requests if r["model"] != "judge"])


def test_a_simulated_model_tries_again_and_the_controls_do_not():
    run = api.run("starter", agent=["builtin", "noop"], model="sim/sloppy", tries=2, repeats=4)

    sloppy, noop = run.report.variants
    assert sloppy.error == 0
    assert sloppy.pass_by_try[1] < sloppy.pass_by_try[2] == sloppy.pass_rate
    assert noop.pass_by_try == {1: 0, 2: 0}
    assert {trial.tries for trial in run.trials if trial.variant == noop.name} == {1}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent": "command", "command": "true"}, "the command agent cannot continue a conversation"),
        ({"model": "sim/perfect", "batch": True}, "a batch, or a task of several steps"),
        ({"model": "sim/sloppy", "teacher": "sim/perfect", "prefix_limit": 0}, "a handoff"),
        ({"agent": "noop", "tries": 0}, "greater than or equal to 1"),
    ],
)
def test_what_cannot_have_tries_is_refused_before_the_run(settings, cause):
    with pytest.raises(api.BadInput, match=cause):
        api.dry_run("starter", **{"tries": 2} | settings)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
