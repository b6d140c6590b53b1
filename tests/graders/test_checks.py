"""Named and optional graders: in the verdict, the reports, the tables and `regrade`."""

import csv
import shutil
from pathlib import Path

import pytest

import proctor

from support import containers, needs
from support.inprocess import experiment, in_own_folder, refusal  # noqa: F401
from support.model import ScriptedModel, call, in_turn
from support.suites import write_files, write_suite

LOOKED = '[[grade]]\ntype = "behaviour"\nname = "=looked"\nrequired = false\nread = "calc.py"\n'
MODELS = 'model = ["openai/careful", "openai/hasty"]\n'


@pytest.fixture
def served(monkeypatch):
    """Both models fix the bug, and only the careful one reads the file first."""

    def script(request):
        looks = [call("read", path="calc.py")] * (request["model"] == "careful")
        return in_turn(*looks, call("write", path="calc.py", content="def add(a, b):\n    return a + b\n"))(request)

    with ScriptedModel(script) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


def counts(report):
    return {c.name: [(v.passed, v.failed, v.unknown) for v in c.variants] for c in report.checks}


def test_an_optional_check_has_its_own_rate_and_changes_no_verdict(served):
    write_suite("suite", tasks=8)
    plain = proctor.run(experiment(f'{MODELS}tools = "read,write"'), out="plain")
    run = proctor.run(experiment(f'{MODELS}tools = "read,write"\n{LOOKED}'), out="run")

    report = run.report
    assert {(row.status, row.score, row.cause, row.findings) for row in report.trials} == {("passed", 1, None, ())}
    assert report.trials[1].model_dump()["checks"] == (
        {"name": "=looked", "passed": False, "detail": "never read calc.py"},
    )
    assert counts(report) == {"=looked": [(8, 0, 0), (0, 8, 0)]}
    (check,) = report.checks
    assert check.variants[0].interval == report.variants[0].interval
    assert [(pair.difference, pair.verdict, pair.tasks) for pair in check.pairs] == [(1, "a_better", 8)]
    assert report.pairs[0].verdict == "inconclusive"
    assert "| =looked | openai/hasty | 0.0% |" in run.markdown().replace("\\", "")
    assert proctor.compare("run").checks == report.checks

    # The tasks are still the same ones, and only a check that means the same in both runs is compared.
    across = proctor.compare("plain", "run")
    assert ([pair.tasks for pair in across.pairs], across.checks) == ([8, 8], ())
    plain.regrade()
    assert [(pair.difference, pair.tasks) for pair in proctor.compare("plain", "run").checks[0].pairs] == [(0, 8)] * 2
    experiment(f'{MODELS}tools = "read,write"\n{LOOKED.replace("calc.py", "other.py")}')
    assert "has changed in its checks (=looked)" in refusal(plain.resume)
    assert counts(plain.regrade().report) == {"=looked": [(0, 8, 0), (0, 8, 0)]}
    across = proctor.compare("plain", "run")
    assert across.checks == ()
    assert any("'=looked'" in note for note in across.notes)

    proctor.export("run", "csv", "run.csv")
    with open("run.csv") as table:
        rows = list(csv.DictReader(table))[:2]
    columns = ("check:=looked", "diff_files", "diff_lines_added", "diff_lines_removed")
    assert [[row[name] for name in columns] for row in rows] == [["True", "1", "1", "1"], ["False", "1", "1", "1"]]


def test_a_check_that_cannot_tell_is_unknown_and_an_error_only_if_required():
    needs.bubblewrap()
    write_suite("suite")
    broken = '[[grade]]\ntype = "command"\nrequired = false\nrun = "no-such-linter ."\n'
    never = '[[grade]]\ntype = "behavior"\nname = "no rm"\nnever_ran = "rm"\n'
    run = proctor.run(experiment(f'agent = "oracle"\n{broken}{never}required = false'), out="run")
    (row,) = run.trials
    assert (row.status, row.named_checks) == ("passed", {"command": None, "no rm": None})
    assert run.report.checks[1].variants[0].rate is None
    assert "'command' is unknown in 1 trial" in run.report.notes[-2] and "no-such-linter" in run.report.notes[-2]

    experiment(f'agent = "oracle"\n{never}')
    (row,) = run.regrade().trials
    assert (row.status, row.named_checks) == ("error", {"no rm": None})
    assert "there is no transcript" in row.error


def test_a_required_check_decides_and_the_precheck_still_passes(served):
    write_suite("suite")
    required = LOOKED.replace("required = false\n", "")
    run = proctor.run(experiment(f'{MODELS}tools = "read,write"\nprecheck = true\n{required}'))
    assert [(row.status, row.cause) for row in run.trials] == [("passed", None), ("failed", "behaviour_failed")]
    assert run.trials[1].findings == ("=looked: never read calc.py",)
    write_files("suite/task-0", {"task.toml": LOOKED})
    shutil.rmtree("suite/task-0/expected")
    assert "nothing decides the verdict" in refusal(proctor.run, "suite", agent="noop")


def test_a_check_is_added_to_a_run_of_the_first_release():
    shutil.copytree(Path(__file__).parents[1] / "format/version-1", ".", dirs_exist_ok=True)
    before = proctor.load("run").report
    grade = [{"type": "behaviour", "name": "wrote", "required": False, "used_tool": "write", "max_changed_lines": 9}]
    after = proctor.load("run").regrade(suite="suite", grade=grade).report
    assert [row.status for row in after.trials] == [row.status for row in before.trials]
    assert counts(after) == {"wrote": [(0, 1, 1), (2, 0, 0)]}


@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
def test_a_command_gets_the_diff_and_the_trajectory(served, sandbox):
    image = f'image = "{containers.DEBIAN}"\n' if sandbox == "docker" else ""
    containers.need() if image else needs.bubblewrap()
    # With no list of tests, the reference must pass this one with a diff of its own.
    report = '<testsuite><testcase classname="diff" name="adds"/></testsuite>'
    files = {
        "task.toml": f'{image}[[grade]]\ntype = "tests"\nrun = "sh diff.sh"\n',
        "tests/diff.sh": f"grep -qx '+    return a + b' $PROCTOR_PATCH && echo '{report}' > $PROCTOR_TEST_REPORT",
    }
    write_suite("suite", files=files)
    looked = """grep -q 'ATIF-v1.*"function_name": "read"' $PROCTOR_TRANSCRIPT"""
    grade = [{"type": "command", "name": "looked", "required": False, "run": looked}]

    run = proctor.run(experiment(f'{MODELS}tools = "read,write"'), sandbox=sandbox, grade=grade)

    assert [(row.status, row.named_checks["looked"]) for row in run.trials] == [("passed", True), ("passed", False)]


def test_a_script_that_reads_a_missing_trajectory_gives_no_verdict(served):
    needs.bubblewrap()
    files = {
        "task.toml": '[[grade]]\ntype = "files"\n[[grade]]\ntype = "command"\nrun = "python3 -S -m rules"\n',
        "tests/rules.py": "import os\nassert 'rm -rf' not in open(os.environ['PROCTOR_TRANSCRIPT']).read()\n",
    }
    suite = write_suite("suite", files=files)
    (row,) = proctor.run(suite, agent="oracle").trials
    assert row.status == "error" and "there is no transcript" in row.error
    assert proctor.run(suite, model="openai/careful", precheck=True).trials[0].status == "passed"
