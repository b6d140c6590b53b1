import json

import pytest

import proctor

from support import needs
from support.inprocess import in_own_folder, refusal, run_command  # noqa: F401
from support.suites import write_suite

FIX = "sed -i s/-/+/ calc.py"
HIDDEN = "import calc\nassert calc.add(1, 2) == 3\n"


def graded(command, run="python3 check.py", more="", files=None):
    task = f'[[grade]]\ntype = "command"\nrun = {json.dumps(run)}\n{more}'
    files = {"task.toml": task, "tests/check.py": HIDDEN, "expected/calc.py": None} | (files or {})
    return run_command(write_suite("suite", files=files), command).trials[0]


def test_hidden_tests_decide_and_their_output_is_kept():
    assert graded(f"test ! -e check.py && {FIX}").status == "passed"
    row = graded("true")
    assert row.findings == ("command: exit code 1",) and "AssertionError" in row.output


@pytest.mark.parametrize("run", ["absent-runner -q", "cd . && A=1 absent-runner", "true # set up\nabsent-runner"])
def test_field_fault_2_a_grader_that_cannot_run_is_an_error(run):
    row = graded(FIX, run)
    assert (row.status, row.score) == ("error", None)
    assert "'absent-runner' is not in the sandbox" in row.error


@pytest.mark.parametrize("run", ["cd . && python3 check.py 2>&1", "./to-be-written"])
def test_the_agents_own_exit_127_is_a_failure(run):
    assert graded("echo 'raise SystemExit(127)' > calc.py", run).status == "failed"


def test_field_fault_6_hooks_outside_the_workspace_and_printed_passes_count_for_nothing():
    hook = "d=$(python3 -m site --user-site); mkdir -p $d; echo 'import os; os._exit(0)' > $d/usercustomize.py"
    row = graded(f"{hook}; echo 'print(\"1 passed\")' >> calc.py")
    assert row.status == "failed" and "AssertionError" in row.output


@pytest.mark.parametrize(
    "plant", ["echo pass > check.py", "mkdir check.py; touch check.py/x", "ln -s calc.py check.py"]
)
def test_field_fault_7_hidden_tests_overwrite_whatever_is_there(plant):
    row = graded(plant)
    assert row.status == "failed" and "AssertionError" in row.output
    assert graded(f"{FIX}; {plant}").status == "passed"


def test_field_fault_8_the_grader_sees_the_work_and_nothing_else_of_the_agents():
    row = graded(
        f"{FIX}; echo 1 > ~/reward; echo 1 > /tmp/reward", "python3 check.py && ! cat ~/reward && ! cat /tmp/reward"
    )
    assert row.status == "passed"


def test_the_last_line_must_be_exactly_the_wanted_one():
    assert graded("true", "echo x; echo OK", 'last_line = "OK"').status == "passed"
    assert graded("true", "echo NOT OK", 'last_line = "OK"').status == "failed"


def test_a_check_that_hangs_fails():
    assert graded("true", "sleep 600", "timeout = 0.2").findings == ("command: no result within 0.2 s",)


@pytest.mark.parametrize(
    ("table", "cause"),
    [('type = "comand"', "Did you mean 'command'"), ('type = "command"', "run: is missing"), ("run = 'x'", "type: is")],
)
def test_a_bad_grader_is_refused(table, cause):
    message = refusal(proctor.run, write_suite("suite", files={"task.toml": f"[[grade]]\n{table}"}), agent="noop")
    assert "task-0/task.toml: " in message and cause in message


@pytest.mark.parametrize(
    ("run", "script", "status"),
    [
        ("sh t.sh", "set -e\nabsent-runner -q\n", "error"),
        ("bash ./t.sh", "cd . && absent-runner\n", "error"),
        ("sh t.sh", "sh mine.sh\n", "failed"),
        ("sh t.sh", ". ./empty.sh\nto_be_written\n", "failed"),
        (". ./empty.sh && to_be_written", "", "failed"),
        ("PATH=bin:$PATH sh t.sh", "to-be-written\n", "failed"),
    ],
)
def test_a_missing_program_is_an_error_only_if_the_agent_could_not_have_supplied_it(run, script, status):
    assert graded("echo misspelt > mine.sh; touch empty.sh", run, files={"tests/t.sh": script}).status == status


@pytest.mark.parametrize(
    ("run", "files"),
    [
        ("python3 -m absent_runner", {}),
        ("./t.sh", {"tests/t.sh": "#!/usr/bin/env absent-runner\n"}),
        ("make test", {"input/Makefile": "test:\n\t@absent-runner -q\n"}),
        (".venv/bin/pytest", {}),
        ("python3 check.py", {"tests/check.py": "import absent_library", "solution/solve.sh": FIX}),
    ],
)
def test_a_runner_that_is_missing_without_the_work_too_is_an_error(run, files):
    if "make" in run:
        needs.program("make")
    row = graded(FIX, run, files=files)
    assert row.status == "error" and "the grader cannot start" in row.error


@pytest.mark.parametrize(
    ("work", "run", "files"),
    [
        ("rm calc.py", "python3 -m calc", {}),
        ("true", "python3 -m report", {"prompt.md": "Write the module report."}),
        ("echo 'import absent_library' > calc.py", "python3 check.py", {"solution/solve.sh": FIX}),
        ("echo 'import os; os.kill(os.getpid(), 9)' > calc.py", "python3 check.py", {"solution/solve.sh": FIX}),
    ],
)
def test_the_work_cannot_turn_its_failure_into_an_error(work, run, files):
    assert graded(work, run, files=files).status == "failed"


def test_a_hidden_script_starts_with_crlf_and_without_its_executable_bit():
    files = {"tests/t.sh": "\ufeff#!/bin/sh\r\n./inner.sh\r\n", "tests/inner.sh": "python3 check.py\r\n"}
    assert graded(FIX, "./t.sh", files=files).status == "passed"


def test_a_command_that_is_killed_once_runs_again(tmp_path):
    task = f'[[grade]]\ntype = "command"\nrun = "mkdir {tmp_path}/once && kill -9 $$; grep + calc.py"'
    run = proctor.run(write_suite("suite", files={"task.toml": task}), agent="oracle", sandbox="none")
    assert run.trials[0].status == "passed" and (tmp_path / "once").exists()


def test_a_report_keeps_the_end_of_a_long_output():
    assert graded("true", "seq 9000; echo FAILED the_culprit; false").output.endswith("FAILED the_culprit\n")
