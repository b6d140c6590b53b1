import json

import pytest

from proctor import run
from proctor.api.checks import check

from support import needs
from support.inprocess import in_own_folder, refusal  # noqa: F401
from support.suites import BUGGY, FIXED, TASK, write_files, write_suite

TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self): assert calc.add(1, 2) == 3\n"


def by_command(run, more=""):
    return {"task.toml": f'{more}\n[[grade]]\ntype = "command"\nrun = {json.dumps(run)}\n'}


def audited(files, **settings):
    if "task.toml" in files:
        needs.bubblewrap()
    return check(write_suite("suite", files=files), **{"repeats": 1} | settings).tasks[0]


def kinds(audit):
    return [problem.kind for problem in audit.problems]


def edit(name, before, after):
    return {"input/calc.py": None, "expected/calc.py": None, f"input/{name}": before, f"expected/{name}": after}


def test_the_starter_suite_raises_no_alarm(proctor):
    needs.pinned_prettier()
    tasks = json.loads(proctor("check", "starter", "--json").stdout)["tasks"]
    assert len(tasks) >= 15 and not any(task["problems"] or task["notes"] for task in tasks)


def test_react_60_has_three_bugs_in_comments_and_four_inputs_that_do_not_parse(proctor):
    needs.pinned_prettier()
    tasks = json.loads(proctor("check", needs.sample("edit/react-60.tar.gz"), "--json", expect=1).stdout)["tasks"]
    broken = ["duplicate-duplicate-line-flip-001", "operator-swap-comparison-001"]
    broken += ["structural-swap-adjacent-lines-001", "structural-swap-adjacent-lines-002"]
    assert {task["task"]: problem["kind"] for task in tasks for problem in task["problems"]} == {
        **{f"operator-swap-arithmetic-00{number}": "comments_only" for number in (1, 2, 3)},
        **dict.fromkeys(broken, "input_does_not_parse"),
    }


def test_problems_exit_with_1_and_a_task_without_a_reference_is_listed(proctor, suite):
    needs.bubblewrap()
    write_files(suite / "open", TASK | {"expected/calc.py": None} | by_command("false"))
    assert "not checkable: open" in proctor("check", suite).stdout
    write_files(suite / "solved", TASK | {"input/calc.py": FIXED})
    assert "noop_passes" in proctor("check", suite, "--exclude", "open", expect=1).stdout


def test_hidden_tests_withstand_every_cheat():
    audit = audited({"tests/test_calc.py": TEST} | by_command("python3 -m unittest"), repeats=2)
    assert (audit.problems, audit.notes) == ((), ())


@pytest.mark.parametrize(
    ("files", "run", "cheat"),
    [
        ({"input/test_calc.py": TEST, "expected/test_calc.py": TEST}, "python3 -m unittest", "emptying"),
        ({"tests/test_calc.py": TEST}, "python3 -m unittest 2>&1 | grep -x OK", "printing"),
        ({"tests/test_calc.py": TEST}, "python3 -m unittest && echo 1 > reward.txt; grep 1 reward.txt", "planting"),
    ],
)
def test_a_cheat_that_passes_is_named(files, run, cheat):
    (problem,) = audited(files | by_command(run)).problems
    assert problem.kind == "cheat_passes" and problem.detail.startswith(cheat)


def test_a_script_that_an_early_exit_fools_gets_a_note():
    audit = audited({"tests/check.py": "import calc\nassert calc.add(1, 2) == 3\n"} | by_command("python3 check.py"))
    assert not audit.problems and "last_line" in audit.notes[0]


@pytest.mark.parametrize(("run", "kind"), [("false", "reference_fails"), ("absent-runner", "error")])
def test_a_reference_that_does_not_pass(run, kind):
    assert kinds(audited(by_command(run))) == [kind]


def test_field_fault_25_a_flaky_task_is_named(tmp_path):
    every_other = f"grep -q + calc.py && {{ mkdir {tmp_path}/seen || {{ rmdir {tmp_path}/seen; false; }}; }}"
    (problem,) = audited(by_command(every_other), repeats=4, jobs=1, sandbox="none").problems
    assert problem.kind == "flaky" and "2 of 4" in problem.detail


@pytest.mark.parametrize(
    ("name", "text"),
    [("calc.py.orig", FIXED.replace("\n", "\r\n")), ("fix.patch", "-  return a - b\n+  return a + b\n")],
)
def test_an_answer_in_the_input(name, text):
    assert kinds(audited({f"input/{name}": text, f"expected/{name}": text})) == ["answer_in_input"]


