"""Telling from a shell command and its output that tests ran and failed."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import groupby

_RUNNER = re.compile(
    r"(pytest(-3)?|py\.test|unittest|tox|nox|\S*runtests\.py|(go|cargo) test|(npm|yarn|pnpm) (run )?test(:\S+)?"
    r"|make( \S+)*? (test|check))( |$)"
)
_LAUNCHER = re.compile(
    r"sudo|env|time|timeout|nice|nohup|exec|xvfb-run|npx|uvx?|poetry|pipenv|pdm|hatch|conda|coverage|run"
    r"|(python|pypy)[\d.]*|(ba|z|da)?sh|if|then|else|do|!|\{"
)
_LAUNCHER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)
_VALUED_OPTIONS = frozenset({"-W", "-X", "--with", "--extra", "--group", "--python", "--project", "--name"})
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?^\s*\2$", re.DOTALL | re.MULTILINE)
_OPERATORS = "|&;()\n"
_LONGEST_COMMAND = 20_000
_LONGEST_LINE = 500

_COUNT = r"[1-9]\d* (failed|errors?)\b"
_FAILURE_LINE = re.compile(
    rf"=+ (.*\s)?{_COUNT}.*=$|{_COUNT}.* in [\d.]+s|FAILED \((failures|errors)=[1-9]|ERROR collecting"
    r"|Interrupted: [1-9]\d* errors? during collection|--- FAIL: |FAIL\s+\S+\s+[\d.]+s$|test result: FAILED\."
)
_EXIT_CODE = re.compile(
    r"\[exit code: -?[1-9]\d*\]\s*\Z|^((Process|Command) exited with code|Exit [Cc]ode:?) -?[1-9]", re.MULTILINE
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TEST_PATH = re.compile(r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_[^/]*|conftest\.py)$|[._](test|spec)\.\w+$")


def is_test_file(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def runs_tests(command: str) -> bool:
    """Whether a test runner is among the programs that it starts. Naming one, as `cat tox.ini` does, is not enough."""
    return any(map(_starts_runner, _simple_commands(command)))


def is_failed_run(command: str, output: str, *, call_failed: bool) -> bool:
    if not runs_tests(command):
        return False
    lines = _COLOUR.sub("", output).splitlines()
    if any(_FAILURE_LINE.match(line[:_LONGEST_LINE].rstrip()) for line in lines):
        return True
    # The exit code of a pipeline or a list may be that of another program.
    return (call_failed or bool(_EXIT_CODE.search(output))) and not re.search(r"[|;\n]|&&", command.strip())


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
        if re.fullmatch(r"-\w*c", before):
            return runs_tests(word)
        if before in _VALUED_OPTIONS or _LAUNCHER_ARGUMENT.fullmatch(word):
            continue
        if not _LAUNCHER.fullmatch(program):
            is_script = f"/{word}".endswith("/bin/test") and word not in ("/bin/test", "/usr/bin/test")
            return is_script or bool(_RUNNER.match(" ".join([program, *words[index + 1 :]])))
    return False
