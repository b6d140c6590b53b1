"""The Action and the example workflow. No GitHub runner is at hand, so they are linted and their gate step is run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from support import needs
from support.suites import write_files, write_suite

ROOT = Path(__file__).parents[2]
ACTION_TEXT = (ROOT / "action.yml").read_text()
ACTION = yaml.safe_load(ACTION_TEXT)
WORKFLOW = (ROOT / "examples/ci/gate.yml").read_text()


def test_actionlint_accepts_both(tmp_path):
    needs.program("shellcheck")
    # actionlint does not look into a composite action's steps, so it gets them as a workflow's too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    files = {
        "action.yml": ACTION_TEXT,
        ".git/HEAD": "",
        ".github/workflows/gate.yml": WORKFLOW.replace("uses: OWNER/proctor@COMMIT", "uses: ./"),
        ".github/workflows/steps.yml": yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": job}}),
    }
    done = subprocess.run([needs.program("actionlint")], cwd=write_files(tmp_path, files), capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_no_expression_is_pasted_into_a_shell_line():
    steps = [*ACTION["runs"]["steps"], *yaml.safe_load(WORKFLOW)["jobs"]["gate"]["steps"]]
    assert not [step for step in steps if "${{" in step.get("run", "")]


def test_the_gate_step_passes_its_inputs_on_as_text(proctor, tmp_path):
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "gate"]
    (tmp_path / "proctor").mkdir()
    (tmp_path / "proctor/bin").symlink_to(os.path.dirname(sys.executable))
    suite = write_suite(tmp_path / "-my $(touch forged) suite").name

    def run(**given):
        inputs = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()} | given
        env = {name: inputs[re.search(r"inputs\.(\S+)", value)[1]] for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
        shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(shell, cwd=tmp_path, env=proctor.env | env).returncode

    assert run(suite=suite, agent="oracle", arguments="--repeats=2\n\n--watch=a b; touch forged\n") == 0
    assert run(suite=suite, agent="noop", baseline="proctor-results", arguments="--min-task-rate=1", out="b c") == 1
    assert (tmp_path / "output").read_text() == "status=pass\nstatus=fail\n"
    assert json.loads((tmp_path / "b c/summary.json").read_text())["results"][0]["baseline_rate"] == 1
    assert not (tmp_path / "forged").exists()
