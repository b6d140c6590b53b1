import json

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.suites import write_files, write_suite

GRADE = '[[grade]]\ntype = "command"\nrun = "test -e /deps/plugin -o -n \\"$PLUGIN\\""'
MOUNT = 'mounts."/deps" = "../../deps"\n'


@pytest.fixture
def run(in_own_folder):  # noqa: F811
    needs.bubblewrap()
    write_files("deps", {"base": ""})
    write_suite("suite", files={"task.toml": MOUNT + GRADE})
    failed = proctor.run("suite", agent="oracle", out="run")
    assert failed.trials[0].status == "failed"
    return failed


def test_work_is_graded_again_in_a_fixed_environment_and_the_report_says_so(run):
    write_files("deps", {"plugin": ""})
    assert "has changed: its mount /deps; `proctor regrade` adopts that" in refusal(run.resume)
    report = run.regrade().report
    assert report.passed == 1 and any("changed environment (mount /deps)" in note for note in report.notes)


@pytest.mark.parametrize(
    ("files", "part"),
    [
        ({"prompt.md": "Another."}, "prompt"),
        ({"input/more.py": ""}, "input"),
        ({"task.toml": f"timeout = 5\n{MOUNT}{GRADE}"}, "timeout"),
    ],
)
def test_a_refusal_names_what_the_agents_did_not_have(run, files, part):
    write_files("suite/task-0", files)
    assert f"since the agents ran it, in its {part}\n" in refusal(run.regrade)


def test_a_run_without_part_hashes_is_graded_again_if_its_environment_only_gained_a_setting(run, tmp_path):
    path = tmp_path / "run/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["tasks"][0]["parts"]
    path.write_text(json.dumps(manifest))
    write_files("suite/task-0", {"task.toml": f'variables.PLUGIN = "1"\ntimeout = 5\n{MOUNT}{GRADE}'})
    assert "too old to say which" in refusal(run.regrade)
    write_files("suite/task-0", {"task.toml": f'variables.PLUGIN = "1"\n{MOUNT}{GRADE}'})
    assert run.regrade().report.passed == 1
