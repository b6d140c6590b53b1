import json

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.suites import write_files, write_suite

GRADE = '[[grade]]\ntype = "command"\nrun = "test -e /deps/plugin -o -n \\"$PLUGIN\\""'
MOUNT = 'mounts."/deps" = "../../deps"\n'


@pytest.fixture(autouse=True)
def failed_run(in_own_folder):  # noqa: F811
    needs.bubblewrap()
    write_files("deps", {"base": ""})
    write_suite("suite", files={"task.toml": MOUNT + GRADE})
    assert proctor.run("suite", agent="oracle", out="run").trials[0].status == "failed"


def test_work_is_graded_again_in_a_fixed_environment_and_the_report_says_so():
    write_files("deps", {"plugin": ""})
    assert "has changed: its mount /deps; `proctor regrade` adopts that" in refusal(proctor.resume, "run")
    report = proctor.regrade("run").report
    assert report.passed == 1 and any("changed environment (mount /deps)" in note for note in report.notes)


@pytest.mark.parametrize(
    ("files", "part"),
    [
        ({"prompt.md": "Another."}, "prompt"),
        ({"input/more.py": ""}, "input"),
        ({"task.toml": f"timeout = 5\n{MOUNT}{GRADE}"}, "timeout"),
    ],
)
def test_a_refusal_names_what_the_agents_did_not_have(files, part):
    write_files("suite/task-0", files)
    assert f"since the agents had it: its {part}\n" in refusal(proctor.regrade, "run")


def test_a_run_without_part_hashes_is_graded_again_if_its_environment_only_gained_a_setting(tmp_path):
    path = tmp_path / "run/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["tasks"][0]["parts"]
    path.write_text(json.dumps(manifest))
    write_files("suite/task-0", {"task.toml": f'variables.PLUGIN = "1"\ntimeout = 5\n{MOUNT}{GRADE}'})
    assert "too old to say which" in refusal(proctor.regrade, "run")
    write_files("suite/task-0", {"task.toml": f'variables.PLUGIN = "1"\n{MOUNT}{GRADE}'})
    assert proctor.regrade("run").report.passed == 1
