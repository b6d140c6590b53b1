"""Runs for the tests of the pages. Each function makes one in a folder, and writes its pages to page.html."""

import re
import threading
from collections import Counter

from support.cli import Proctor
from support.model import FIX, Say, ScriptedModel, call, in_turn
from support.suites import TASK, write_files
from support.takeover import LOOK, NO_LIMIT, PAIR

WRONG = call("replace", path="calc.py", old_text="a - b", new_text="a * b")
LONG_TASK = "x" * 123
LONG_MODELS = [f"a-provider-with-a-long-name-{size}-instruct-2026-preview-high-effort" for size in ("small", "large")]


class Pages(Proctor):
    """The command, in a folder whose run is `out`."""

    @property
    def url(self):
        return (self.folder / "page.html").as_uri()

    def make(self, script, *arguments, **options):
        with ScriptedModel(script) as model:
            self.env |= model.env
            self.figures = self.run(*arguments, **options)
        self("report", "out", "--html", "page.html")
        return self


def task_number(request):
    return int(re.search(r"This is task (\d+)", str(request["messages"]))[1])


def numbered(number):
    return TASK | {"prompt.md": f"This is task {number}. Fix add in calc.py.\n"}


def comparison(folder):
    """Three models on 13 tasks, three times. In task-00 only the first model ever fails."""
    asked, lock = Counter(), threading.Lock()

    def script(request):
        if len(request["messages"]) > 2:
            return Say("Done.")
        name, task = request["model"], task_number(request)
        with lock:
            asked[name, task] += 1
            passes = {"ada": 2, "bo": 3 if task == 0 else task % 4, "cy": 3 if task % 3 == 0 else 1}[name]
            return FIX if asked[name, task] <= passes else WRONG if task % 2 else Say("It looks right to me. " * 5)

    for number in range(13):
        write_files(folder / f"suite/{'fix' if number > 6 else 'task'}-{number:02}", numbered(number))
    models = [word for name in ("ada", "bo", "cy") for word in ("--model", f"openai/{name}")]
    return Pages(folder).make(script, "suite", *models, "--repeats", 3, "--tools", "read,replace")


_MATRIX = f"""
suite = "suite"
model = {[f"openai/{name}" for name in LONG_MODELS]}
tools = ["read,replace,write"]
price = {{ input = 1.0, output = 4.0 }}

[factors.rules]
off = {{}}
on = {{ instructions = "AGENTS.md" }}

[[grade]]
type = "behaviour"
name = "read before editing"
required = false
read = "calc.py"
"""
_TESTS = """
grep -q 'a + b' calc.py || failure='<failure message="3 != -1"/>'
{
    echo "<testsuite><testcase classname='calc' name='test_add'>$failure</testcase>"
    for n in 1 2 3 4 5 6; do echo "<testcase classname='calc' name='test_old_$n'/>"; done
    echo "</testsuite>"
} > "$PROCTOR_TEST_REPORT"
"""
_PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"


def matrix(folder):
    """Two factors with long names. One task has tests and a real patch, and one expects three files."""

    def script(request):
        careful = "Read first" in str(request["messages"])
        if task_number(request) == 0:
            notes = call("write", path="NOTES.md", content="Fixed.\n")
            return in_turn(*([LOOK, FIX, notes] if careful else [WRONG]))(request)
        blank = call("replace", path="calc.py", old_text="a - b", new_text="a + b ")
        return in_turn(*([LOOK, FIX] if careful else [blank]))(request)

    tests = f"[[grade]]\ntype = 'tests'\nrun = '''{_TESTS}'''\nfail_to_pass = ['calc::test_add']\n"
    tests += f"pass_to_pass = {[f'calc::test_old_{n}' for n in range(1, 7)]}\n"
    write_files(folder / "suite/real", numbered(0) | {"expected/calc.py": None, "solution.patch": _PATCH})
    write_files(folder / "suite/real", {"task.toml": tests})
    others = {"input/query.sql": "-- old\nSELECT 1;\n", "expected/query.sql": "-- new\nSELECT\u00a01;\n"}
    write_files(folder / "suite" / LONG_TASK, numbered(1) | others)
    write_files(folder, {"experiment.toml": _MATRIX, "AGENTS.md": "Read first.\n"})
    return Pages(folder).make(script, "experiment.toml")


def takeover(folder):
    """The student passes task 0, gives up on task 1, and loops in tasks 2 and 3. The teacher fails task 3."""

    def script(request):
        task, said = task_number(request), str(request["messages"])
        if request["model"] == "teacher":
            return Say("Mended.") if "Edited" in said else WRONG if task == 3 else FIX
        return in_turn(*[[FIX], [Say("Nothing is wrong.")], [LOOK] * 4, [LOOK] * 4][task])(request)

    for number in range(4):
        write_files(folder / f"suite/task-{number}", numbered(number))
    flags = *PAIR, *NO_LIMIT, "--tools", "read,replace", "--set", "triggers=loop,no_change"
    return Pages(folder).make(script, "suite", *flags)


def long_trial(folder, calls):
    """One trial, in which the read of turn 7 and the last read fail."""
    reads = [call("read", path="gone.py" if turn in (7, calls) else "calc.py") for turn in range(1, calls + 1)]
    write_files(folder / "suite/long", TASK)
    flags = "--model", "openai/m", "--tools", "read,replace", "--max-turns", calls + 5
    return Pages(folder).make(in_turn(*reads, FIX), "suite", *flags)
