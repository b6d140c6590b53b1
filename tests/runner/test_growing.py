"""Extending and merging runs: nothing is paid for twice, and two set-ups never share a name."""

import json
import random
import re
import shutil
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

import proctor as api
from proctor.analysis.matchups import Matchup

from support.cli import wait_until
from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.model import FIX, Fail, Say, in_turn
from support.suites import TASK, write_files, write_suite

PRICE = {"input": 1.0, "output": 4.0}
RELEASED = Path(__file__).parents[1] / "format"


@pytest.fixture
def served(model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return model


def numbered_suite(tasks):
    for number in range(tasks):
        write_files(f"suite/task-{number}", TASK | {"prompt.md": f"Fix add in calc.py, case {number}.\n"})


def begun(served):
    """How many conversations the server saw begin, by model and task."""
    firsts = (r for r in served.requests if not any(m["role"] == "assistant" for m in r["messages"]))
    return Counter((r["model"], int(re.search(r"case (\d+)", json.dumps(r["messages"]))[1])) for r in firsts)


def sizes(run):
    return {variant.name: variant.planned for variant in run.variants}


def files_in(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def has_note(run, text):
    return any(text in note for note in run.report.notes)


def test_a_run_grows_in_variants_tasks_and_repeats_and_each_trial_runs_once(served, caplog):
    served.script = lambda request: Say("No.")
    numbered_suite(20)
    settings = "price = {input = 1.0, output = 4.0}\nprecheck = false\n"
    run = api.run(experiment(f'{settings}model = ["openai/a", "openai/b"]'), out="run")
    numbered_suite(25)
    assert run.resume().report.planned == 40 and "5 new tasks (task-20, " in caplog.text
    experiment(f'{settings}model = ["openai/c", "openai/b", "openai/a"]')
    assert "variant openai/c is new; `proctor extend`" in refusal(run.resume)

    before = files_in("run")
    preview = run.preview_extension(model="openai/d", repeats=2)
    assert (preview.held, preview.added) == (40, 160) and files_in("run") == before

    run = api.extend("run", model="openai/d", repeats=2)
    assert sizes(run) == {f"openai/{name}": 50 for name in "abcd"}
    assert begun(served) == {(name, task): 2 for name in "abcd" for task in range(25)}
    spent = sum(variant.cost_usd for variant in run.variants) - preview.spent_usd
    assert sum(estimate.cost_usd for estimate in preview.to_run.estimates) == pytest.approx(spent, rel=0.02)
    assert [(pair.a, pair.b) for pair in run.report.pairs if pair.method == "sequential"] == [("openai/a", "openai/b")]
    assert has_note(run, "extended after it had results") and has_note(run, "openai/c, openai/d ran")

    # What flags added stays a part of the benchmark.
    numbered_suite(26)
    caplog.clear()
    assert run.extend().extend().resume().report.failed == 208 and "Left out" not in caplog.text
    assert begun(served) == {(name, task): 2 for name in "abcd" for task in range(26)}


def test_a_killed_extension_goes_on_with_the_same_command(proctor, served):
    numbered_suite(3)
    api.run("suite", model="openai/a", price=PRICE, out="run")
    command = "extend", "run", "--model", "openai/b", "--repeats", 2, "--jobs", 1
    shown = " ".join(proctor(*command, "--dry-run").stdout.split())
    assert "holds 3 trials, and would gain 9" in shown and "About $" in shown
    release, fix = threading.Event(), in_turn(FIX)
    served.script = lambda request: (len(served.requests) > 12 and release.wait(60), fix(request))[-1]
    with proctor.start(*command) as process:
        wait_until(lambda: len(served.requests) > 12)
        process.send_signal(signal.SIGKILL)
    release.set()
    assert (api.load("run").report.passed, api.load("run").report.pending) == (6, 6)
    run = api.extend("run", model="openai/b", repeats=2)
    assert sizes(run) == {"builtin openai/a": 6, "builtin openai/b": 6} and run.report.passed == 12
    assert begun(served).total() == 13, "only the trial that the kill cut short began twice"


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        ({"rules.md": "two"}, {}, "variant builtin sim/perfect has changed: instructions was"),
        ({"rules.md": "two"}, {"model": ["sim/perfect", "sim/sloppy"]}, "has changed: instructions was"),
        ({"skill/SKILL.md": "two"}, {}, "task task-0 has changed: its install"),
        ({"skill/SKILL.md": "two"}, {"tasks": "task-1"}, "such as a skill, have changed"),
        ({"suite/task-0/expected/calc.py": ""}, {}, "`proctor regrade` adopts that"),
    ],
)
def test_neither_extend_nor_merge_pools_two_texts(files, flags, cause):
    install = '[[install]]\nsource = "../skill"\ntarget = "skills/mine"\n'
    write_files(write_suite("suite").parent, {"rules.md": "one", "skill/SKILL.md": "one", "suite/suite.toml": install})
    file = experiment('model = "sim/perfect"\ninstructions = "rules.md"')
    run = api.run(file, out="first")
    write_files(write_suite("suite", 2).parent, files)
    api.run(file, out="second", **flags)
    before = files_in("first")
    assert cause in refusal(run.extend, **flags) and cause in refusal(api.merge, "first", "second", out="both")
    assert files_in("first") == before and not Path("both").exists()


