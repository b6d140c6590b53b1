"""Starting, resuming and regrading a run."""

import asyncio
import shutil
import subprocess

import pytest

import proctor

from support import needs
from support.inprocess import experiment, in_own_folder, refusal, run_command  # noqa: F401
from support.model import FIX, Fail, in_turn
from support.suites import BUGGY, write_files

pytestmark = pytest.mark.usefixtures("suite")


def test_the_api_works_inside_a_running_event_loop():
    async def cell():
        return proctor.run("suite", model="sim/perfect", out="out").resume().regrade()

    assert asyncio.run(cell()).report.passed == 1
    assert proctor.load("out").transcript("task-0", "builtin sim/perfect").spend.calls == 3


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("run", "already holds a run"),
        ("full", "is not empty"),
        ("full/a", "is a file"),
        ("suite/o", "inside the suite"),
    ],
)
def test_an_out_that_holds_anything_is_refused(out, cause):
    write_files("full", {"a": "kept"})
    proctor.run("suite", agent="noop", out="run")
    assert cause in refusal(proctor.run, "suite", agent="oracle", out=out)
    assert cause in proctor.dry_run("suite", agent="oracle", out=out).obstacles[0]
    assert proctor.load("run").report.failed == 1


def test_require_clean_refuses_a_dirty_checkout_and_records_it():
    def git(*arguments):
        line = [needs.program("git"), "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout.strip()

    def start():
        return proctor.run("suite", agent="oracle", out="out", require_clean=True)

    git("init")
    assert "needs a git checkout with a commit" in refusal(start)
    git("add", "suite")
    git("commit", "--no-gpg-sign", "-m", "Add tasks")
    stray = write_files(".", {"stray.txt": ""}) / "stray.txt"
    assert "(stray.txt)" in refusal(start)
    refused = proctor.load("out")
    assert refused.report.pending == 1 and "stray.txt" in refused.report.notes[0]
    assert "never started" in refusal(refused.resume)
    stray.unlink()
    checkout = start().manifest.checkout
    assert (checkout.commit, checkout.dirty) == (git("rev-parse", "HEAD"), False)


SET_UP = 'model = "sim/perfect"\nsystem_prompt_file = "system.txt"\n'


@pytest.mark.parametrize(
    ("files", "more", "cause"),
    [
        ({"suite/task-0/prompt.md": "Other."}, "", "task task-0 has changed: its prompt"),
        ({"suite/task-0/input/new": ""}, "", "task task-0 has changed: its input"),
        ({"suite/task-0/expected/calc.py": ""}, "", "in how it is graded"),
        ({"system.txt": "Other."}, "", "facts.system.txt was"),
        ({}, "max_turns = 3", "max_turns was 50, and is now 3"),
        ({}, "fuzzy = false", "fuzzy was True, and is now False"),
        ({}, "repeats = 2", "repeats was 1"),
    ],
)
def test_field_fault_12_resume_says_what_has_changed(files, more, cause):
    write_files(".", {"system.txt": "Be brief."})
    run = proctor.run(experiment(SET_UP))
    write_files(".", files)
    experiment(SET_UP + more)
    assert cause in refusal(run.resume)


def test_a_prompt_file_that_is_edited_during_a_run_is_never_measured(model):
    write_files(".", {"system.txt": "Be brief."})
    model.script = lambda request: write_files(".", {"system.txt": "Other."}) and in_turn(FIX)(request)
    file = experiment(f'system_prompt_file = "system.txt"\n[providers.local]\nbase_url = "{model.url}"')
    run = proctor.run(file, model="local/m", repeats=2, jobs=1)
    assert sorted(row.status for row in run.trials) == ["error", "passed"]
    assert {request["messages"][0]["content"] for request in model.requests} == {"Be brief."}


def test_a_run_that_is_written_inside_an_installed_folder_is_no_change_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "skill", {"SKILL.md": "Be careful."}))
    run = proctor.run(tmp_path / "suite", agent="oracle", install=[{"source": ".", "target": "skill"}])
    assert run.path.is_relative_to(tmp_path / "skill") and run.resume().report.passed == 1
    installing = {"agent": "oracle", "install": [{"source": ".", "target": "skill"}]}
    assert "which is installed" in refusal(proctor.run, tmp_path / "suite", out="results", **installing)


