"""Running and grading chosen trials again."""

import shutil
from pathlib import Path

from proctor import api
from proctor.core.manifest import HistoryEntry
from proctor.store.directory import RunDirectory

from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.suites import BUGGY, write_files, write_suite


def trials(run):
    return [(row.task, row.variant, row.repeat, row.status) for row in run.trials]


def test_rerun_makes_a_new_run_of_the_chosen_trials(proctor, model):
    write_suite("suite", 3)
    providers = f'repeats = 2\nout = "out"\n[providers.local]\nbase_url = "{model.url}"'
    first = api.run(experiment(f'model = ["local/a", "local/b"]\n{providers}'))
    model.requests.clear()
    proctor("rerun", "out", "--task", "task-1", "--variant", "*/b", "--out", "again")
    again = api.load("again").resume()
    assert trials(again) == [("task-1", "local/b", repeat, "passed") for repeat in (0, 1)]
    assert [request["model"] for request in model.requests] == ["b"] * 4
    assert first.manifest.id in again.report.notes[0] and api.load("out").trials == first.trials
    assert "it is a rerun" in refusal(api.merge, first, again, out="none")
    assert "Did you mean 'local/a'?" in refusal(api.rerun, first, tasks="*", variants="locl/a", out="none")
    assert "Did you mean 'task-2'?" in refusal(api.rerun, first, tasks="task2", out="none")
    assert "out" in refusal(api.rerun, first, tasks="*", out="out") and not Path("none").exists()


def test_rerun_follows_a_run_that_grew_and_a_task_that_was_mended():
    write_suite("suite", 2)
    api.run(experiment('agent = "noop"'), out="out")
    experiment('agent = ["oracle", "noop"]')
    grown = api.load("out").extend(repeats=2)
    write_files("suite", {"task-0/prompt.md": "Fix it properly."})
    assert sorted(trials(api.rerun(grown, tasks="task-0", out="again"))) == [
        ("task-0", variant, repeat, status)
        for variant, status in (("noop", "failed"), ("oracle", "passed"))
        for repeat in (0, 1)
    ]


def test_rerun_keeps_a_batch_whole():
    first = api.run("starter", agent="oracle", tasks="fix-*", batch=True, out="out")
    batch, members = list(first.manifest.batches.items())[-1]
    again = api.rerun(first, tasks=members[-1], out="again")
    assert again.manifest.tasks == tuple(task for task in first.manifest.tasks if task.id == batch)


def test_rerun_keeps_apart_the_variants_that_flags_and_other_runs_added():
    write_suite("suite", 2)
    api.run("suite", agent="oracle", tasks="task-0", seed=1, out="monday").extend(timeout=9)
    api.run("suite", agent=["noop", "oracle"], tasks="task-1", seed=2, jobs=1, out="tuesday")
    week = api.merge("monday", "tuesday", out="week")
    again = api.rerun(week, tasks="*", out="again")
    assert {v.name: v.settings for v in again.variants} == {v.name: v.settings for v in week.variants}
    assert sorted(trials(again)) == sorted(trials(week)) and len(again.variants) == 3
    shutil.rmtree("again/trials")
    assert sorted(trials(again.resume())) == sorted(trials(week))


def test_rerun_gives_no_other_variant_an_old_name():
    write_suite("suite")
    run = api.run(experiment('model = "sim/sloppy"'), out="out")
    experiment('model = "sim/perfect"')
    assert "no longer give builtin sim/sloppy" in refusal(api.rerun, run, tasks="*", out="again")


def test_regrade_changes_only_the_chosen_tasks(proctor):
    first = api.run(write_suite("suite", 3), agent="oracle", out="out").extend(repeats=2, tasks="task-1")
    other = BUGGY.replace("-", "*")
    write_files("suite", {"task-0/expected/calc.py": other, "task-1/expected/calc.py": other})
    write_files("suite", {"task-2/prompt.md": "New."})
    proctor("regrade", "out", "--task", "*-0")
    regraded = api.load("out")
    assert [row.status for row in regraded.trials] == ["failed", "passed", "passed", "passed"]
    assert [len(record.gradings) for record in sorted(regraded.records(), key=lambda r: r.task)] == [2, 1, 1, 1]
    kept = [old.id for old, new in zip(first.manifest.tasks, regraded.manifest.tasks, strict=True) if old == new]
    assert kept == ["task-1", "task-2"]
    assert "Did you mean 'task-1'?" in refusal(first.regrade, tasks="taks-1")


def test_the_report_says_when_a_regrade_left_two_sets_of_rules():
    run = api.run(write_suite("suite", 2), agent="oracle", out="out")
    [note] = run.regrade(tasks="task-0", compare="bytes").report.notes
    assert "new setting of compare: task-0" in note and run.regrade().report.notes == ()
    RunDirectory(run.path).add_history(HistoryEntry(action="regrade"))
    assert "cut short" in run.regrade(tasks="task-0").report.notes[0]
    assert run.regrade(tasks="*").report.notes == ()
