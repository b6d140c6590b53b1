"""A small look-alike of editbench's folder."""

import json
import shutil
from pathlib import Path

import pytest

import proctor
from proctor.core.manifest import PlannedVariant, RunRequest
from proctor.core.variant import Variant
from proctor.planning.joining import Members
from proctor.planning.loading import load
from proctor.planning.plan import resolve_variants
from proctor.planning.settings import make_request

from support import needs
from support.inprocess import in_own_folder, planned, refusal, task_ids  # noqa: F401
from support.model import Say, call, in_turn
from support.suites import write_files

GENERATED = ("t2_surgical", "t3_blocks", "t4_move", "t5_overhaul")
RUNNER = """
open("ran", "w")
TASK_PROMPT = "Rename " "it."
T2_PROMPT: str = "Two" + " changes."
T3_PROMPT = f"Use {maker.BODY}"
T4_PROMPT = T5_PROMPT_START = None
T4_PROMPT = "Move it."
T5_PROMPT = T4_PROMPT
"""


@pytest.fixture
def bench(tmp_path):
    files = {"run_editbench.py": RUNNER, "make_fixtures_v2.py": "BODY = 'this body.'"}
    files |= {"fixtures/toyproj/main.py": "print('NOT OK')\n", "fixtures/expected/main.py": "print('OK')\n"}
    for task in GENERATED:
        files |= {f"fixtures_v2/{task}/workspace/m.py": "N = 1\n", f"fixtures_v2/{task}/expected/m.py": "N = 2\n"}
    files |= {f"checks/t{n}_check.py": "import m\nassert m.N == 2\nprint('OK')\n" for n in (3, 4, 5)}
    return write_files(tmp_path / "editbench", files)


def test_prompts_are_read_without_running_the_file(bench, tmp_path):
    prompts = [task.prompt for task in planned(bench, agent="noop", sandbox="none").tasks]
    assert prompts == ["Rename it.", "Two changes.", "Use this body.", "Move it.", "Move it."]
    assert not list(tmp_path.rglob("ran"))


def test_the_oracle_passes_every_grader_and_noop_none(bench):
    needs.bubblewrap()
    run = proctor.run(bench, agent=["oracle", "noop"])
    assert [(variant.passed, variant.failed) for variant in run.variants] == [(5, 0), (0, 5)]
    assert [row.graders.get("command") for row in run.trials if row.variant == "noop"] == [False, None, *[False] * 3]


def test_missing_fixtures_name_the_command_that_makes_them(bench):
    shutil.rmtree(bench / "fixtures_v2")
    assert refusal(task_ids, bench).endswith(f"python3 {bench}/make_fixtures_v2.py")
    assert [task.id for task in proctor.load_suite(bench, tasks="t1_*").tasks] == ["t1_rename"]


@pytest.mark.parametrize(
    ("runner", "cause"), [(RUNNER.replace('"Two"', "input()"), "no T2_PROMPT"), ("def (", "not valid Python")]
)
def test_a_runner_without_plain_prompts_is_refused(bench, runner, cause):
    assert cause in refusal(task_ids, write_files(bench, {"run_editbench.py": runner}))


ADDED = """
HERE = pathlib.Path(__file__).resolve().parent
MINE = HERE / "mine"
TASKS: dict[str, dict] = {
    "t2_surgical": {"prompt": T2_PROMPT, "files": listed(), "check": None, "configs": list(CONFIGS)},
    "t6_mine": {
        "workspace": MINE / "start",
        "expected": MINE / "end",
        "files": ["m.py"],
        "prompt": f"{T2_PROMPT} More.",
        "check": [sys.executable, str(HERE / "checks" / "t3_check.py")],
    },
    "t7_computed": {"prompt": open("ran", "w").name},
}
TASKS["t8_copy"] = {**TASKS["t6_mine"], "check": None}
TASKS.update({"t9_far": dict(prompt="Go.", workspace=HERE.parent / "elsewhere")})
for name in more():
    TASKS[name] = {}
"""


@pytest.fixture
def grown(bench):
    files = {"mine/start/m.py": "from n import N\n", "mine/start/n.py": "N = 1\nM = 2\n"}
    return write_files(bench, files | {"mine/end/m.py": "from n import M as N\n", "run_editbench.py": RUNNER + ADDED})


def test_added_tasks_are_read_and_what_cannot_be_is_named(grown, tmp_path):
    suite = proctor.load_suite(grown)
    assert [task.id for task in suite.tasks] == ["t1_rename", *GENERATED, "t6_mine", "t8_copy"]
    assert suite.tasks[-1].steps[0].prompt == "Two changes. More."
    assert [len(task.steps[0].graders) for task in suite.tasks[-2:]] == [2, 1]
    computed, far, loop, unlisted = suite.notes
    assert "t7_computed is left out" in computed and "`open('ran', 'w').name`" in computed
    assert "t9_far is left out" in far and "not in the suite's folder" in far
    assert "line 25" in loop and "t1_rename" in unlisted
    assert "`listed()`" in suite.tasks[1].notes[0]
    assert "its prompt needs" in refusal(planned, grown, agent="noop", tasks="t7_computed")
    assert not list(tmp_path.rglob("ran"))