@pytest.mark.parametrize(("line", "status"), [("no-such-agent", "error"), ("touch left; no-such-agent", "failed")])
def test_a_command_that_cannot_run_is_an_error_unless_it_has_worked(line, status):
    (trial,) = run_command("suite", line).trials
    assert trial.status == status and (status == "failed" or "no-such-agent" in trial.error)


def test_field_fault_12_a_moved_or_relabelled_suite_reruns_nothing():
    run = proctor.run("suite", agent="oracle")
    shutil.move("suite", "moved")
    write_files("moved", {"task-0/task.toml": 'tags = ["new"]'})
    assert "no such suite" in refusal(run.resume)
    assert run.resume(suite="moved").resume().trials == run.trials


def test_a_task_edited_during_the_run_is_an_error_until_it_is_put_back(model, tmp_path):
    solving = model.script

    def edit_meanwhile(request):
        write_files(tmp_path, {"suite/task-0/input/calc.py": BUGGY + "# A hint.\n"})
        return solving(request)

    model.script = edit_meanwhile
    file = experiment(f'model = "local/m"\nrepeats = 2\n[providers.local]\nbase_url = "{model.url}"')
    run = proctor.run(file, jobs=1)
    assert [trial.status for trial in run.trials] == ["passed", "error"]
    assert "has changed since the run began" in run.trials[1].error
    model.script = solving
    write_files("suite", {"task-0/input/calc.py": BUGGY})
    assert [trial.status for trial in run.resume().trials] == ["passed"] * 2


def test_field_fault_3_errors_stay_in_the_report_and_resume_finds_them(model):
    model.script = lambda request: Fail(502)
    file = experiment(f'model = "local/m"\nrepeats = 3\n[providers.local]\nbase_url = "{model.url}"\nhttp_retries = 0')
    run = proctor.run(file, retries=0)
    assert (run.report.planned, run.report.error, run.variants[0].pass_rate, run.report.ended) == (3, 3, None, None)
    shutil.rmtree(next(run.path.glob("trials/*/*/1")))
    assert [row.status for row in proctor.load(run.path).trials] == ["error", "pending", "error"]
    model.script = in_turn(FIX)
    assert [(row.status, row.attempts) for row in run.resume().trials] == [("passed", n) for n in (2, 1, 2)]


def test_resume_records_what_it_may_change_and_refuses_the_rest():
    run = proctor.run("suite", agent="noop").resume(jobs=3, retries=0, max_cost=2)
    assert '"changed":{"jobs":3,"retries":0,"max_cost":2}' in (run.path / "history.jsonl").read_text()
    assert "'repeats' cannot be changed" in refusal(run.resume, repeats=2)


def test_regrade_adopts_new_rules_and_keeps_the_old_grading(proctor):
    assert proctor.run("suite", "--agent", "noop")["failed"] == 1
    write_files("suite", {"task-0/expected/calc.py": BUGGY + "\n"})
    assert "1 passed" in proctor("regrade", "out", "--compare", "lines").stdout
    assert "1 passed" in proctor("resume", "out").stdout


def test_regrade_runs_no_agent_and_refuses_another_prompt():
    run = proctor.run("suite", agent="oracle")
    write_files("suite", {"task-0/expected/calc.py": "other\n"})
    [record] = run.regrade().records()
    assert (len(record.attempts), [grading.status for grading in record.gradings]) == (1, ["passed", "failed"])
    write_files("suite", {"task-0/prompt.md": "Other."})
    assert "task task-0 has changed since the agents ran it, in its prompt" in refusal(run.regrade)


def test_regrade_runs_no_agent_over_work_whose_journal_is_lost():
    run = proctor.run("suite", agent="oracle")
    (journal,) = run.path.rglob("journal.jsonl")
    journal.unlink()
    regraded = run.regrade()
    (trial,) = regraded.trials
    assert (trial.status, trial.attempts) == ("error", 1) and "the file is missing" in trial.error
    assert not journal.exists()
