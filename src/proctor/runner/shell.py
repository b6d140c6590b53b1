"""Opening a throw-away sandbox in a trial's final state. It only reads the run, so it takes no lock."""

import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from proctor import sandboxes
from proctor.core.errors import BadInput
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.resources import Resources
from proctor.core.task import Suite
from proctor.core.threads import offload
from proctor.core.trees import Tree
from proctor.core.work import Work
from proctor.gateway.guards import Budget
from proctor.gateway.throttle import LocalThrottles
from proctor.graders import grader_for
from proctor.graders.base import Evidence, Staged
from proctor.planning.plan import Plan, Planner
from proctor.planning.stored import plan_regrade, refuse_other_flags
from proctor.runner.hiding import HiddenPaths
from proctor.runner.resume import persistent_folder
from proctor.sandboxes.base import Command
from proctor.sandboxes.scratch import scratch_folder
from proctor.sandboxes.terminals import attach
from proctor.scored.state import PersistentState
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory
from proctor.store.disk import Scrubber
from proctor.trial.grading import evidence_for
from proctor.trial.spec import Services, TrialContext, TrialSpec

_SHELL = "command -v bash >/dev/null && exec bash; exec sh"
_GRADER_VARIABLE = "PROCTOR_GRADER"


@dataclass(frozen=True)
class Visit:
    """What to do in the sandbox."""

    command: str | None
    """None opens a shell."""
    tests: bool
    """Whether it is the sandbox as the grader had it, with the hidden tests."""
    grade: bool
    """Whether to run the grader's command."""


async def shell(
    directory: RunDirectory,
    key: TrialKey,
    visit: Visit,
    flags: Mapping[str, Any],
    suite: Suite | None,
    say: Callable[[str], None],
) -> int:
    """Run a shell or a command on this process's streams, and return its exit code. `say` gets notes for the user."""
    refuse_other_flags(flags, ("suite", "sandbox"))
    run, record = directory.manifest, directory.record(key)
    _refuse_without_work(record)
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(run.id))
        plan = await offload(partial(plan_regrade, run, flags, Planner(run.id, scratch), suite, {key.task}))
        spec = _spec(plan, key, flags.get("sandbox") or run.sandbox or plan.settings.sandbox, directory, scratch)
        services = Services(Resources(stack), scratch, Budget(None), LocalThrottles({}), os.environ)
        evidence = await _evidence(spec, record, directory, services)
        staged = await stack.enter_async_context(_opened(evidence, record, visit))
        for note in _notes(record, staged, visit):
            say(note)
        variables = {**staged.variables, **({_GRADER_VARIABLE: staged.line} if staged.line else {})}
        if visit.command is None:
            command = Command.shell(staged.line if visit.grade else _SHELL, variables)
        else:
            command = Command.bash(visit.command, variables)
        is_shell = visit.command is None and not visit.grade
        return await attach(staged.sandbox, replace(command, user=staged.user), reads_keys=is_shell)


def _refuse_without_work(record: TrialRecord) -> None:
    if not (record.attempt and record.attempt.steps):
        why = f"it ended in an error ({record.error})" if record.error else "it has not finished"
        raise BadInput(f"no work is stored for {_named(record)}, as {why}. `proctor resume` runs it.")
    if oversize := record.attempt.steps[-1].oversize:
        raise BadInput(f"no work is stored for {_named(record)}: {oversize}")


def _spec(plan: Plan, key: TrialKey, wanted: str, directory: RunDirectory, scratch: Path) -> TrialSpec:
    manifest, task = plan.manifest, plan.tasks[key.task]
    planned = next(planned for planned in manifest.variants if planned.variant.name == key.variant)
    # The run may have needed no sandbox, or another for its other tasks.
    backend = wanted if wanted == "auto" else sandboxes.backend_for(task.environment, wanted).name
    hidden = HiddenPaths(directory.path, scratch)
    hidden.add(plan)
    folder = persistent_folder(directory, manifest.id, planned.variant, key) if task.is_resumable else None
    return TrialSpec(
        run_id=manifest.id,
        task=task,
        variant=planned.variant,
        profile=planned.profile,
        repeat=key.repeat,
        seed=manifest.seed,
        sandbox=sandboxes.choose(backend, needs_image=bool(task.environment.image)),
        hidden=hidden.paths,
        providers={},
        machine=plan.settings,
        persistent_folder=folder,
    )


async def _evidence(spec: TrialSpec, record: TrialRecord, directory: RunDirectory, services: Services) -> Evidence:
    """Load the trial's last step from a copy of its attempt, since a sandbox adds to the journal."""
    attempt, steps = directory.last_attempt(record), record.attempts[-1].steps
    copy = await offload(partial(shutil.copytree, attempt.path, services.scratch / "attempt", dirs_exist_ok=True))
    context = TrialContext(spec, AttemptFolder(copy, attempt.number, Scrubber(())), services)
    evidence = await evidence_for(context, len(steps) - 1, steps[-1])
    if not (spec.persistent_folder and (kept := PersistentState(spec.persistent_folder).workspace).is_dir()):
        return evidence
    # Of a scored task only the code is stored as changes, and the whole workspace is kept beside them.
    start_there = partial(evidence.fresh_sandbox, files=await offload(partial(Tree.scan, kept)))
    return replace(evidence, fresh_sandbox=start_there, changes=(), stored=Work())


@asynccontextmanager
async def _opened(evidence: Evidence, record: TrialRecord, visit: Visit) -> AsyncIterator[Staged]:
    """Open the agent's final state, or the sandbox of a grader that runs a command: one that failed, if any did."""
    grades = record.grading.steps[-1].grades if record.grading else ()
    required = [spec for spec in evidence.step.graders if spec.is_required]
    graded = sorted(zip(required, grades, strict=False), key=lambda pair: pair[1].passed)
    graders = [*graded, *((spec, None) for spec in (*required, *evidence.step.graders))]
    stages = (grader_for(spec).stage(evidence, grade) for spec, grade in graders)
    if (visit.tests or visit.grade) and (stage := next(filter(None, stages), None)):
        async with stage as staged:
            yield staged
    elif visit.grade:
        raise BadInput(f"no grader of {record.task} runs a command. `proctor report` says what they found.")
    else:
        async with evidence.reopened(evidence.step.tests if visit.tests else None) as sandbox:
            yield Staged(sandbox, "", {})


def _notes(record: TrialRecord, staged: Staged, visit: Visit) -> Iterator[str]:
    yield f"{_named(record)}: {record.status}. This is a copy, and nothing that you do here is kept."
    if record.attempt:
        yield from record.attempt.caveats
    if staged.sandbox.runs_images:
        yield "What the agent changed outside its workspace and the task's artifacts was not stored."
    yield from (caveat for caveat in staged.sandbox.caveats if caveat not in record.attempts[-1].caveats)
    if staged.line:
        grades = record.grading.steps[-1].grades if record.grading else ()
        yield from dict.fromkeys(caveat for grade in grades for caveat in grade.caveats)
        yield f"The grader's command, in ${_GRADER_VARIABLE}: {staged.line}"
    elif visit.tests:
        yield "No grader of this task runs a command."


def _named(record: TrialRecord) -> str:
    return f"{record.task} by {record.variant}, repeat {record.repeat}"
