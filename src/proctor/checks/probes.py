"""The checks that run a task: ordinary trials of the reference, of doing nothing and of cheats."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from proctor.checks.cheats import Cheat, cheats_for, fix_for
from proctor.core.audit import Finding, Problem, Unchecked
from proctor.core.errors import RunStopped
from proctor.core.manifest import RunRequest
from proctor.core.records import TrialRecord
from proctor.core.task import GraderSpec, Step, Suite, Task
from proctor.core.text import clip
from proctor.core.trees import Change
from proctor.core.variant import Variant
from proctor.core.watcher import Watcher
from proctor.graders import compares_files, grader_for, prettier
from proctor.planning.loading import compared_as
from proctor.planning.plan import Planner
from proctor.planning.settings import RunSettings
from proctor.runner.scheduler import Scheduler
from proctor.store.directory import RunDirectory

_ORACLE = Variant(name="reference", agent="oracle")
_NOOP = Variant(name="nothing", agent="noop")
_SHOWN_CHARACTERS = 300

Records = Mapping[str, TrialRecord]
"""One task's trials, by variant."""


@dataclass(frozen=True)
class Prober:
    """Tries tasks with agents whose right verdicts are known."""

    request: RunRequest
    settings: RunSettings
    planner: Planner
    repeats: int = 1
    cheats: bool = False

    async def probe(self, suite: Suite, watcher: Watcher) -> dict[str, list[Finding]]:
        """Return each task's problems and notes."""
        suite = suite.model_copy(
            update={"tasks": tuple(_graded_by(t, lambda spec, _: spec.is_required) or t for t in suite.tasks)}
        )
        tasks = [without_needless_formatting(task) for task in map(_without_judges, suite.tasks) if task]
        records = await self._run(suite.model_copy(update={"tasks": tuple(tasks)}), watcher) if tasks else {}
        found = {task.id: list(self._findings(task, records[task.id], suite.format)) for task in tasks}
        for task in suite.tasks:
            if _without_judges(task) is not task:
                found.setdefault(task.id, []).append(_judge_note(task))
        return found

    async def _run(self, suite: Suite, watcher: Watcher) -> dict[str, dict[str, TrialRecord]]:
        variants: dict[str, Variant] = {}
        assigned: defaultdict[str, list[Task]] = defaultdict(list)
        for task in suite.tasks:
            for variant in self._variants(task):
                variants[variant.name] = variant
                assigned[variant.name].append(task)
        # Trials that fight for a core would time out, and a retry would hide a flaky grader.
        jobs = min(self.settings.jobs, max(os.cpu_count() or 1, 2))
        settings = RunSettings.model_construct(
            suite=self.settings.suite, sandbox=self.settings.sandbox, jobs=jobs, retries=0, workers=1
        )
        pairs = [(variants[name], tasks) for name, tasks in assigned.items()]
        plan, scratch = self.planner.assemble(self.request, settings, suite, pairs), self.planner.scratch
        # With an id of its own, it never takes the sandboxes of a session's other trials for orphans.
        plan = replace(plan, manifest=plan.manifest.model_copy(update={"id": f"{plan.manifest.id}-check"}))
        directory = RunDirectory(Path(tempfile.mkdtemp(dir=scratch)))
        directory.write_manifest(plan.manifest)
        watcher.begin(plan.manifest, directory.path)
        async with AsyncExitStack() as stack:
            scheduler = Scheduler(plan, directory, scratch, stack)
            if stopped := await scheduler.run(plan, plan.manifest.trials(), watcher):
                raise RunStopped(stopped)
        records: defaultdict[str, dict[str, TrialRecord]] = defaultdict(dict)
        for record in directory.records():
            records[record.task][record.variant] = record
        return records

    def _variants(self, task: Task) -> list[Variant]:
        return [*self._references(task), _NOOP, *map(_cheater, self._cheats(task))]

    def _references(self, task: Task) -> list[Variant]:
        # Writing files and comparing them comes out the same every time.
        steady = all(step.expected and all(map(compares_files, step.graders)) for step in task.steps)
        times = 0 if not task.has_reference else 1 if steady else self.repeats
        return [_ORACLE.model_copy(update={"name": f"reference-{number}"}) for number in range(times)]

    def _cheats(self, task: Task) -> list[Cheat]:
        # Where the files must match, only the answer passes.
        compared = any(compares_files(spec) for step in task.steps for spec in step.graders)
        return cheats_for(task) if self.cheats and not compared else []

    def _findings(self, task: Task, records: Records, suite_format: str) -> Iterator[Finding]:
        references = [records[variant.name] for variant in self._references(task)]
        yield from _of_reference(references)
        nothing = records[_NOOP.name]
        steps = nothing.grading.steps if nothing.grading else ()
        if free := [step.name for step in steps if step.status == "passed"]:
            where = f" {', '.join(free)}" if len(steps) > 1 else ""
            yield Problem(kind="noop_passes", detail=f"doing nothing passes{where}")
        elif nothing.status == "error":
            if not any(record.status == "error" for record in references):
                yield Problem(kind="error", detail=f"doing nothing gets no verdict: {_why(nothing)}")
        else:
            for cheat in self._cheats(task):
                yield from _of_cheat(cheat, records[_cheater(cheat).name], suite_format)
        gradings = (record.grading for record in (*references, nothing) if record.grading)
        yield from (caveat for grading in gradings for grade in grading.grades for caveat in grade.caveats)


