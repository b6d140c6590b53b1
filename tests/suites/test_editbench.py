"""A small look-alike of editbench's folder."""

import shutil

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, planned, refusal, task_ids  # noqa: F401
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
