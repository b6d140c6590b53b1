"""Grading by a command's exit code."""

import re
from typing import NamedTuple

from proctor.core.records import Grade
from proctor.core.text import clip, count
from proctor.graders.command.base import RunningGrader, RunOptions
from proctor.graders.command.runs import Run, Runs
from proctor.sandboxes.base import Finished

# What a runner prints once all tests have run. It is only looked for where no shell syntax can hide it.
_PLAIN = r"(?:cd [\w./-]+ && )?(?:\w+=\S+ )*(?:[\w./-]*python[\d.]* (?:-\w )*-m )"
_ENDINGS = {
    re.compile(rf"{_PLAIN}unittest(?: [^|>;&\n]*)?"): re.compile(r"Ran \d+ tests? in "),
    re.compile(rf"{_PLAIN}?pytest(?: [^|>;&\n]*)?"): re.compile(
        r"\d+ (passed|skipped|x\w+ed|tests? collected)|100%\]|(?m:^[.sxX]+$)"
    ),
}
# Runners exit with 0 after these, and the agent's code can bring them about by skipping or by hiding the tests.
_NONE_PASSED = re.compile(
    r"^Ran 0 tests in .*\n\nOK.*\s*\Z|\As+\n-{70}\nRan |\A(?>.* \.\.\. skipped .*\n)+\n-{70}\nRan "
    r"|^=* ?\d+ skipped\b.* in \d.*\s*\Z",
    re.MULTILINE,
)
_PYTEST_SUMMARY = re.compile(r"^=* ?(\d+ \w+(?:, \d+ \w+)*) in \d.*$", re.MULTILINE)
_PYTEST_PROGRESS = re.compile(r"^([.sxX]+) +\[ *\d+%\]$", re.MULTILINE)
_UNITTEST_SUMMARY = re.compile(r"^Ran (\d+) tests? in .*\n\nOK(.*)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class CommandGraderOptions(RunOptions):
    last_line: str | None = None
    """What the last line of standard output must be, in addition to an exit code of 0."""
    trust_exit_code: bool = False
    """Accept exit code 0 even where the output shows that tests were skipped or never ran."""


class CommandGrader(RunningGrader):
    Options = CommandGraderOptions
    options: CommandGraderOptions

    async def verdict(self, run: Run, runs: Runs) -> Grade:
        problem = self._problem_with(run.finished)
        if not (problem or self.options.trust_exit_code):
            problem = self._ended_early(run.finished) or await _unfinished_tests(run, runs)
        return Grade(grader="command", passed=problem is None, summary=problem or "exit code 0")

    def _problem_with(self, finished: Finished) -> str | None:
        if finished.exit_code is None:
            return f"no result within {self.options.timeout:g} s"
        if finished.exit_code:
            return f"exit code {finished.exit_code}"
        # A cut only ever takes the middle of the output, so the last line is whole.
        last = finished.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip()
        if self.options.last_line not in (None, last):
            return f"the last line is {clip(last, 200)!r}, not {self.options.last_line!r}"
        return None

    def _ended_early(self, finished: Finished) -> str | None:
        for ending in (ending for runner, ending in _ENDINGS.items() if runner.fullmatch(self.options.run.strip())):
            if not finished.cut and not ending.search(finished.text):
                return "exit code 0, but the test runner was ended before its summary"
            if _passed_none(finished):
                return "exit code 0, but no test ran and passed"
        return None


class _Counts(NamedTuple):
    passed: int
    unfinished: int
    """The number of tests that were skipped or expected to fail."""


async def _unfinished_tests(run: Run, runs: Runs) -> str | None:
    """Return a problem if tests that the reference passes were skipped or xfailed, which still exits with 0."""
    found = _counts(run.finished)
    if not (found.unfinished and runs.has_reference):
        return None
    wanted = _counts((await runs.of_reference()).finished)
    if found.unfinished <= wanted.unfinished or found.passed >= wanted.passed:
        return None
    return f"exit code 0, but {count(wanted.passed - found.passed, 'test')} that the reference passes did not finish"


def _counts(finished: Finished) -> _Counts:
    """Add up the summaries of pytest and unittest in an output."""
    text = _COLOUR.sub("", finished.text)
    passed = unfinished = 0
    summaries = _PYTEST_SUMMARY.findall(text)
    for number, outcome in re.findall(r"(\d+) (\w+)", " ".join(summaries)):
        passed += int(number[:9]) if outcome in ("passed", "xpassed") else 0
        unfinished += int(number[:9]) if outcome in ("skipped", "xfailed") else 0
    for marks in () if summaries else _PYTEST_PROGRESS.findall(text):
        passed += marks.count(".") + marks.count("X")
        unfinished += marks.count("s") + marks.count("x")
    for ran, others in _UNITTEST_SUMMARY.findall(text):
        left = sum(map(int, re.findall(r"=(\d{1,9})", others)))
        passed += int(ran[:9]) - left
        unfinished += left
    return _Counts(passed, unfinished)


def _passed_none(finished: Finished) -> bool:
    return any(_NONE_PASSED.search(stream.decode(errors="replace")) for stream in (finished.stdout, finished.stderr))
