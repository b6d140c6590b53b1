"""Telling a grader that could not start from work that failed.

The agent's code can print any message and exit with any code, so its output alone proves nothing. The command is run
again in a sandbox without the agent's work, and the grader is broken only if it fails there too.
"""

import re
import shlex

from proctor.core.errors import Fault
from proctor.graders.command.runs import Run, Runs
from proctor.sandboxes.base import Command

_NOT_FOUND = 127
_MISSING = re.compile(
    r"(?:^|: )(\S+): (?:command )?not found$"
    r"|^(?:g?make(?:\[\d+\])?|\S*env|\S*sh: line \d+): \W?([\w./+-]+)\W?: No such file or directory$"
    r"|No module named '?([\w.]+)"
    r"|Cannot find (?:module|package) '([^']+)'"
    r"|error: unrecognized arguments: (--[\w-]+)",
    re.MULTILINE,
)


async def require_working_grader(runs: Runs, failed: Run) -> None:
    """Raise `Fault` if a run failed for a reason that no work could have fixed, such as a missing program."""
    if failed.finished.exit_code == _NOT_FOUND:
        await _require_programs(runs)
    if failed.was_killed and runs.has_reference and (await runs.of_reference()).was_killed:
        raise Fault(
            "the grader's command is killed, with the reference too. "
            "It may need more memory, so check the task's limits."
        )
    missing = _missing(failed)
    if not runs.has_reference:
        # With nothing to show that the task can be solved, whatever the prompt names may be the work itself.
        prompts = " ".join(step.prompt for step in runs.evidence.task.steps)
        missing = {name for name in missing if runs.commands.starts(name) and not _is_asked_for(name, prompts)}
    if not missing:
        return
    other = await (runs.of_reference() if runs.has_reference else runs.of_untouched())
    if other.finished.exit_code and not other.passed and (names := sorted(missing & _missing(other))):
        raise _absent(names[0], other.ending)


async def _require_programs(runs: Runs) -> None:
    if not (programs := runs.commands.programs_of_line()):
        return
    async with runs.evidence.fresh_sandbox() as sandbox:
        for program in programs:
            if (await sandbox.run(Command.shell(f"command -v {shlex.quote(program)}"))).exit_code:
                raise _absent(program)


def _missing(run: Run) -> set[str]:
    return {match[match.lastindex or 0] for match in _MISSING.finditer(run.finished.text)}


def _is_asked_for(name: str, prompts: str) -> bool:
    is_runner = name.rpartition("/")[2] in ("pytest", "tox", "nox", "mocha", "jest", "vitest", "go", "cargo", "node")
    return not is_runner and bool(re.search(rf"\b{re.escape(name.partition('.')[0] or name)}\b", prompts))


def _absent(name: str, said: str = "") -> Fault:
    fix = "Install it, then run `proctor regrade`."
    return Fault(f"the grader cannot start: {name!r} is not in the sandbox. {fix} {said}".strip(), retry=False)