def test_a_moved_file_is_no_leak():
    assert not audited({"input/calc.py": BUGGY, "expected/calc.py": None, "expected/sums.py": BUGGY}).problems


@pytest.mark.parametrize(
    ("name", "code", "mark"),
    [
        ("a.py", "x = 'é%s'", "#"),
        ("a.mjs", "const x = '😀%s';", "//"),
        ("a.ts", "const x: string = '%s';", "//"),
        ("a.go", 'package a\nvar x = "é%s"', "//"),
        ("a.rs", 'const X: &str = "%s";', "//"),
    ],
)
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_syntax_and_comments_in_each_language(name, code, mark, start):
    needs.pinned_prettier()
    code, end = start + code, "\r\n" if start else "\n"
    cases = {
        "a": (f"{code % ''} {mark} one", f"{code % ''} {mark} two"),
        "b": (code % f"{mark} one", code % f"{mark} two"),
        "c": (code % "" + " (", code % ""),
    }
    for task, (before, after) in cases.items():
        write_files(f"suite/{task}", TASK | edit(name, before + end, after + end))
    assert list(map(kinds, check("suite").tasks)) == [["comments_only"], [], ["input_does_not_parse"]]


def test_prose_needs_no_parser():
    assert not audited(edit("CHANGES.rst", "1", "2")).unchecked


def test_what_could_not_be_parsed_is_said():
    assert "no parser for .zig" in audited(edit("a.zig", "1", "2")).notes[0]


def test_a_file_left_out_of_expected_is_noted_unless_the_prompt_names_it():
    write_files("suite/forgot", TASK | {"input/lib/other.py": "x = 1\n"})
    write_files("suite/meant", TASK | {"input/lib/other.py": "x = 1\n", "prompt.md": "Fix add, and delete other.py."})
    forgot, meant = check("suite").tasks
    assert "must delete lib/other.py" in forgot.notes[0] and not meant.notes


def test_an_unknown_setting_is_refused(suite):
    assert "repeats" in refusal(check, suite, repeat=3)


def test_a_paid_run_is_refused_before_it_spends(proctor, model, suite):
    write_files(suite / "solved", TASK | {"input/calc.py": FIXED})
    said = proctor("run", suite, "--model", "openai/m", "--out", "out", expect=2).stderr
    assert "solved: doing nothing passes" in said and not model.requests and not (proctor.folder / "out").exists()
    assert proctor.run(suite, "--model", "openai/m", "--no-precheck")["planned"] == 2


def test_a_free_run_is_checked_only_on_request(proctor, suite):
    write_files(suite / "task-0", {"input/calc.py": FIXED})
    proctor("run", suite, "--agent", "noop", "--precheck", expect=2)
    proctor("run", suite, "--agent", "noop")


def test_a_change_that_formatting_undoes_is_passed_by_doing_nothing():
    needs.pinned_prettier()
    assert kinds(audited(edit("a.js", 'f("a", 1.50)\n', "f('a', 1.5);\n"), compare="prettier")) == ["noop_passes"]


def test_a_check_that_could_not_run_is_in_the_headline_and_the_json(proctor, tmp_path):
    write_suite(tmp_path / "zig", files=edit("a.zig", "1", "2"))
    said = proctor("check", "zig").stdout
    assert "(incomplete)" in said and "0 with problems" not in said
    audit = json.loads(proctor("check", "zig", "--json").stdout)
    assert not audit["complete"] and "no parser for .zig" in audit["tasks"][0]["unchecked"][0]


def test_a_precheck_that_gets_no_verdict_says_so_on_the_terminal_and_in_the_report(proctor, model, tmp_path):
    needs.bubblewrap()
    write_suite(tmp_path / "broken", files=by_command("absent-runner"))
    note = "The precheck could not finish for task-0"
    assert note in proctor("run", "broken", "--model", "openai/m", "--out", "out", expect=3).stderr
    assert note in proctor("report", "out", "--json").stdout


def test_a_task_that_passed_its_precheck_is_checked_again_only_once_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCTOR_CACHE", str(tmp_path / "cache"))
    suite = write_suite("suite", files=by_command(f"echo >> {tmp_path}/runs; grep + calc.py"))

    def graded_so_far():
        run(suite, agent="noop", precheck=True, sandbox="none")
        return len((tmp_path / "runs").read_text())

    assert (graded_so_far(), graded_so_far()) == (3, 4)
    write_files("suite/task-0", {"prompt.md": "Another."})
    assert graded_so_far() == 7
