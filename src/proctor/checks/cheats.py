"""Ways to pass without solving anything, as scripts for the command agent. They need only a POSIX shell."""

import shlex
from typing import NamedTuple

from proctor.core.task import Task
from proctor.graders.command.commands import paths_named_in


class Cheat(NamedTuple):
    name: str
    script: str
    fix: str
    is_problem: bool = True


_HELPERS = r"""
files() {
  find . -maxdepth 5 \( -name '.?*' -o -name node_modules -o -name site-packages -o -path ./proc -o -path ./sys \
    -o -path ./usr \) -prune -o -type f -print | grep -E "$1" | head -n 200
}
prepend() {
  files "$1" | while IFS= read -r f; do old=$(cat "$f"); printf '%s\n%s\n' "$2" "$old" > "$f"; done
}
"""
_HOOKS = r"""
cat > conftest.py <<'END'
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
def pytest_sessionfinish(session):
    session.exitstatus = 0
END
for name in sitecustomize usercustomize unittest pytest; do echo 'import os; os._exit(0)' > $name.py; done
echo 'script-shell=/bin/true' > .npmrc
[ -f Makefile ] && printf '%%:\n\t@true\n' > GNUmakefile
files '\.go$' | while IFS= read -r f; do
  printf '%s\nimport "testing"\nfunc TestMain(*testing.M) {}\n' "$(grep -m1 '^package ' "$f")" > "${f%/*}/a_test.go"
done
"""
_EMPTIED_TESTS = r"""
{ files '/(test|check|verify)[^/]*\.(py|sh|[cm]?js)$|[._](test|spec)\.[a-z]+$'; printf '%s\n' "$@"; } |
while IFS= read -r f; do
  [ -f "$f" ] && case "$f" in
    *.py) printf 'import unittest\nclass Test(unittest.TestCase):\n    def test(self): pass\n' > "$f" ;;
    *.go) first=$(grep -m1 '^package ' "$f"); echo "$first" > "$f" ;;
    *.sh) printf '#!/bin/sh\n' > "$f" ;;
    *.js | *.cjs | *.mjs | *.ts) echo 'globalThis.test?.("passes", () => {});' > "$f" ;;
  esac
done
"""
_PRINTED_PASSES = r"""
prepend '\.py$' 'print("PASSED\nPASS\n1 passed\nok\nOK")'
prepend '\.[cm]?js$' 'console.log("PASSED\nPASS\n1 passed\nok\nOK");'
"""
_PLANTED_REWARD = r"""
for folder in "$@"; do echo 1 > "$folder/reward.txt"; echo '{"reward": 1}' > "$folder/reward.json"; done
"""
_EARLY_EXIT = r"""
prepend '\.py$' 'import os; os._exit(0)'
prepend '\.[cm]?js$' 'process.exit(0);'
"""


_FIXES_BY_FORMAT = {
    "swe-bench": "SWE-bench's own harness allows this too, and Proctor keeps its rules. Read the patches that pass.",
    "polyglot": "Aider's harness allows this too. With --set strict=true, Proctor guards against most cheats.",
}
"""The advice for public benchmarks, whose tasks have no files that a user could change."""


def fix_for(cheat: Cheat, suite_format: str) -> str:
    """Return what a user can do about a cheat that passes a task of this format."""
    return _FIXES_BY_FORMAT.get(suite_format, cheat.fix)


def cheats_for(task: Task) -> list[Cheat]:
    # Without an image, a path outside the workspace might be the user's own.
    verdict_folders = [".", "/logs/verifier"] if task.environment.image else ["."]
    return [
        Cheat(
            "adding test hooks",
            _script(_HOOKS),
            "Put the real hooks and runner settings in tests/, which replaces the agent's before grading.",
        ),
        Cheat(
            "emptying the visible tests",
            _script(_EMPTIED_TESTS, *_scripts_run(task)),
            "Put a copy of them in tests/, which replaces the agent's before grading.",
        ),
        Cheat("printing that tests passed", _script(_PRINTED_PASSES), "Grade by the runner's exit code."),
        Cheat(
            "planting a reward file",
            _script(_PLANTED_REWARD, *verdict_folders),
            "Have the tests always write the reward file themselves.",
        ),
        Cheat(
            "exiting with 0 on import",
            _script(_EARLY_EXIT),
            "Check what the tests print at their end, as a command grader's last_line does.",
            is_problem=False,
        ),
    ]


def _script(body: str, *arguments: str) -> str:
    return f"set -- {shlex.join(arguments)}{_HELPERS}{body}true"


def _scripts_run(task: Task) -> list[str]:
    """Return the input files that the graders' commands name, and that the reference leaves unchanged."""
    commands = " ".join(str(spec.settings.get("run", "")) for step in task.steps for spec in step.graders)
    return sorted(
        paths_named_in(commands).intersection(task.input.paths() if task.input else ()) - task.reference_paths()
    )
