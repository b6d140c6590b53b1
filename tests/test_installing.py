"""The wheel and the example package, in an environment of their own. pip needs to reach its index."""

import json
import subprocess
import sys
import zipfile

import pytest

from support.cli import Proctor
from support.model import Say, ScriptedModel
from support.suites import FIXED, write_files, write_suite
from support.users import PROJECT

GRADERS = '[[grade]]\ntype = "files"\n[[grade]]\ntype = "few-files"\nmost = {}\n'


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


# One test, since parallel workers would each build a shared fixture again.
def test_the_wheel_and_the_example_package_work_outside_the_checkout(tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
    (wheel,) = tmp_path.glob("*.whl")
    files = (path for path in (PROJECT / "src/proctor").rglob("*") if path.is_file() and path.suffix != ".pyc")
    with zipfile.ZipFile(wheel) as packed:
        assert {str(path.relative_to(PROJECT / "src")) for path in files} <= set(packed.namelist())

    environment = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pinned = ("--constraint", PROJECT / "constraints.txt")
    pip("--python", environment, "install", *pinned, wheel, PROJECT / "examples/plugin")
    assert sum(path.lstat().st_size for path in environment.rglob("*")) < 120e6

    variables = Proctor(tmp_path).env | {"PATH": str(environment / "bin")}

    def installed(*arguments, expect=0):
        done = subprocess.run(["proctor", *arguments], env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr
        return done.stdout + done.stderr

    installed("demo", "--out", "demo")
    assert (tmp_path / "demo/report.html").stat().st_size
    for extra, arguments in {
        "parquet": ("export", "demo", "--format", "parquet", "--out", "t.parquet"),
        "ray": ("run", "starter", "--agent", "noop", "--executor", "ray"),
        "generate": ("generate", str(PROJECT / "examples/plugin"), "--out", "made"),
    }.items():
        assert f'pip install -e ".[{extra}]"' in installed(*arguments, expect=2)

    assert "one-shot" in installed("agents")
    suite = write_suite(tmp_path / "suite", 2)
    write_files(suite, {"task-0/task.toml": GRADERS.format(1), "task-1/task.toml": GRADERS.format(0)})
    with ScriptedModel() as model:
        model.script = lambda request: Say(json.dumps({"calc.py": FIXED}))
        variables |= model.env
        # The reference itself changes a file, so the precheck would rightly refuse task-1.
        agent = ("--agent", "one-shot", "--model", "openai/m", "--set", "reply_rule=Be brief")
        installed("run", "suite", *agent, "--no-precheck", "--out", "o")
    assert [request["messages"][0]["content"][-8:] for request in model.requests] == ["Be brief"] * 2
    assert {row["task"]: row["graders"] for row in json.loads(installed("report", "o", "--json"))["trials"]} == {
        "task-0": {"files": True, "few-files": True},
        "task-1": {"files": True, "few-files": False},
    }


@pytest.mark.parametrize("source", ["raise RuntimeError('no licence')", "def ("])
def test_a_package_that_cannot_be_imported_is_named(proctor, suite, tmp_path, source):
    files = {"mine.py": source, "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n"}
    write_files(
        tmp_path / "site", files | {"mine-1.dist-info/entry_points.txt": "[proctor.agents]\nmine = mine:Mine\n"}
    )
    refused = proctor("run", suite, "--agent", "mine", env={"PYTHONPATH": str(tmp_path / "site")}, expect=2)
    assert "the agent 'mine' (mine:Mine) cannot be loaded" in refused.stderr
