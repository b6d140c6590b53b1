"""Grading by a command, run on a copy of the work in a fresh sandbox."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from pydantic import Field

from proctor.core.errors import Fault
from proctor.core.facts import GradeFacts
from proctor.core.records import Grade
from proctor.core.text import clip, storable
from proctor.core.threads import offload
from proctor.core.values import Duration, Settings, Texts
from proctor.graders.base import Evidence, Grader
from proctor.graders.command.tampering import Screen, Screened
from proctor.sandboxes.base import Command, Finished, Sandbox

_NOT_FOUND = 127
_SEPARATORS = frozenset({"&&", "||", "|", ";", "&", "("})
_INSTALLED = re.compile(r"\w[\w.+-]*|/[\w./+-]+")
_SHOWN_CHARACTERS = 8000
_NAMED_FILES = 200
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
_SHELL_COMPLAINT = re.compile(r"^(.+?): (?:line )?\d+: (\S+): (?:command )?not found$", re.MULTILINE)
# After one of these, a missing program may be one that the agent was to write.
_MAY_SUPPLY_PROGRAMS = re.compile(r"\bPATH=|(?:^|[;&|(])\s*(?:\.|source|eval)\s|\binstall\b", re.MULTILINE)


class CommandGraderOptions(Settings):
    run: str = Field(pattern=r"\S")
    timeout: Duration = 300
    last_line: str | None = None
    """What the last line of stdout must be, besides an exit code of 0."""
    allow: Texts = ()
    """Patterns of hooks, runner settings and tests that the agent may change, besides the reference's."""


class CommandGrader(Grader):
    Options = CommandGraderOptions
    options: CommandGraderOptions
    starts_processes = True

    def describe(self) -> str:
        return self.options.run

    async def grade(self, evidence: Evidence) -> Grade:
        async with evidence.fresh_sandbox() as sandbox:
            work = await self._screened(evidence, sandbox)
            kept = {change.path: change.after for change in work.changes}
            all_changes = (*evidence.changes, *evidence.by_products)
            instead = {
                c.path: kept.get(c.path, c.before) for c in all_changes if kept.get(c.path, c.before) is not c.after
            }
            await evidence.restore(sandbox, instead, over=evidence.step.tests)
            finished = await sandbox.run(Command.shell(self.options.run), timeout=self.options.timeout)
            if finished.exit_code == _NOT_FOUND:
                programs = self._needed_programs(evidence, finished)
                await _require_programs(sandbox, await offload(lambda: list(programs), evidence.size))
        problem = self._problem_with(finished)
        tampered, set_aside = ([*map(storable, paths[:_NAMED_FILES])] for paths in (work.tampered, work.set_aside))
        put_back = f", after putting back {clip(', '.join(tampered), 300)}" if tampered else ""
        return Grade(
            grader="command",
            passed=problem is None,
            summary=(problem or "exit code 0") + put_back,
            output=clip(storable(finished.text), _SHOWN_CHARACTERS),
            facts=GradeFacts(tampered=[*tampered]).stored(
                exit_code=finished.exit_code, output_cut=finished.cut, set_aside=[*set_aside]
            ),
            caveats=sandbox.caveats,
        )

    async def _screened(self, evidence: Evidence, sandbox: Sandbox) -> Screened:
        make_screen = partial(Screen, evidence.task, evidence.step, self.options.run, self.options.allow)
        screen = await offload(make_screen, evidence.size)
        work = await offload(partial(screen.apply, (*evidence.changes, *evidence.by_products)), evidence.size)
        if not (work.tampered and evidence.task.environment.image):
            return work
        # A module inside a package shadows nothing, and only the image knows which of its folders are packages.
        markers = [f"{folder}/__init__.py" for folder in screen.searched if folder]
        listed = await sandbox.run(Command(["ls", "-d", "--", *markers]))
        screen.searched -= {path.removesuffix("/__init__.py") for path in listed.stdout.decode().splitlines()}
        return await offload(partial(screen.apply, (*evidence.changes, *evidence.by_products)), evidence.size)

    def _problem_with(self, finished: Finished) -> str | None:
        if finished.exit_code is None:
            return f"no result within {self.options.timeout:g} s"
        if finished.exit_code:
            return f"exit code {finished.exit_code}"
        for ending in (ending for runner, ending in _ENDINGS.items() if runner.fullmatch(self.options.run.strip())):
            if not finished.cut and not ending.search(finished.text):
                return "exit code 0, but the test runner was ended before its summary"
            if _passed_none(finished):
                return "exit code 0, but no test ran and passed"
        # A cut only ever takes the middle of the output, so the last line is whole.
        last = finished.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip()
        if self.options.last_line not in (None, last):
            return f"the last line is {clip(last, 200)!r}, not {self.options.last_line!r}"
        return None

    def _needed_programs(self, evidence: Evidence, finished: Finished) -> Iterator[str]:
        """Those of the command, and those that a shell missed in a script of the task's own."""
        start, *rest = _MAY_SUPPLY_PROGRAMS.split(self.options.run)
        yield from _programs_in(start)
        if rest:
            return
        theirs = {change.path for change in evidence.changes}
        given = evidence.task.input.files() if evidence.task.input else ()
        own = {path: blob for path, blob in given if path not in theirs}
        own.update(evidence.step.tests.files() if evidence.step.tests else ())
        for script, program in _SHELL_COMPLAINT.findall(finished.text):
            if blob := own.get(posixpath.normpath(script)):
                lines = _MAY_SUPPLY_PROGRAMS.split(blob.data.decode(errors="replace"))[0].splitlines()
                if any(program in _programs_in(line) for line in lines):
                    yield program


async def _require_programs(sandbox: Sandbox, programs: list[str]) -> None:
    """The agent's code can exit with 127 too, so a program's absence is checked and not assumed."""
    for program in programs:
        if (await sandbox.run(Command.shell(f"command -v {shlex.quote(program)}"))).exit_code:
            raise Fault(f"the grader's program {program!r} is not in the sandbox. Install it.", retry=False)


def _passed_none(finished: Finished) -> bool:
    return any(_NONE_PASSED.search(stream.decode(errors="replace")) for stream in (finished.stdout, finished.stderr))


def _programs_in(line: str) -> list[str]:
    """The first word of each command in a shell line, but for those that the agent's work may supply."""
    lexer = shlex.shlex(line.replace("\\\n", "").replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        commands = [list(words) for between, words in groupby(lexer, _SEPARATORS.__contains__) if not between]
    except ValueError:
        return []
    firsts = (next((word for word in words if "=" not in word), "") for words in commands)
    return [word for word in firsts if _INSTALLED.fullmatch(word)]