def test_variants_come_and_go_while_the_run_keeps_them_all(served, caplog):
    numbered_suite(2)
    served.script = lambda request: Fail(500) if request["model"] == "old" else in_turn(FIX)(request)
    settings = "retries = 0\nproviders.openai.http_retries = 0\n"
    run = api.run(experiment(f'{settings}model = ["openai/old", "openai/a"]'), out="run")
    write_files(".", {"rules.md": "Be brief."})
    experiment(f'{settings}model = "openai/a"\n[factors.rules]\noff = {{}}\non = {{instructions = "rules.md"}}')
    run = run.extend()
    assert sizes(run) == {"openai/old": 2, "openai/a": 2, "rules=on": 2} and begun(served)["old", 0] == 1
    assert "get no more trials: openai/old" in caplog.text
    assert "rules" in [effect.factor for effect in run.report.effects]
    run = run.extend(temperature=0.5, tasks="task-1")
    assert list(sizes(run).items())[3:] == [("rules=off temperature=0.5", 1), ("rules=on temperature=0.5", 1)]
    assert "'seed' is the same for a whole run" in refusal(run.extend, seed=1)


def test_merged_runs_count_each_trial_once_and_go_on_as_one(served, proctor):
    numbered_suite(2)
    api.run("suite", model="openai/a", out="monday")
    # Another machine has the suite elsewhere, and lists a second model.
    shutil.copytree("suite", "elsewhere/suite")
    api.run("elsewhere/suite", model=["openai/b", "openai/a"], out="tuesday")
    shutil.rmtree("elsewhere")
    shutil.rmtree(next(Path("tuesday/trials/task-1").glob("openai-b*")))
    shutil.copytree("monday", "copy")
    api.extend("copy", repeats=2), api.extend("monday", repeats=2)

    before = files_in("monday", "tuesday", "copy")
    proctor("merge", "monday", "tuesday", "copy", "monday", "--out", "week", expect=3)
    run = api.load("week")
    assert sizes(run) == {"builtin openai/a": 8, "openai/b": 2} and run.report.pending == 1
    assert files_in("monday", "tuesday", "copy") == before and has_note(run, "duplicates of another run's: 2 trials")
    assert sizes(api.merge(["tuesday", run, "copy"], out="again")) == {"openai/b": 2, "openai/a": 8}
    assert len({row.started for row in run.trials if row.started}) == 9

    served.requests.clear()
    assert run.resume().report.passed == 10 and begun(served) == {("b", 1): 1}
    assert api.merge("tuesday", "week", out="finished").report.passed == 10
    run = run.extend(repeats=4)
    assert run.report.passed == 16 and begun(served) == {("b", 0): 3, ("b", 1): 4}
    api.export(run, format="atif", out="atif")
    assert len(list(Path("atif").rglob("trajectory.json"))) == 16
    write_files("suite", {"task-0/expected/calc.py": "Other."})
    assert run.regrade().report.failed == 8
    assert "which a merge leaves unchanged" in refusal(api.merge, "monday", out="monday/merged")


def test_shards_that_were_planned_together_keep_the_fixed_test():
    write_suite("suite", 2)
    for task in ("task-0", "task-1"):
        api.run("suite", model=["sim/perfect", "sim/sloppy"], tasks=task, out=task)
    runs = [api.merge("task-0", "task-1", out=f"{flag}", planned_together=flag) for flag in (False, True)]
    assert [run.report.pairs[0].method for run in runs] == ["sequential", "paired"]
    assert [pair.method for pair in api.compare("False", "True").pairs] == ["sequential"] * 2
    assert not has_note(runs[0], "different times")
    api.run("suite", model=["sim/perfect", "sim/sloppy"], until_decided=True, out="stopped")
    assert "--until-decided" in refusal(api.merge, "task-0", "stopped", out="none")


def test_a_released_run_extends_and_merges(served):
    shutil.copytree(RELEASED / "version-1", ".", dirs_exist_ok=True)
    old = api.load("run")
    held = [(row.key, row.status) for row in old.trials if row.decided]
    api.run("suite", model="openai/m", tools=["read", "write"], price=PRICE, precheck=False, out="today")
    tasks = len(old.report.tasks)
    assert sizes(merged := api.merge("run", "today", out="merged")) == {"replace": tasks, "write": 2 * tasks}
    assert sizes(merged.extend(repeats=2, precheck=False)) == {"replace": 2 * tasks, "write": 2 * tasks}

    run = old.extend(suite="suite", model="openai/n", repeats=2, precheck=False)
    assert sizes(run) == dict.fromkeys(["replace", "write", "replace openai/n", "write openai/n"], 2 * tasks)
    assert run.report.complete and set(held) < {(row.key, row.status) for row in run.trials}
    assert not any(variant.settings.model.stream for variant in run.variants), "it keeps the defaults of its release"


def test_extending_until_one_variant_wins_raises_few_false_alarms():
    """Two equal variants gain 20 tasks after each of ten looks."""
    rng, called = random.Random(0), Counter()
    fixed, sequential = (Matchup("a", "b", {}, sequential=flag) for flag in (False, True))
    for _ in range(1000):
        differences = rng.choices((-1, 0, 0, 1), k=200)
        first, *later = (differences[:tasks] for tasks in range(20, 201, 20))
        for test in (fixed, sequential):
            called[test.sequential] += fixed.p(first) < 0.05 or any(test.p(seen) < 0.05 for seen in later)
    assert called[True] <= 60 and called[False] > 120
