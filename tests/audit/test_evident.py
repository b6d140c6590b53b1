import pytest

from proctor.api.checks import check
from proctor.checks.evident import is_evidently_sound
from proctor.suites import open_suite

from support.inprocess import in_own_folder  # noqa: F401
from support.suites import BUGGY, FIXED, write_suite


def compared(how):
    return {"task.toml": f'[[grade]]\ntype = "files"\ncompare = "{how}"\n'}


def both(name, text):
    return {f"input/{name}": text, f"expected/{name}": text}


def is_evident(suite):
    reader = open_suite(suite, suite.parent)
    return is_evidently_sound(reader.load(reader.Options()).tasks[0])


@pytest.mark.parametrize(
    "files", [{}, compared("lines"), both(".gitignore", "*.py\n"), both("d/" * 64 + "deep.txt", "x")]
)
def test_a_task_that_is_evidently_sound_is_sound_when_tried(tmp_path, files):
    suite = write_suite(tmp_path / "suite", files=files)
    assert is_evident(suite)
    assert not check(suite).tasks[0].problems


@pytest.mark.parametrize(
    "files",
    [
        {"input/calc.py": FIXED},
        compared("lines") | {"expected/calc.py": BUGGY.replace("\n", "\u00a0\r\n")},
        compared("prettier") | {"input/a.js": 'f("a")\n', "expected/a.js": "f('a');\n", "input/calc.py": FIXED},
        both("d/" * 65 + "deep.txt", "x"),
        {"expected/new.py": "x = 1\n"},
        {"task.toml": "[sizes]\nchanged_files = 1\n", "input/b.txt": "1", "expected/b.txt": "2"},
        {"task.toml": '[[install]]\nsource = "prompt.md"\ntarget = "calc.py"\n'},
        {"task.toml": '[[grade]]\ntype = "files"\n[[grade]]\ntype = "command"\nrun = "false"\n'},
    ],
    ids=["solved", "spaces", "formatting", "too deep", "a new file", "too many", "installed over", "a command"],
)
def test_any_other_task_is_left_to_be_tried(tmp_path, files):
    assert not is_evident(write_suite(tmp_path / "suite", files=files))
