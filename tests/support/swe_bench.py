"""Rows in SWE-bench's shape, and a small stand-in for their image."""

import difflib
import json
from importlib.util import find_spec

from support import needs
from support.suites import BUGGY, FIXED

OLD_TESTS = (
    "from calc import add\n\ndef test_old():\n    assert add(1, 0) == 1\n\ndef test_unlisted():\n    assert False\n"
)
NEW_TESTS = "from calc import add\n\ndef test_new():\n    assert add(1, 2) == 3\n"
# It prints each result both as `pytest -rA` and as `pytest --verbose` do.
PYTEST = """#!/usr/bin/python3
import glob, runpy, sys
sys.path.insert(0, ".")
failed = False
for file in [word for word in sys.argv[1:] if word.endswith(".py")] or glob.glob("tests/*.py"):
    for name, test in runpy.run_path(file).items():
        if name.startswith("test_"):
            try:
                test()
                status = "PASSED"
            except AssertionError:
                status, failed = "FAILED", True
            if open("setup.cfg").read() == "report\\n":
                print(f"{file}::{name} {status}" if "--verbose" in sys.argv else f"{status} {file}::{name}")
sys.exit(failed)
"""


def need_packages():
    needs.unless(None if find_spec("swebench") and find_spec("swesmith") else "swebench is missing: run `make dev`")


def diff(path, before, after):
    head = f"diff --git a/{path} b/{path}\n" + ("" if before else "new file mode 100644\n")
    sides = (before.splitlines(True), after.splitlines(True), f"a/{path}" if before else "/dev/null", f"b/{path}")
    return head + "".join(difflib.unified_diff(*sides))


def row(number=1, **fields):
    return {
        "repo": "pallets/flask",
        "instance_id": f"pallets__flask-{number}",
        "base_commit": "base",
        "patch": diff("calc.py", BUGGY, FIXED),
        "test_patch": diff("tests/test_new.py", "", NEW_TESTS)
        + diff("tests/test_old.py", OLD_TESTS, OLD_TESTS + "#\n"),
        "problem_statement": "add subtracts.\r\nIt should add.",
        "hints_text": "a hint",
        "created_at": "2023-04-14T16:36:54Z",
        "version": "2.3",
        "FAIL_TO_PASS": json.dumps(["tests/test_new.py::test_new"]),
        "PASS_TO_PASS": ["tests/test_old.py::test_old"],
    } | fields


def smith_row(**fields):
    return {
        "instance_id": "lepture__mistune.bf54ef67.func_basic__1",
        "repo": "swesmith/lepture__mistune.bf54ef67",
        "image_name": "swesmith.x86_64.lepture__mistune.bf54ef67",
        "patch": diff("calc.py", FIXED, BUGGY),
        "problem_statement": "add subtracts.",
        "FAIL_TO_PASS": ["tests/test_new.py::test_new"],
        "PASS_TO_PASS": ["tests/test_old.py::test_old"],
    } | fields


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return path
