"""The base class of the command and tests graders. It guards against tampering, and detects a broken grader."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar, NamedTuple

from pydantic import Field

from proctor.core.diffs import fits_patch
from proctor.core.errors import Fault
from proctor.core.facts import GradeFacts
from proctor.core.records import Grade
from proctor.core.task import Step, Task
from proctor.core.text import clip, some, storable
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.core.values import Duration, Settings, Texts
from proctor.graders.base import NO_TRANSCRIPT, Evidence, Grader, Staged
from proctor.graders.command.blame import require_working_grader
from proctor.graders.command.commands import commands_of
from proctor.graders.command.runs import PATCH, TRANSCRIPT, Run, Runs
from proctor.graders.command.tampering import Screen, Screened
from proctor.sandboxes.base import Command

_SHOWN_CHARACTERS = 8000
_TOLD_CHARACTERS = 50_000
_STORED_FILES = 200
_NAMED_FILES = 10


class RunOptions(Settings):
    run: str = Field(pattern=r"\S")
    """The shell command, which runs in a fresh sandbox that holds the agent's work."""
    timeout: Duration = 300
    """The command's time limit. Running past it fails the task."""
    allow: Texts = ()
    """Patterns of test hooks, runner settings and tests that the agent may change, besides the reference's."""


class _Judged(NamedTuple):
    run: Run
    grade: Grade


class RunningGrader(Grader):
    """Runs a command on a copy of the work in a fresh sandbox. A subclass says what a run's verdict is."""

    options: RunOptions
    starts_processes = True
    reads_report: ClassVar[bool] = False

    def reads_transcript(self, task: Task, step: Step) -> bool:
        return commands_of(self.options.run, task.input, step.tests).names(TRANSCRIPT)

    def describe(self) -> str:
        return self.options.run

    @abstractmethod
    async def verdict(self, run: Run, runs: Runs) -> Grade:
        """Return whether a run passes, with its summary and any checks."""

    async def grade(self, evidence: Evidence) -> Grade:
        runs = await self._runs(evidence)
        await offload(partial(_require_whole_record, runs))
        work = await self._screened(runs)

        async def judged(instead: Mapping[str, Blob | None]) -> _Judged:
            run = await runs.of_work(work.set_aside | dict(instead))
            return _Judged(run, await self.verdict(run, runs))

        put_back, tampered = work.hooks, []
        run, grade = await judged(put_back)
        if grade.passed and work.doubtful and (await judged(work.without_other_work | put_back)).grade.passed:
            # The doubtful files pass the tests with no other work, so the work must pass without them.
            without = await judged(put_back | work.doubtful)
            if not without.grade.passed:
                (run, grade), put_back, tampered = without, put_back | work.doubtful, sorted(work.doubtful)
        if not grade.passed:
            await require_working_grader(runs, run)
            if work.hooks and (await judged({})).grade.passed:
                tampered = sorted(put_back)
        facts = GradeFacts(tampered=[*_stored(tampered)], put_back=_stored(sorted(put_back))).stored(
            exit_code=run.finished.exit_code, output_cut=run.finished.cut, set_aside=[*_stored(sorted(work.set_aside))]
        )
        named = f", after putting back {some(_stored(tampered), _NAMED_FILES)}" if tampered else ""
        more = {
            "summary": grade.summary + named,
            "output": clip(storable(run.finished.text), _SHOWN_CHARACTERS),
            "feedback": "" if grade.passed else _feedback(run, grade, self.options.timeout),
            "facts": grade.facts | facts,
            "caveats": (*run.caveats, *_caveats(sorted(put_back), sorted(work.set_aside))),
        }
        return grade.model_copy(update=more)

    @asynccontextmanager
    async def stage(self, evidence: Evidence, grade: Grade | None) -> AsyncIterator[Staged]:
        runs = await self._runs(evidence)
        work = await self._screened(runs)
        # Only runs of the command showed whether the doubtful files had to be put back.
        put_back = GradeFacts.parse(grade.facts if grade else {}).put_back or ()
        doubtful = work.doubtful if any(storable(path) in put_back for path in work.doubtful) else {}
        async with runs.stage_work({**work.set_aside, **work.hooks, **doubtful}) as staged:
            yield staged

    async def _runs(self, evidence: Evidence) -> Runs:
        if not (evidence.changes or evidence.has_all_changes):
            raise Fault("the agent's changes were not stored, so no command can be run on them", retry=False)
        find_commands = partial(commands_of, self.options.run, evidence.task.input, evidence.step.tests)
        return Runs(evidence, await offload(find_commands, evidence.size), self.options.timeout, self.reads_report)

    async def _screened(self, runs: Runs) -> Screened:
        evidence = runs.evidence
        screen = await offload(partial(Screen, evidence, runs.commands, self.options.allow), evidence.size)
        work = await offload(screen.apply, evidence.size)
        if not (work.hooks or work.doubtful or work.set_aside):
            return work
        if runs.has_reference and screen.solved is None:
            screen.solved = await runs.solved_paths()
        markers = [f"{folder}/__init__.py" for folder in screen.searched if folder]
        if markers and evidence.task.environment.image and (work.hooks or work.doubtful):
            # A module inside a package shadows nothing, and only the image knows which of its folders are packages.
            async with evidence.fresh_sandbox() as sandbox:
                listed = await sandbox.run(Command(["ls", "-d", "--", *markers]))
            screen.searched -= {path.removesuffix("/__init__.py") for path in listed.stdout.decode().splitlines()}
        return await offload(screen.apply, evidence.size)


def _require_whole_record(runs: Runs) -> None:
    """Raise `Fault` if the command reads the transcript or the patch, and that file would be incomplete."""
    evidence = runs.evidence
    if not evidence.transcript_so_far.calls and runs.commands.names(TRANSCRIPT):
        raise Fault(f"the command reads ${TRANSCRIPT}, and {NO_TRANSCRIPT}", retry=False)
    if (large := [c.path for c in evidence.changes if not fits_patch(c)]) and runs.commands.names(PATCH):
        raise Fault(f"the command reads ${PATCH}, and {some(large)} is too large to be put in that patch", retry=False)


def _feedback(run: Run, grade: Grade, timeout: float) -> str:
    """Return what the command printed and reported. The summary stays out, as it may quote `last_line`."""
    failed = (f"{check.name} failed: {check.message}" for check in grade.checks if check.status == "failed")
    code = run.finished.exit_code
    ending = f"The tests were stopped after {timeout:g} s." if code is None else f"The exit code was {code}."
    text = "\n".join(filter(None, [run.finished.text.rstrip(), *failed, ending]))
    # A CLI may put its prompt where NUL cannot stand.
    return clip(storable(text).replace("\0", "\ufffd"), _TOLD_CHARACTERS)


def _stored(paths: Sequence[str]) -> list[str]:
    return [storable(path) for path in paths[:_STORED_FILES]]


def _caveats(put_back: Sequence[str], set_aside: Sequence[str]) -> Iterator[str]:
    if put_back:
        yield storable(
            f"Put back before grading, as the agent's version can change how tests run: {some(put_back, _NAMED_FILES)}."
        )
    if set_aside:
        yield storable(f"The agent's own tests and runners were not used in grading: {some(set_aside, _NAMED_FILES)}.")
