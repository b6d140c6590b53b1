"""Pairing variants with an earlier run's, and gating a stored run on its rates and its cost."""

import json
import shutil
from pathlib import Path

import pytest

import proctor as api

from support.inprocess import experiment, in_own_folder  # noqa: F401
from support.model import FIX, Say, in_turn
from support.suites import write_files, write_suite

PRICE = {"input": 1.0, "output": 4.0}
SKILL = '[[install]]\nsource = "../skill"\ntarget = "skills/mine"\n'


@pytest.fixture
def served(model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return model


def pairs(*runs):
    return [(pair.a, pair.b) for pair in api.compare(*runs).pairs]


def test_a_variant_keeps_its_baseline_when_another_model_is_listed(served):
    write_suite("suite", 2)
    common = {"repeats": 5, "min_pass_rate": 0}
    api.run("suite", model="openai/a", repeats=5, out="main")
    served.script = lambda request: Say("No.") if request["model"] == "a" else in_turn(FIX)(request)
    gate = api.ci("suite", model=["openai/b", "openai/a"], baseline="main", out="pr", **common)
    assert gate.exit_code == 1 and gate.reason.startswith("openai/a: the pass rate regressed from 100.0% to 0.0%")
    assert [variant.baseline for variant in gate.variants] == [None, "builtin openai/a"]
    assert "The baseline has no variant like openai/b, so thresholds alone apply there." in gate.notes
    assert pairs("main", "pr") == [("builtin openai/a (main)", "openai/a (pr)")]

    calls = len(served.requests)
    write_suite("other").joinpath("task-0").rename("other/another")
    for suite, models in [("suite", ["openai/c", "openai/d"]), ("other", "openai/a")]:
        gate = api.ci(suite, model=models, baseline="main", out="none", **common)
        assert (gate.status, gate.exit_code) == ("fail", 2) and "pairs with nothing" in gate.reason
    assert len(served.requests) == calls


def test_the_variants_of_a_released_run_pair_by_their_settings(served):
    shutil.copytree(Path(__file__).parents[1] / "format/version-1", ".", dirs_exist_ok=True)
    tools = [["read", "write"], ["read", "replace"], ["read"]]
    api.run("suite", model=["openai/n", "openai/m"], tools=tools, price=PRICE, precheck=False, out="new")
    assert pairs("run", "new") == [(f"{tool} (run)", f"openai/m read+{tool} (new)") for tool in ("replace", "write")]


def test_edited_files_are_compared_and_stay_with_their_own_variant():
    write_suite("suite", 2)
    write_files(".", {"suite/suite.toml": SKILL, "skill/SKILL.md": "one", "short.txt": "a", "long.txt": "b"})
    table = '[[variants]]\nname = "{0}"\ninstall = [{{source = "{0}.txt", target = "AGENTS.md"}}]\n'
    file = experiment(table.format("short") + table.format("long"))
    api.run(file, model="sim/perfect", out="before")
    write_files(".", {"skill/SKILL.md": "two", "short.txt": "c", "long.txt": "d"})
    write_files("suite", {"task-1/prompt.md": "Another task."})
    api.run(file, model=["sim/sloppy", "sim/perfect"], out="after")
    assert pairs("before", "after") == [(f"{n} (before)", f"{n} sim/perfect (after)") for n in ("short", "long")]
    comparison = api.compare("before", "after")
    assert comparison.changed_tasks == ("task-1",) and comparison.pairs[0].tasks == 1
    assert any("different files installed" in note for note in comparison.notes)

    # Version 0.1 stored no hashes of a task's parts.
    manifest = json.loads(Path("before/manifest.json").read_text())
    manifest["tasks"] = [task | {"parts": {}} for task in manifest["tasks"]]
    Path("before/manifest.json").write_text(json.dumps(manifest))
    comparison = api.compare("before", "after")
    assert comparison.changed_tasks == ("task-1",) and any("too old to say" in note for note in comparison.notes)


def test_a_stored_run_is_gated_on_its_cost(served, proctor):
    write_suite("suite", 2)
    api.run("suite", model="openai/m", price=PRICE, out="main")
    api.run("suite", model="openai/m", price={"input": 1.5, "output": 6.0}, out="dear")
    api.run("suite", model="openai/m", out="unpriced")
    served.script = in_turn(FIX, Say("Done.", usage=False))
    api.run("suite", model="openai/m", price=PRICE, out="partial")
    calls = len(served.requests)

    done = proctor("ci", "dear", "--baseline", "main", "--max-cost-increase", "49%", expect=1)
    assert "cost rose by 50.0%" in done.stdout
    assert json.loads(Path("dear/summary.json").read_text())["exit_code"] == 1
    (variant,) = (gate := api.ci("dear", baseline="main", max_cost_increase=0.5, out="verdict")).variants
    assert gate.status == "pass" and variant.cost_usd == pytest.approx(1.5 * variant.baseline_cost_usd)
    assert Path("verdict/junit.xml").exists()

    for run, baseline, whose in [
        ("unpriced", "main", "run"),
        ("main", "unpriced", "baseline"),
        ("partial", "main", "run"),
    ]:
        gate = api.ci(run, baseline=baseline, max_cost_increase=9)
        assert gate.exit_code == 3 and f"{whose}'s cost is unknown on task-0, task-1" in gate.reason
    for source, given, cause in [
        ("suite", {"model": "openai/m", "baseline": "main", "max_cost_increase": 1}, "no known price"),
        ("main", {"max_cost_increase": 1}, "Add --baseline"),
        ("main", {"baseline": "./main"}, "its own baseline"),
        ("main", {"repeats": 2}, "Leave out repeats"),
        ("main", {"tier": "advisory"}, "no task matches both"),
    ]:
        gate = api.ci(source, **given)
        assert gate.exit_code == 2 and cause in gate.reason
    assert len(served.requests) == calls


def test_a_run_gets_its_verdict_once_it_is_resumed(served):
    write_suite("suite", 2)
    write_files("suite", {"task-1/task.toml": 'tier = "advisory"\n'})
    run = api.run("suite", model="openai/m", out="run")
    shutil.rmtree("run/trials/task-1")
    assert [api.ci("run", tier=tier).exit_code for tier in ("all", "required")] == [3, 0]
    run.resume()
    assert api.ci("run").status == "pass"
