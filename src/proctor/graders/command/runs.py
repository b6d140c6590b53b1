"""Running a grader's command in fresh sandboxes: on the agent's work, on the reference, and on the untouched task."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from proctor.core.diffs import git_patch
from proctor.core.errors import Fault, WorkspaceError
from proctor.core.records import Check
from proctor.core.threads import offload
from proctor.core.transcript import Transcript
from proctor.core.trees import Blob, size_of
from proctor.graders.base import Evidence, Staged
from proctor.graders.command.commands import Commands
from proctor.graders.command.results import read_results
from proctor.sandboxes.base import Command, Finished, Sandbox
from proctor.sandboxes.references import solving
from proctor.store import hashes

T = TypeVar("T")

PATCH, TRANSCRIPT = "PROCTOR_PATCH", "PROCTOR_TRANSCRIPT"
_FILES = {PATCH: "proctor-changes.patch", TRANSCRIPT: "proctor-transcript.json"}
"""The files in the sandbox's home that tell a command what the agent did, by the variables that name them."""
_REPORT = "proctor-test-report.xml"
# SIGHUP, SIGINT, SIGKILL and SIGTERM, as a shell gives them. A crash has other signals.
_KILLED = frozenset({129, 130, 137, 143})
_SHOWN_CHARACTERS = 1000


@dataclass(frozen=True)
class Run:
    """The result of one run of the grader's command."""

    finished: Finished
    results: Mapping[str, Check]
    """The tests in its report, by name."""
    caveats: tuple[str, ...]

    @property
    def was_killed(self) -> bool:
        return self.finished.exit_code in _KILLED

    @property
    def passed(self) -> list[str]:
        """The names of the tests that passed, in the report's order."""
        return [name for name, check in self.results.items() if check.status == "passed"]

    @property
    def ending(self) -> str:
        """The end of its output, for an error's message."""
        return self.finished.text.strip()[-_SHOWN_CHARACTERS:]


@dataclass(frozen=True)
class Runs:
    """Runs a grader's command for one grade. Runs without the agent's work are shared by all of the task's trials."""

    evidence: Evidence
    commands: Commands
    timeout: float
    reads_report: bool

    @property
    def has_reference(self) -> bool:
        return all(step.has_reference for step in self.evidence.task.steps[: self.evidence.number + 1])

    async def of_work(self, instead: Mapping[str, Blob | None]) -> Run:
        """Run on the agent's work, with some files replaced."""
        return await self._run(partial(self._restore_with_tests, instead))

    def stage_work(self, instead: Mapping[str, Blob | None]) -> AbstractAsyncContextManager[Staged]:
        """Open the sandbox that `of_work` would run the command in."""
        return self._stage(partial(self._restore_with_tests, instead))

    async def with_steps_solved(self, steps: int) -> Run:
        """Run on the task with the references of its first `steps` steps applied. The result is not cached."""
        return await self._run(partial(self._solve_with_tests, steps))

    async def of_reference(self) -> Run:
        return await self._once("reference", partial(self.with_steps_solved, self._steps))

    async def of_untouched(self) -> Run:
        """Run on the step's starting files. Earlier steps are solved by their references, if they have any."""
        solved = self._steps - 1 if self.has_reference else 0
        return await self._once("untouched", partial(self.with_steps_solved, solved))

    async def solved_paths(self) -> frozenset[str]:
        """Return the paths that the reference changes. For a script, that takes running it."""

        async def by_running() -> frozenset[str]:
            async with self.evidence.fresh_sandbox() as sandbox:
                await self._solve(self._steps, sandbox)
                await sandbox.halt()
                return frozenset(change.path for change in await sandbox.workspace.changes())

        return await self._once("paths", by_running)

    @property
    def _steps(self) -> int:
        return self.evidence.number + 1

    async def _once(self, what: str, make: Callable[[], Awaitable[T]]) -> T:
        @asynccontextmanager
        async def made() -> AsyncIterator[T]:
            yield await make()

        task = hashes.content_hash(self.evidence.task)
        key = (Runs, what, task, self.evidence.number, self.commands.line, self.timeout, self.reads_report)
        return await self.evidence.resources.get(key, made)

    async def _run(self, fill: Callable[[Sandbox], Awaitable[None]]) -> Run:
        """Run the command, and retry once if it was killed, since only a repeated kill is the code's own fault."""
        first = await self._try(fill)
        return await self._try(fill) if first.was_killed else first

    @asynccontextmanager
    async def _stage(self, fill: Callable[[Sandbox], Awaitable[None]]) -> AsyncIterator[Staged]:
        async with self.evidence.fresh_sandbox() as sandbox:
            await fill(sandbox)
            if repaired := list(self.commands.repaired_scripts()):
                await sandbox.workspace.write_many(repaired)
            files = _FILES | ({"PROCTOR_TEST_REPORT": _REPORT} if self.reads_report else {})
            variables = {variable: f"{sandbox.home.path}/{name}" for variable, name in files.items()}
            yield Staged(sandbox, self.commands.line, variables)

    async def _try(self, fill: Callable[[Sandbox], Awaitable[None]]) -> Run:
        async with self._stage(fill) as (sandbox, line, variables, _):
            finished = await sandbox.run(Command.shell(line, variables), timeout=self.timeout)
            report = await _report_in(sandbox) if self.reads_report else b""
        results = await offload(partial(read_results, report), len(report)) if report else {}
        return Run(finished, results, sandbox.caveats)

    async def _restore_with_tests(self, instead: Mapping[str, Blob | None], sandbox: Sandbox) -> None:
        evidence = self.evidence
        await evidence.restore(sandbox, instead, evidence.step.tests)
        await self._tell(sandbox, await offload(lambda: evidence.patch, evidence.size), evidence.transcript_so_far)

    async def _tell(self, sandbox: Sandbox, patch: bytes, transcript: Transcript) -> None:
        """Write the diff and the trajectory where the command finds them."""
        text = await offload(lambda: json.dumps(self.evidence.trajectory(transcript), ensure_ascii=False))
        trajectory = text.encode(errors="backslashreplace")
        await sandbox.home.write_many([(_FILES[PATCH], Blob(patch)), (_FILES[TRANSCRIPT], Blob(trajectory))])

    async def _solve_with_tests(self, steps: int, sandbox: Sandbox) -> None:
        await self._solve(steps, sandbox)
        changes = await sandbox.workspace.changes() if self.commands.names(PATCH) else ()
        await self._tell(sandbox, await offload(partial(git_patch, changes), size_of(*changes)), Transcript(()))
        if tests := self.evidence.step.tests:
            await sandbox.workspace.write_many(tests.files())

    async def _solve(self, steps: int, sandbox: Sandbox) -> None:
        task = self.evidence.task
        for number, step in enumerate(task.steps[:steps]):
            if step.given:
                await sandbox.workspace.write_many(step.given.files())
            if (changes := await offload(partial(task.reference, number), task.size)) is not None:
                await sandbox.workspace.write_many((change.path, change.after) for change in changes)
                continue
            command, stdin = await solving(sandbox, step)
            finished = await sandbox.run(command, stdin=stdin, timeout=step.timeout)
            if finished.exit_code is None or (finished.exit_code and step.patch):
                said = finished.text.strip()[-_SHOWN_CHARACTERS:]
                raise Fault(f"the task's reference could not be applied: {said or 'it timed out'}", retry=False)


async def _report_in(sandbox: Sandbox) -> bytes:
    try:
        return await sandbox.home.read(_REPORT) or b""
    except WorkspaceError:
        # The agent's code can put anything there, which must not turn its failure into an error.
        return b""
