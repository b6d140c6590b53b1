"""Telling from a shell command and its output that tests ran and failed."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import groupby

_RUNNER = re.compile(
    r"(pytest(-3)?|py\.test|unittest|tox|nox|\S*runtests\.py|(go|cargo) test|(npm|yarn|pnpm) (run )?test(:\S+)?"
    r"|jest|make( \S+)*? (test|check))( |$)"
)
_MENTION = re.compile(
    r"\b(pytest|py\.test|tox|nox|(go|cargo)\s+test|(npm|yarn|pnpm)\s+(run\s+)?test|make\s+(test|check)|bin/test)\b"
    r"|\bjest\b|-m\s+unittest\b|runtests\.py\b"
)
# Any program may launch a runner, so the list is of the words after which a runner is only a name.
_NAMING = re.compile(
    r"cat|head|tail|less|more|nl|wc|[ef]?grep|rg|ag|sed|awk|diff|ls|tree|find|stat|file|test|\[\[?|echo|printf|man"
    r"|which|whereis|type|hash|cd|cp|mv|rm|ln|mkdir|touch|chmod|tee|git|apply_patch|import|from|#.*"
    r"|pip[\d.]*|apt(-\w+)?|(un)?install|i|add|remove|show|list|search"
)
_NAMING_OPTIONS = frozenset({"--with", "--extra", "--group", "--name", "-n"})
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?^\s*\2$", re.DOTALL | re.MULTILINE)
_OPERATORS = "|&;()\n"
_LONGEST_COMMAND = 20_000
_LONGEST_LINE = 500
_RUNNER_WORDS = 20

_COUNT = r"[1-9]\d* (failed|errors?)\b"
_FAILURE_LINE = re.compile(
    rf"=+ (.*\s)?{_COUNT}.*=$|{_COUNT}.* in [\d.]+s|FAILED \((failures|errors)=[1-9]|ERROR collecting"
    r"|Interrupted: [1-9]\d* errors? during collection|--- FAIL: |FAIL\s+\S+\s+[\d.]+s$|test result: FAILED\."
    rf"|Test(s| Suites): +{_COUNT}"
)
_EXIT_CODE = re.compile(
    r"\[exit code: -?[1-9]\d*\]\s*\Z|^((Process|Command) exited with code|Exit [Cc]ode:?) -?[1-9]", re.MULTILINE
)
# Codex's scripts often print a command's whole result as JSON.
_QUOTED_OUTPUT = re.compile(r'"output": ?("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TEST_PATH = re.compile(r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_[^/]*|conftest\.py)$|[._](test|spec)\.\w+$")


def is_test_file(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def runs_tests(command: str) -> bool:
    """Say whether a command starts a test runner. Only naming one, as `cat tox.ini` does, is not enough."""
    return any(map(_starts_runner, _simple_commands(command)))


def is_failed_run(command: str, output: str, *, call_failed: bool) -> bool:
    """Say whether a command ran tests that failed.

    It must mention a runner and print a summary of failures, or start only a runner and exit with an error.
    """
    starts = runs_tests(command)
    if not (starts or _MENTION.search(command)):
        return False
    lines = _COLOUR.sub("", unquoted(output)).splitlines()
    if any(_FAILURE_LINE.match(line[:_LONGEST_LINE].rstrip()) for line in lines):
        return True
    # The exit code of a pipeline or a list may be that of another program.
    is_alone = not re.search(r"[|;\n]|&&", command.strip())
    return starts and is_alone and (call_failed or bool(_EXIT_CODE.search(output)))


def unquoted(result: str) -> str:
    """Return a tool's result with any output that it quotes as JSON on lines of its own."""
    return _QUOTED_OUTPUT.sub(lambda found: f"\n{json.loads(found[1], strict=False)}\n", result)


def _simple_commands(command: str) -> Iterator[list[str]]:
    text = _HERE_DOCUMENT.sub(r"\3", command[:_LONGEST_COMMAND]).replace("\\\n", " ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        words = text.split()
    for is_operator, group in groupby(words, lambda word: not word.strip(_OPERATORS)):
        if not is_operator:
            yield list(group)


def _starts_runner(words: list[str]) -> bool:
    for index, word in enumerate(words):
        program, before = posixpath.basename(word), words[index - 1] if index else ""
        if before in _NAMING_OPTIONS or words[max(index - 2, 0) : index] == ["command", "-v"]:
            continue
        if re.fullmatch(r"-\w*c", before) and runs_tests(word):
            return True
        is_script = f"/{word}".endswith("/bin/test") and word not in ("/bin/test", "/usr/bin/test")
        if is_script or _RUNNER.match(" ".join([program, *words[index + 1 : index + _RUNNER_WORDS]])):
            return True
        if _NAMING.fullmatch(program):
            return False
    return False
