"""The suite in the package, and the demo that runs it."""

import ast
import io
import re
import shlex
import subprocess
import tokenize
from collections import Counter

import pytest

from proctor.cli.examples import SMALL_MODEL
from proctor.suites import STARTER

from support import needs

TASKS = sorted(prompt.parent for prompt in STARTER.glob("*/prompt.md"))
SOURCES = {".py", ".js", ".mjs", ".go"}


def sources(folder, suffixes=SOURCES):
    found = sorted(path for path in folder.rglob("*") if path.suffix in suffixes)
    assert found
    return found


def code(path):
    """Without comments or layout."""
    text = path.read_text()
    if path.suffix == ".py":
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        return [token.string for token in tokens if token.string.strip() and token.type != tokenize.COMMENT]
    return re.sub(r"//.*", "", text).split()


def test_the_oracle_passes_every_task_and_noop_none(proctor):
    report = proctor.run("starter", "--agent", "oracle", "--agent", "noop")
    assert [(v["name"], v["passed"], v["failed"]) for v in report["variants"]] == [("oracle", 15, 0), ("noop", 0, 15)]
    assert report["sandbox"] is None
    assert {tuple(task["metadata"]) for task in report["tasks"]} == {("category", "difficulty")}
    categories = Counter(task["metadata"]["category"] for task in report["tasks"])
    assert categories == {"bug-fix": 4, "rename": 3, "surgical": 2, "block": 2, "move": 2, "overhaul": 2}


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_a_task_changes_the_code_of_files_that_exist(task):
    before, after = ({path.name: code(path) for path in sources(task / side)} for side in ("input", "expected"))
    assert before.keys() == after.keys()
    assert before != after


def test_the_crlf_task_has_kept_its_line_endings():
    for path in sources(STARTER / "fix-py-crlf-invoice"):
        assert path.read_bytes().count(b"\r\n") == path.read_bytes().count(b"\n") > 0


def test_the_python_files_parse():
    for path in sources(STARTER, {".py"}):
        assert ast.parse(path.read_bytes(), path).body


def test_the_javascript_files_parse():
    node = needs.program("node")
    for path in sources(STARTER, {".js", ".mjs"}):
        subprocess.run([node, "--check", path], check=True)


def test_the_go_files_parse_and_are_formatted():
    line = [needs.program("gofmt"), "-l", *sources(STARTER, {".go"})]
    assert subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout == b""


def test_a_perfect_model_passes_every_task_with_each_edit_tool(proctor):
    tools = [f"--tools=read,ls,{tool}" for tool in ("replace", "patch", "hashline")]
    report = proctor.run("starter", "--model", "sim/perfect", *tools)
    assert [(v["passed"], v["edit_failures"]) for v in report["variants"]] == [(15, 0)] * 3


def test_the_demo_needs_no_key_or_program_and_prints_a_real_command_that_works(proctor):
    shown = proctor("demo", "--out", "out", env={"PATH": ""}).stdout
    assert "Simulated: sim/careful, sim/careless" in shown
    assert "$2 and $10 for sim/careful; $0.2 and $1 for sim/careless" in shown
    report = proctor.report()
    careful, careless = report["variants"]
    assert 0 < careless["passed"] < careful["passed"] < careful["planned"] == 75
    each = careful["per_trial"]
    assert each["cost_usd"] == pytest.approx((2 * each["input_tokens"] + 10 * each["output_tokens"]) / 1e6)
    assert report["verdict"].startswith("sim/careful is better than sim/careless")
    assert f"Verdict: {report['verdict']}" in shown
    page = proctor.folder / "out/report.html"
    assert shown.strip().endswith(f"HTML report: {page}")
    assert page.read_text().count('id="part-trial-') == 150

    command = re.search(r"OPENAI_API_KEY=\.\.\. proctor (.*)", shown)[1]
    assert "--max-cost" in command
    plan = proctor(*shlex.split(command), "--dry-run").stdout
    assert SMALL_MODEL in plan
    assert "15 trials" in plan
