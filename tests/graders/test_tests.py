import json

import pytest

import proctor
from proctor.graders.command.results import read_results

from support import containers, needs
from support.cli import statuses
from support.inprocess import in_own_folder, refusal, run_command  # noqa: F401
from support.suites import write_files, write_suite

FIX = "sed -i s/-/+/ calc.py"
PYTEST = "python3 -m pytest -q --junitxml=$PROCTOR_TEST_REPORT"
TESTS = """import calc
def test_new(): assert calc.add(1, 2) == 3
def test_old(): assert calc.add(1, 0) == 1
def test_unrelated(): assert False
"""
LISTS = 'fail_to_pass = ["test_calc::test_new"]\npass_to_pass = ["test_calc::test_old"]'


def suite_with(run=PYTEST, more=LISTS, files=None):
    needs.program("pytest-3")
    task = f'[[grade]]\ntype = "tests"\nrun = {json.dumps(run)}\n{more}'
    return write_suite("suite", files={"task.toml": task, "tests/test_calc.py": TESTS} | (files or {}))


def returning(value):
    return f"echo 'import os, pytest\ndef add(a, b): return {value}' > calc.py"


@pytest.mark.parametrize("lists", [LISTS, ""])
def test_only_the_deciding_tests_count_and_a_failure_says_which_kind_it_is(lists):
    suite = suite_with(more=lists)
    row = run_command(suite, FIX).trials[0]
    assert row.status == "passed" and [c.name for c in row.checks] == ["test_calc::test_new", "test_calc::test_old"]
    row = run_command(suite, returning("a")).trials[0]
    assert (row.cause, row.findings) == ("not_fixed", ("tests: not fixed: test_calc::test_new",))
    assert [check.passed for check in row.checks] == [False, True] and "assert 1 == 3" in row.checks[0].detail
    row = run_command(suite, returning("3")).trials[0]
    assert (row.cause, row.findings) == ("broke_other_tests", ("tests: broke: test_calc::test_old",))


@pytest.mark.parametrize(
    ("value", "detail"), [("pytest.xfail() if b else a", "skipped: xfailed"), ("os._exit(0)", "did not run")]
)
def test_a_test_that_does_not_finish_has_not_passed(value, detail):
    row = run_command(suite_with(), returning(value)).trials[0]
    assert (row.status, row.checks[0].passed, row.checks[0].detail) == ("failed", False, detail)


def test_the_reference_runs_once_for_all_trials(tmp_path):
    report = '<testsuite><testcase classname="a" name="b"/></testsuite>'
    suite = suite_with(f"echo run >> {tmp_path}/runs; echo '{report}' > $PROCTOR_TEST_REPORT", "")
    assert [row.status for row in proctor.run(suite, agent="noop", repeats=3, sandbox="none").trials] == ["passed"] * 3
    assert (tmp_path / "runs").read_text() == "run\n" * 4


@pytest.mark.parametrize("files", [{}, {"expected/calc.py": None}])
def test_a_command_that_writes_no_report_is_an_error(files):
    row = run_command(suite_with("true", files=files), FIX).trials[0]
    assert row.status == "error" and "$PROCTOR_TEST_REPORT" in row.error


def test_without_lists_it_needs_a_reference():
    assert "fail_to_pass" in refusal(proctor.run, suite_with(more="", files={"expected/calc.py": None}), agent="noop")


def test_go_tests():
    needs.program("go")
    test = """package calc
import "testing"
func TestAdd(t *testing.T) { t.Run("two", func(t *testing.T) { if Add(1, 2) != 3 { t.Fatal("no three") } }) }
"""
    files = {"input/go.mod": "module calc\n", "input/c.go": "package calc\nfunc Add(a, b int) int { return a - b }\n"}
    files |= {"tests/c_test.go": test, "expected/calc.py": None}
    suite = suite_with("go test -json -vet=off > $PROCTOR_TEST_REPORT", 'fail_to_pass = "calc::TestAdd/two"', files)
    (check,) = run_command(suite, "true").trials[0].checks
    assert (check.name, check.passed, check.detail) == ("calc::TestAdd/two", False, "c_test.go:3: no three")


@pytest.mark.parametrize(
    ("report", "results"),
    [
        ('<testsuites><testcase classname="test" name="a"/></testsuites>', {"test::a": "passed"}),
        ('<testsuite><testcase name="a"><failure>\x1b[1m&#x1B;</failure></testcase></testsuite>', {"a": "failed"}),
        ('<testsuite><testcase name="a"><error/></testcase><testcase name="a"/></testsuite>', {"a": "failed"}),
        ('<testsuite><testcase name="a" status="notrun"/></testsuite>', {"a": "skipped"}),
        ('<testsuite><testcase name="a"/><testcase na', {}),
        ('# p\n{"Action":"run","Package":"p","Test":"A"}\n[]\n{"Action":"pass","Package":"p"}', {"p::A": "failed"}),
        ('{"Action":"skip","Package":"p","Test":"A"}\r\n', {"p::A": "skipped"}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reports_of_other_runners(report, results, encoding):
    assert {name: check.status for name, check in read_results(report.encode(encoding)).items()} == results


def test_a_patch_and_a_report_in_a_container(proctor, tmp_path):
    containers.need(proctor)
    run = """grep -q good a && echo '<testcase name="a"/>' > $PROCTOR_TEST_REPORT"""
    task = {
        "task.toml": f'[[grade]]\ntype = "tests"\nrun = {json.dumps(run)}',
        "prompt.md": "Make it good.",
        "environment/Dockerfile": f"FROM {containers.DEBIAN}\nWORKDIR /workspace\nRUN echo bad > a",
        "solution.patch": "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-bad\n+good\n",
    }
    write_files(tmp_path / "task", task)
    assert statuses(proctor.run("task", "--agent", "oracle")) == ["passed"]