def test_an_added_task_needs_only_its_own_fixtures_and_graded_files(grown):
    needs.bubblewrap()
    for folder in ("fixtures", "fixtures_v2"):
        shutil.rmtree(grown / folder)
    run = proctor.run(grown, agent=["oracle", "noop"], tasks="t6_mine")
    rows = {row.variant: (row.graders, row.files_matched, row.files_total, row.changed) for row in run.trials}
    assert rows["oracle"] == ({"files": True, "command": True}, 1, 1, ("m.py",))
    assert rows["noop"] == ({"files": False, "command": False}, 0, 1, ())


def example_variants(bench, **stored):
    clone = write_files(bench.parent / "clone", {"server.py": "", ".venv/bin/python": ""})
    example = Path(__file__).parents[2] / "examples/editbench.toml"
    request = make_request(example, {"suite": bench, "checkout": clone, "model": "openai/m"})
    return resolve_variants(load(request.model_copy(update=stored), bench.parent / "scratch"))


def test_the_examples_tool_sets_add_to_the_formats_list_in_new_runs_only(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    edits = {"write_file", "edit_text", "apply_patch", "edit_batch"}
    options = {item.variant.name: item.variant.options for item in example_variants(bench)}
    assert {name: edits - {*given["disabled_tools"]} for name, given in options.items()} == {
        **{f"{tool}_only": {tool} for tool in edits},
        "default": {"write_file", "edit_text"},
        "full": edits,
    }
    assert all({"run_command", "schedule_subagent"} <= {*given["base_disabled_tools"]} for given in options.values())
    assert not any(item.variant.options["base_disabled_tools"] for item in example_variants(bench, suite_defaults={}))


def test_an_older_run_whose_variant_had_its_shell_is_not_pooled_with_a_new_one():
    added = {"base_disabled_tools": ["run_command"]}
    old, new = RunRequest(directory="."), RunRequest(directory=".", suite_defaults={"ouroboros": added})
    members = Members([old, new])
    for request, options in ((old, {}), (new, added)):
        members.add_variants([PlannedVariant(variant=Variant(name="v", agent="ouroboros", options=options))], request)
    assert members.conflicts == ["variant v has changed: base_disabled_tools was None, and is now ['run_command']"]


def test_the_export_has_the_originals_keys(bench, proctor, model, tmp_path):
    needs.bubblewrap()
    miss, fix = (call("replace", path="m.py", old_text=old, new_text="N = 2") for old in ("absent", "N = 1"))
    stray = call("write", path="notes.txt", content="x")
    scripts = {"Use this body.": in_turn(miss, fix), "Move it.": in_turn(stray, Say("Done.", usage=False))}
    model.script = lambda request: next(s for text, s in scripts.items() if text in json.dumps(request))(request)
    write_files(tmp_path, {"e.toml": f'suite = "{bench}"\nvariants = [{{ name = "default" }}]\n'})
    flags = ("--model", "openai/m", "--task", "t3_blocks", "--task", "t4_move", "--set", "price={input=9, output=9}")
    rows = {row["task"]: row for row in proctor.run("e.toml", *flags)["trials"]}
    proctor("export", "out", "--format", "editbench", "--out", "results")

    good, bad = json.loads((tmp_path / "results/runs.json").read_text())
    usage, seconds = rows["t3_blocks"]["usage"], round(rows["t3_blocks"]["seconds"], 1)
    prompt, cost = usage["input"] + usage["cache_read"], round(rows["t3_blocks"]["cost_usd"], 4)
    tools = {"edit_tool_calls": {"edit_text": 2}, "edit_tool_errors": {"edit_text": 1}}
    assert good == {
        "run": "t3_blocks.default_1",
        "task": "t3_blocks",
        "config": "default",
        "task_id": None,
        "status": "completed",
        "wall_sec": seconds,
        "pass": True,
        "files_matched": 1,
        "files_total": 1,
        "behavior_ok": True,
        "grade": {
            "candidate": str(tmp_path / "out/trials/t3_blocks/default/0/attempt-1"),
            "files": {"m.py": {"status": "match"}},
            "extra_files": [],
            "behavior": {"ok": True, "exit_code": 0, "stdout": "OK", "stderr": ""},
            "files_matched": 1,
            "files_total": 1,
            "all_files_match": True,
            "pass": True,
        },
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": usage["output"],
            "cached_tokens": usage["cache_read"],
            "cache_write_tokens": 0,
            "cost_usd": cost,
            "llm_calls": 3,
            "calls_by_source": {"?": 3},
        },
        "tool_calls": {"edit_text": 2},
        "tool_errors": {"edit_text": 1},
        **tools,
    }
    assert (bad["pass"], bad["behavior_ok"], bad["grade"]["extra_files"]) == (False, False, ["notes.txt"])
    assert bad["grade"]["files"]["m.py"]["diff"].endswith("-N = 2\n+N = 1")
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["t3_blocks/default"] == {
        "runs": 1,
        "pass_rate": 1,
        "avg_files_matched": 1,
        "avg_wall_sec": seconds,
        "avg_prompt_tokens": prompt,
        "avg_completion_tokens": usage["output"],
        "avg_cost_usd": cost,
        "avg_llm_calls": 3,
        **tools,
    }
    assert [summary["t4_move/default"][key] for key in ("pass_rate", "avg_prompt_tokens")] == [0, None]


def test_one_message_lists_every_broken_task(bench):
    for name in ("t3", "t5"):
        (bench / f"checks/{name}_check.py").unlink()
    first, second = refusal(task_ids, bench).splitlines()
    assert "t3_check.py: is missing" in first and "t5_check.py: is missing" in second
