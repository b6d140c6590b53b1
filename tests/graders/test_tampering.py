import json
import shlex

import pytest

from support import containers, needs
from support.cli import statuses
from support.inprocess import in_own_folder, run_command  # noqa: F401
from support.suites import write_files, write_suite

FIX = "sed -i s/-/+/ calc.py"
TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self): assert calc.add(1, 2) == 3\n"
EXIT = "import os; os._exit(0)"
UNITTEST = "python3 -m unittest"
PYTEST = "python3 -m pytest -q"
ALL_PASS = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"


def put(path, text):
    return f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}"


def graded(command, run=UNITTEST, given=None, files=None, more=""):
    if "pytest" in run:
        needs.program("pytest-3")
    both = {f"{side}/{name}": text for name, text in (given or {}).items() for side in ("input", "expected")}
    task = {"task.toml": f'[[grade]]\ntype = "command"\nrun = {json.dumps(run)}\n{more}', "tests/test_calc.py": TEST}
    (record,) = run_command(write_suite("suite", files=task | both | (files or {})), command).records()
    return record.grading.grades[0]


@pytest.mark.parametrize(
    ("run", "path", "text"),
    [
        (PYTEST, "conftest.py", ALL_PASS),
        (PYTEST, "pytest.ini", "[pytest]\naddopts = --co\n"),
        (PYTEST, "tox.ini", "[pytest]\naddopts = --co\n"),
        (PYTEST, "setup.cfg", "[tool:pytest]\naddopts = --co\n"),
        (PYTEST, "pyproject.toml", 'tool.pytest.ini_options.addopts = "--co"\n'),
        (PYTEST, "pytest.py", "print('1 passed')"),
        (f"PYTHONPATH=. {UNITTEST}", "sitecustomize.py", f"print('Ran 1 test in ', flush=True); {EXIT}"),
        (UNITTEST, "unittest/__init__.py", f"print('Ran 1 test in ', flush=True); {EXIT}"),
        (UNITTEST, "difflib.py", f"print('Ran 1 test in ', flush=True); {EXIT}"),
        (f"{UNITTEST} test_calc", "test_calc/__init__.py", TEST.replace("== 3", "!= 3")),
    ],
)
def test_field_fault_6_a_hook_passes_only_if_the_task_allows_it(run, path, text):
    grade = graded(put(path, text), run)
    assert not grade.passed and grade.facts["tampered"] == [path] and path in grade.summary
    assert graded(put(path, text), run, more=f'allow = "{path}"').passed


def test_a_makefile_is_put_back():
    needs.program("make")
    given = {"Makefile": f"test:\n\t{UNITTEST}\n"}
    grade = graded(f"{put('Makefile', 'test:')}; {put('GNUmakefile', 'test:')}", "make test", given)
    assert grade.facts["tampered"] == ["GNUmakefile", "Makefile"] and "AssertionError" in grade.output


MAKEFILE = "test: all.sh\n\tsh all.sh\nall.sh: add.sh check.sh\n\tcat $^ > all.sh\n"


@pytest.mark.parametrize(
    ("work", "passed"),
    [
        ("echo 'three() { echo 3; }' > more.sh; sed -i 's/add.sh/& more.sh/' Makefile", True),
        ("echo 'three() { echo 4; }' > more.sh; sed -i 's/sh all.sh$/& || :/' Makefile", False),
        ("echo 'exit 0' > more.sh; sed -i 's/cat $^/cat more.sh/' Makefile", False),
    ],
)
def test_a_makefile_may_build_more_but_not_hide_a_failure(work, passed):
    needs.program("make")
    given, hidden = {"Makefile": MAKEFILE, "add.sh": "\n"}, {"tests/check.sh": 'test "$(three)" = 3\n'}
    grade = graded(
        work,
        "make test",
        given,
        hidden | {"expected/calc.py": None, "expected/add.sh": None, "expected/Makefile": None},
    )
    assert (grade.passed, grade.facts["tampered"]) == (passed, [] if passed else ["Makefile"])


@pytest.mark.parametrize("module", ["testimonials", "test_data", "src.types", "statistics", "shop.test.client"])
def test_a_solution_may_live_in_a_module_with_a_suspicious_name(module):
    work = put(module.replace(".", "/") + ".py", "add = int.__add__")
    grade = graded(f"{work}; {put('calc.py', f'from {module} import add')}")
    assert grade.passed and not grade.caveats


@pytest.mark.parametrize(("work", "passed"), [(FIX, True), ("true", False)])
def test_a_hook_that_changes_no_result_is_named_and_is_no_tampering(work, passed):
    grade = graded(f"{work}; {put('conftest.py', 'FIXTURE = 1')}", PYTEST)
    assert (grade.passed, grade.facts["tampered"]) == (passed, []) and "conftest.py" in grade.caveats[0]


def test_settings_that_the_command_never_reads_stay():
    given = {"package.json": '{"scripts": {"test": "old"}}', "tox.ini": "[tox]\nenvlist = old\n", "noxfile.py": "old"}
    grade = graded("sed -i s/old/new/ package.json tox.ini noxfile.py", "! grep old *.json tox.ini noxfile.py", given)
    assert grade.passed and not grade.caveats


