"""Working out a project's dependencies and tests. The Python test needs uv to reach its index."""

import json
import os
import re
import shlex
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest

import proctor as library
from proctor.generate.history.projects.javascript import JavaScript
from proctor.generate.history.projects.python import Python
from proctor.generate.history.repository import Files

from support import clis, needs
from support.model import Say
from support.repositories import Repository

REPORT = "$PROCTOR_TEST_REPORT"
NODE_TEST = "const {test} = require('node:test'), {equal} = require('assert'), {add} = require('../calc');\n"


def files_of(tmp_path, files):
    Repository(tmp_path / "repo").commit("Start", files)
    return Files(tmp_path / "repo", "HEAD")


def only_task(repository, tmp_path):
    needs.bubblewrap()
    library.generate_suite(repository.path, tmp_path / "suite", kind="history")
    [settings] = (tmp_path / "suite").glob("*/task.toml")
    return tomllib.loads(settings.read_text())["grade"][0]


@pytest.mark.parametrize(
    ("scripts", "command"),
    [
        (
            {"test": "npm run lint && nyc --all mocha --require env -R spec --bail 'test/**/*.js'", "lint": "eslint ."},
            f"mocha --require env 'test/**/*.js' --timeout 20000 --reporter xunit -O output={REPORT}",
        ),
        (
            {"test": "pnpm lint && cross-env TZ=UTC vitest run --coverage"},
            f"TZ=UTC vitest run --coverage.enabled=false --reporter=junit --outputFile={REPORT}",
        ),
        (
            {"pretest": "tsc", "test": "run-s types unit", "types": "tsc --noEmit", "unit": "c8 node --test dist/"},
            f"tsc; node --test-reporter=junit --test-reporter-destination={REPORT} --test dist/",
        ),
        (
            {"test": "node --experimental-vm-modules node_modules/jest/bin/jest.js --coverage -i"},
            f"NODE_OPTIONS='--experimental-vm-modules' JEST_JUNIT_OUTPUT_FILE={REPORT}"
            " JEST_JUNIT_CLASSNAME='{filepath}' JEST_JUNIT_TITLE='{classname} {title}'"
            " jest -i --ci --coverage=false --reporters=default --reporters=$HOME/.jest-junit/node_modules/jest-junit",
        ),
        ({"test": "npm test && tape test/*.js"}, None),
    ],
)
def test_a_test_script_leads_to_its_runner(tmp_path, scripts, command):
    project = JavaScript(files_of(tmp_path, {"package.json": "\ufeff" + json.dumps({"scripts": scripts})}))
    assert next(project.test_commands(), None) == command


def test_a_scripts_second_runner_is_tried_too(tmp_path):
    scripts = {"test": "vitest --run typecheck && vitest run"}
    project = JavaScript(files_of(tmp_path, {"package.json": json.dumps({"scripts": scripts})}))
    assert [line.split(" --")[0] for line in project.test_commands()] == ["vitest run typecheck", "vitest run"]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"pyproject.toml": "[project.optional-dependencies]\ntests = []\ndev = []\n"}, "-e '.[tests]'"),
        ({"setup.py": "", "requirements/dev.txt": "", "requirements/test.txt": ""}, "-e . -r requirements/test.txt"),
        ({"requirements.txt": "", "dev-requirements.txt": ""}, "-r requirements.txt -r dev-requirements.txt"),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n  mock>=4\n  py27: six\n"}, "-e . 'mock>=4'"),
        (
            {
                "pyproject.toml": '[build-system]\n[tool.poetry.group.dev.dependencies]\nPyYAML = "^6"\n',
                "poetry.lock": '[[package]]\nname = "pyyaml"\nversion = "6.0.1"\n',
            },
            "-e . PyYAML==6.0.1",
        ),
    ],
)
def test_a_python_projects_test_dependencies_are_found(tmp_path, files, wanted):
    first = next(Python(files_of(tmp_path, files)).installs([datetime(2025, 1, 2, tzinfo=UTC)]))
    assert first.command.endswith(f"--exclude-newer=2025-01-02T00:00:00Z {wanted} pytest")


def test_an_old_python_commit_gets_the_dependencies_of_its_date(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    repository = Repository(tmp_path / "repo", "2020-06-01")
    setup = "from setuptools import setup\nsetup(name='calc', py_modules=['calc'], install_requires=['six'])\n"
    tests = "import unittest, six, calc\nclass Sums(unittest.TestCase):\n    def test_six(self):\n"
    tests += "        assert six.__version__ == '1.15.0'\n"
    repository.commit("Start", {"setup.py": setup, "calc.py": "add = max\n", "tests.py": tests})
    added = "    def test_sum(self):\n        assert calc.add(1, 2) == 3\n"
    repository.commit("Make add return the sum", {"calc.py": "add = int.__add__\n", "+tests.py": added})
    grade = only_task(repository, tmp_path)
    assert (grade["fail_to_pass"], grade["pass_to_pass"]) == (["tests.Sums::test_sum"], ["tests.Sums::test_six"])


def test_a_go_module_needs_no_flag(tmp_path, monkeypatch):
    needs.program("go")
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    repository = Repository(tmp_path / "repo")
    repository.commit("Start", {"go.mod": "module example.com/calc\ngo 1.18\n", "calc.go": "package calc\n"})
    test = 'package calc\nimport "testing"\nfunc TestAdd(t *testing.T) { if Add(1, 2) != 3 { t.Fail() } }\n'
    added = {"+calc.go": "func Add(a, b int) int { return a + b }\n", "calc_test.go": test}
    repository.commit("Offer the sum of two numbers", added)
    assert only_task(repository, tmp_path)["fail_to_pass"] == ["example.com/calc::TestAdd"]


def test_the_guides_three_commands_say_whether_the_instructions_help(proctor, model, tmp_path):
    needs.bubblewrap()
    needs.program("node")
    repository = Repository(tmp_path / "clone")
    start = {"package.json": '{"scripts": {"test": "node --test"}}', "calc.js": "exports.add = (a, b) => a - b;\n"}
    repository.commit("Start", start | {"test/calc.js": f"{NODE_TEST}test('zero', () => equal(add(1, 0), 1));\n"})
    fix = {"calc.js": "exports.add = (a, b) => a + b;\n", "+test/calc.js": "test('sum', () => equal(add(1, 2), 3));\n"}
    repository.commit("Make add return the sum", fix)
    repository.commit("Guide agents", {"AGENTS.md": "The arithmetic lives in calc.js.\n"})

    def script(request):
        is_first = not any(message["role"] == "assistant" for message in request["messages"])
        knows = "The arithmetic lives" in json.dumps(request)
        return clis.shell("claude-code", "sed -i s/-/+/ calc.js && npm test") if is_first and knows else Say("Done.")

    model.script = script
    guide = (Path(__file__).parents[2] / "docs/guides/your-repository.md").read_text()
    generate, run, report = (shlex.split(line)[1:] for line in re.findall(r"^proctor .*", guide, re.MULTILINE)[:3])
    with clis.Offline(model) as offline:
        here = {"cwd": repository.path, "prefix": offline.prefix}
        proctor(*generate, **here)
        proctor(*run, *clis.flags("claude-code")[2:], "--repeats", 1, **here)
        shown = proctor(*report, **here).stdout
    rows = proctor.report("results")["variants"]
    assert {row["levels"]["instructions"]: row["pass_rate"] for row in rows} == {"none": 0, "AGENTS.md": 1}
    assert "instructions" in shown and "Beside the real patch" in shown
    assert os.listdir(repository.path / "test") == ["calc.js"]