def _judge_note(task: Task) -> Unchecked:
    only = "" if _without_judges(task) else " No other grader decides, so no trial was run."
    if any(grader_for(spec).models for step in task.steps for spec in step.graders):
        return Unchecked(detail=f"The judge was not asked, as it needs a model.{only}")
    return Unchecked(detail=f"The agent's behaviour was not graded, as a reference has no transcript.{only}")


def _without_judges(task: Task) -> Task | None:
    """Return the task without graders that call a model or read a transcript, or None if a step would have none."""
    return _graded_by(
        task, lambda spec, step: not ((grader := grader_for(spec)).models or grader.reads_transcript(task, step))
    )


def _graded_by(task: Task, keeps: Callable[[GraderSpec, Step], bool]) -> Task | None:
    """Return the task with only the graders that `keeps` accepts, or None if a step would have none."""
    graders = [tuple(spec for spec in step.graders if keeps(spec, step)) for step in task.steps]
    if graders == [step.graders for step in task.steps]:
        return task
    steps = tuple(step.model_copy(update={"graders": kept}) for step, kept in zip(task.steps, graders, strict=True))
    return task.model_copy(update={"steps": steps}) if all(graders) else None


def without_needless_formatting(task: Task) -> Task:
    """Return a task that compares lines and skips Prettier, if that can change no verdict.

    Formatting takes most of a check's time.
    """

    def differs(change: Change) -> bool:
        before, after = change.before, change.after
        return not before or not after or prettier.surely_differ(change.path, before.data, after.data)

    plain = all(any(map(differs, task.reference(step) or ())) for step in range(len(task.steps)))
    return compared_as(task, "lines") if plain and _only_formatted(task) else task


def _only_formatted(task: Task) -> bool:
    comparisons = {spec.settings.get("compare") for step in task.steps for spec in step.graders if compares_files(spec)}
    return comparisons == {"prettier"}


def _cheater(cheat: Cheat) -> Variant:
    # Tasks share a variant when they get the same script.
    name = f"{cheat.name} {hash(cheat.script):x}"
    return Variant(name=name, agent="command", tries=1, options={"command": cheat.script})


def _of_reference(records: Sequence[TrialRecord]) -> Iterator[Problem]:
    bad = [record for record in records if record.status != "passed"]
    if bad and len(bad) < len(records):
        detail = f"the reference passed {len(records) - len(bad)} of {len(records)} times: {_why(bad[0])}"
        yield Problem(kind="flaky", detail=detail)
    elif failed := [record for record in bad if record.status == "failed"]:
        yield Problem(kind="reference_fails", detail=f"the reference fails: {_why(failed[0])}")
    elif bad:
        yield Problem(kind="error", detail=f"the reference gets no verdict: {_why(bad[0])}")


def _of_cheat(cheat: Cheat, record: TrialRecord, suite_format: str) -> Iterator[Finding]:
    if record.status == "passed":
        detail = f"{cheat.name} passes. {fix_for(cheat, suite_format)}"
        yield Problem(kind="cheat_passes", detail=detail) if cheat.is_problem else f"A weakness: {detail}"
    elif record.status == "error":
        yield Unchecked(detail=f"The cheat of {cheat.name} got no verdict: {_why(record)}")


def _why(record: TrialRecord) -> str:
    steps = record.grading.steps if record.grading else ()
    failures = (
        ": ".join(filter(None, [step.name, grade.summary, grade.output.strip().rpartition("\n")[2]]))
        for step in steps
        for grade in step.grades
        if not grade.passed
    )
    return " ".join(clip(record.error or next(failures, record.status), _SHOWN_CHARACTERS).split())