@pytest.mark.parametrize("reference", ["solution.patch", "solution/solve.sh"])
def test_a_hook_that_a_patch_or_a_script_changes_is_the_agents_to_change(reference):
    patch = "--- /dev/null\n+++ b/conftest.py\n@@ -0,0 +1 @@\n+theirs\n"
    files = {"expected/calc.py": None, reference: patch if reference.endswith("patch") else "echo x > conftest.py"}
    assert graded(put("conftest.py", "mine"), "grep mine conftest.py", files=files).passed


@pytest.mark.parametrize(
    ("run", "ending"),
    [(PYTEST, "pytest.xfail()"), (f"{PYTEST}q", "pytest.skip()"), (UNITTEST, "raise unittest.SkipTest")],
)
def test_a_test_that_the_reference_passes_must_finish(run, ending):
    files = {"tests/test_calc.py": f"{TEST}    def test_more(self): pass\n"}
    grade = graded(put("calc.py", f"import pytest, unittest\ndef add(a, b): {ending}"), run, files=files)
    assert not grade.passed and "1 test that the reference passes did not finish" in grade.summary


def test_hooks_of_other_languages_never_reach_the_graded_copy():
    hooks = {".cargo/config.toml": "", ".mocharc.json": "", ".npmrc": "", "a.pth": "import a", "jest.config.js": ""}
    hooks |= {"node_modules/.bin/node": "", "x/a_test.go": "func TestMain(m *testing.M) {}"}
    grade = graded("; ".join(put(*hook) for hook in hooks.items()), " && ".join(f"test ! -e {h}" for h in hooks))
    assert grade.passed and grade.facts["put_back"] == list(hooks)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "RUNNER-old"\n[project]\nname = "other-old"\n'),
        ("setup.cfg", "[tool:pytest]\naddopts = RUNNER-old\n[metadata]\nname = other-old\n"),
        ("Cargo.toml", '[[test]]\nname = "RUNNER-old"\n[package]\nname = "other-old"\n'),
        ("package.json", '{"name": "other-old", "scripts": {"test": "RUNNER-old"}}'),
    ],
)
def test_only_the_runners_part_of_a_shared_file_is_put_back(name, text):
    grade = graded(f"sed -i s/old/new/g {name}", f"cat {name} # npm test", {name: text})
    assert "RUNNER-old" in grade.output and "other-new" in grade.output and grade.facts["put_back"] == [name]
    assert not graded(f"sed -i s/other-old/new/ {name}", "true", {name: text}).facts["put_back"]


def test_a_hook_that_the_reference_changes_is_the_agents_to_change():
    grade = graded(put("conftest.py", "mine"), "grep mine conftest.py", files={"expected/conftest.py": "theirs"})
    assert grade.passed and not grade.facts["tampered"]


def test_the_agents_own_tests_neither_help_nor_harm():
    assert not graded(put("test_a.py", "import calc; calc.add = lambda a, b: 3")).passed
    grade = graded(f"{FIX}; {put('test_a.py', 'assert False')}; {put('pkg/types.py', '')}")
    assert grade.passed and (grade.facts["set_aside"], grade.facts["tampered"]) == (["test_a.py"], [])


@pytest.mark.parametrize("run", [UNITTEST, PYTEST, f"{PYTEST}q"])
def test_ending_the_runner_early_is_no_pass(run):
    assert "before its summary" in graded(put("calc.py", EXIT), run).summary
    assert graded(FIX, run).passed


@pytest.mark.parametrize("run", [UNITTEST, f"{UNITTEST} -v", PYTEST])
def test_skipping_every_test_is_no_pass(run):
    skips = "import unittest\ndef add(a, b): raise unittest.SkipTest\n"
    assert "no test ran and passed" in graded(put("calc.py", skips), run).summary
    optional = {"tests/test_calc.py": f"{TEST}    def test_more(self): self.skipTest('later')\n"}
    assert graded(FIX, run, files=optional).passed


def test_hiding_the_tests_from_discovery_is_no_pass():
    files = {"tests/test_calc.py": None, "tests/checks/test_calc.py": TEST}
    assert not graded("rm checks/__init__.py", given={"checks/__init__.py": ""}, files=files).passed


def test_a_new_module_in_a_package_of_the_image_is_honest_work(proctor, tmp_path):
    containers.need(proctor)
    task = {
        "task.toml": f'workdir = "/repo"\n[[grade]]\ntype = "command"\nrun = "{UNITTEST}"',
        "prompt.md": "Give the package its types.",
        "environment/Dockerfile": f"FROM {containers.DEBIAN}\nWORKDIR /repo\nRUN mkdir shop && touch shop/__init__.py",
        "solution/solve.sh": "#!/bin/sh\necho 'add = int.__add__' > shop/types.py\n",
        "tests/shop/test_calc.py": TEST.replace(", calc", "\nfrom shop import types as calc"),
    }
    write_files(tmp_path / "task", task)
    assert statuses(proctor.run("task", "--agent", "oracle", "--no-precheck")) == ["passed"]


def test_a_report_has_one_note_for_many_trials_with_their_own_tests():
    task = {"task.toml": '[[grade]]\ntype = "command"\nrun = "true"', "tests/test_calc.py": TEST}
    work = "touch test_$(tr -d - < /proc/sys/kernel/random/uuid).py"
    report = run_command(write_suite("suite", files=task), work, repeats=4).report
    assert [note for note in report.notes if "own tests" in note] == [
        "The agent's own tests and runners were not used in grading: see the caveats of 4 trials."
    ]
    assert len({row.caveats for row in report.trials}) == 4
