"""A program that asks the `swebench` and `swesmith` packages for test scripts, and has them parse logs.

It reads one JSON request and prints one answer. It has a process of its own because importing those packages loads a
`.env` file into the environment, and takes seconds for libraries that reach GitHub, the Hub, Modal and Docker.
None of those is needed here, so each is replaced by an inert object, and need not be installed.
"""

import json
import shlex
import sys
from importlib import import_module, metadata, util
from typing import Any
from unittest.mock import MagicMock

Json = dict[str, Any]

_UNUSED_LIBRARIES = (
    *("datasets", "docker", "docker.models.containers", "dotenv", "ghapi", "ghapi.all"),
    *("requests", "tqdm", "unidiff"),
)
_START, _END = ": '>>>>> Start Test Output'", ": '>>>>> End Test Output'"
_HEAD = ("#!/bin/bash", "set -uxo pipefail")
_RELEASE = "needs swebench {0}, and another release is installed. Run: pip install 'swebench=={0}.*'"
_SECONDS = 1800
# Version 4 resets the whole tree if the test patch only adds files, and leaves an added file in the patch's way.
_RESET = """for way in '' --reverse; do git apply --numstat -z $way /tmp/test.patch; done |
while IFS=$'\\t' read -r -d '' _ _ file; do
    git checkout -q {0} -- "$file" || git checkout -q HEAD -- "$file" || rm -rf -- "$file"
done 2>/dev/null"""


class Unusable(Exception):
    """A row that the installed packages cannot grade."""


def recipe(row: Json) -> Json:
    """Return a row's test script, log parser and timeout, or the `problem` that keeps it from being graded."""
    try:
        return _smith(row) if row["is_smith"] else _complete(row) if row["eval_script"] else _looked_up(row)
    except Unusable as problem:
        return {"problem": str(problem)}


def parse(request: Json) -> Json:
    """Return each test's status in a log, and whether anything shows that tests ran."""
    log, name = request["log"], request["parser"]
    parser = _profile(name).log_parser if request["is_smith"] else lambda text: _parser(name)(text, None)
    between = log.split(">>>>> Start Test Output")[1].split(">>>>> End Test Output")[0]
    statuses = parser(between) or parser(log)
    signs = None if _is_release(4) else import_module("swebench.harness.grading").SUITE_RAN
    package = "swesmith" if request["is_smith"] else "swebench"
    has_run = bool(statuses or (signs and signs.search(log)))
    return {"statuses": statuses, "has_run": has_run, "parsed_by": f"{package} {metadata.version(package)}"}


def _looked_up(row: Json) -> Json:
    """Return the recipe for a row without an `eval_script`, from the tables of swebench 4."""
    if not _is_release(4):
        raise Unusable("it has no eval_script, so it " + _RELEASE.format(4))
    repo, version = row["repo"], row["version"]
    specs = import_module("swebench.harness.constants.python").MAP_REPO_VERSION_TO_SPECS_PY.get(repo, {})
    if version not in specs:
        raise Unusable(f"it has no eval_script, and swebench has no Python test command for {repo} {version!r}.")
    make = import_module("swebench.harness.test_spec.python").make_eval_script_list_py
    lines = make(row, specs[version], "testbed", "/testbed", row["base_commit"], row["test_patch"])
    reset = _RESET.format(row["base_commit"])
    lines = [reset if line.startswith(f"git checkout {row['base_commit']}") else line for line in lines]
    parser = import_module("swebench.harness.log_parsers").MAP_REPO_TO_PARSER[repo].__name__
    return {"script": _script([*_HEAD, *lines]), "parser": parser, "timeout": _SECONDS}


def _complete(row: Json) -> Json:
    """Return the recipe for a row that has its own `eval_script`."""
    parser = _parser(row["log_parser"])
    if _is_release(4):
        # Version 4 cuts these ids at the space, and cannot tell a silent pass from tests that never ran.
        has_spaces = any(" " in name for name in (*row["FAIL_TO_PASS"], *row["PASS_TO_PASS"]))
        is_cut = parser is _parser("parse_log_pytest_v2") and has_spaces
        if is_cut or not parser or row["eval_type"] == "fail_only":
            raise Unusable("parsing its log " + _RELEASE.format(5))
    if not parser:
        raise Unusable(f"swebench has no log_parser called {row['log_parser']!r}.")
    lines = [line for line in row["eval_script"].strip().split("\n") if line not in _HEAD]
    return {"script": _script([*_HEAD, *lines]), "parser": row["log_parser"], "timeout": _SECONDS}


def _smith(row: Json) -> Json:
    profile = _profile(row["repo"])
    try:
        command, files = profile.get_test_cmd(row)[0], sorted(set().union(*profile.get_test_files(row)))
    except AssertionError:
        raise Unusable(f"its id does not start with {profile.repo_name}, as swesmith requires.") from None
    if command.endswith(" -k"):
        raise Unusable(f"swesmith's test command for {row['repo']} is incomplete.")
    # A branch's last commit removes the failing tests.
    source = "HEAD" if row["base_commit"] else "HEAD~1"
    restore = f'for file in {shlex.join(files)}; do git checkout -q {source} -- "$file"; done'
    script = "\n".join([*_HEAD, "cd /testbed", restore, _START, command, _END, ""])
    return {"script": script, "parser": row["repo"], "timeout": profile.timeout}


def _script(lines: list[str]) -> str:
    """Join a script's lines, and have it print the test command's exit code as version 5 does."""
    end = next((at for at, line in enumerate(lines) if ">>>>> End Test Output" in line), None)
    if end is not None:
        lines = [
            *lines[:end],
            "tests_ended=$?",
            lines[end],
            'echo ">>>>> Test Exit Code: $tests_ended"',
            *lines[end + 1 :],
        ]
    return "\n".join([*lines, ""])


def _parser(name: str) -> Any:
    parsers = import_module("swebench.harness.log_parsers")
    if not _is_release(4):
        return parsers.PARSER_REGISTRY.get(name)
    # Version 5 has rewritten the parsers of several other languages.
    return getattr(parsers.python, name, None) if name.startswith("parse_log_") else None


def _profile(repo: str) -> Any:
    if not _is_release(4):
        raise Unusable("swesmith " + _RELEASE.format(4))
    if not util.find_spec("swesmith"):
        raise Unusable("it needs the swesmith package. Run: pip install swesmith")
    # The other languages' profiles clone the repository to find a test's file.
    _skip_init("swesmith.profiles")
    known = import_module("swesmith.profiles.python").registry
    if repo not in known.data:
        raise Unusable(f"swesmith has no Python profile for {repo}.")
    return known.get(repo)


def _is_release(major: int) -> bool:
    return _version.startswith(f"{major}.")


def _skip_init(package: str) -> None:
    """Let a package's modules be imported without its `__init__`, which imports all of them."""
    if package not in sys.modules and (spec := util.find_spec(package)):
        sys.modules[package] = util.module_from_spec(spec)


if __name__ == "__main__":
    _version, asked = metadata.version("swebench"), json.load(sys.stdin)
    sys.modules.update({name: MagicMock() for name in _UNUSED_LIBRARIES})
    _skip_init("swebench")
    _skip_init("swebench.harness")
    answers, sys.stdout = sys.stdout, sys.stderr
    json.dump([recipe(row) for row in asked["rows"]] if "rows" in asked else parse(asked), answers)
