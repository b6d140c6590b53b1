"""The precheck, which tests before any money is spent that each reference passes and that doing nothing fails."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import NoReturn

from proctor.checks.passed import PassedTasks
from proctor.checks.probes import Prober, without_needless_formatting
from proctor.core.audit import Finding, Problem
from proctor.core.environment import default_environment
from proctor.core.errors import BadInput
from proctor.core.logs import TrialLogger
from proctor.core.records import StepWork, Stop
from proctor.core.resources import Resources
from proctor.core.task import Suite, Task
from proctor.core.text import count, printable, some
from proctor.core.threads import SMALL_BYTES, offload
from proctor.core.watcher import Watcher
from proctor.graders import compares_files, grader_for
from proctor.graders.base import Evidence
from proctor.planning.plan import Plan, Planner
from proctor.store.attempts import AttemptFolder
from proctor.store.disk import Scrubber

_QUIET_SECONDS = 3
_NAMED_PROBLEMS = 20

_log = TrialLogger(__name__)


class Prechecks:
    """The prechecks of one run, which try each task once."""

    def __init__(self) -> None:
        self._tried: set[tuple[tuple[str, str], bool]] = set()

    async def check(self, plan: Plan, planner: Planner) -> list[str]:
        """Raise `BadInput` for a task whose reference fails, or that doing nothing passes.

        Returns notes for the run's report, which name the tasks that could not be checked.
        """
        manifest, asked = plan.manifest, plan.settings.precheck
        is_paid = any(planned.variant.live_models for planned in manifest.variants)
        if not (is_paid if asked is None else asked):
            return []
        new = {task.id: (task.identity, bool(asked)) for task in manifest.tasks}
        tasks = [plan.tasks[name] for name in new if new[name] not in self._tried and plan.tasks[name].has_reference]
        tasks = tasks if asked else await _in_doubt([task for task in tasks if task.needs_precheck], planner)
        if not tasks:
            self._tried.update(new.values())
            return []
        passed = PassedTasks(manifest.sandbox)
        tasks = await offload(lambda: [task for task in tasks if task not in passed])
        notes = []
        if not asked and (with_images := [task.id for task in tasks if task.environment.image]):
            tasks = [task for task in tasks if not task.environment.image]
            notes.append(
                f"The precheck left out the tasks with an image: {some(with_images)}. Add --precheck to check them too."
            )
        if tasks:
            notes += await _try(tasks, plan, planner, passed)
        for note in notes:
            _log.warning("%s", printable(note))
        self._tried.update(new.values())
        return notes


async def _try(tasks: list[Task], plan: Plan, planner: Planner, passed: PassedTasks) -> list[str]:
    """Run the reference and an idle agent on each task, and return notes on the tasks that got no verdict."""
    manifest = plan.manifest
    _log.debug("trying the reference and an idle agent on %d task(s)", len(tasks))
    suite = Suite(name=manifest.suite, format=manifest.suite_format, tasks=tuple(tasks))
    waiting = (
        f"Checking {count(len(tasks), 'task')} before anything is spent. This is done once; --no-precheck skips it."
    )
    notice = asyncio.get_running_loop().call_later(_QUIET_SECONDS, _log.warning, waiting)
    try:
        probed = await Prober(manifest.order, plan.settings, planner).probe(suite, Watcher())
    finally:
        notice.cancel()
    unchecked = defaultdict(list)
    for task in tasks:
        if not (found := [finding for finding in probed[task.id] if not isinstance(finding, str)]):
            passed.add(task)
        for finding in found:
            unchecked[finding.detail].append(task.id)
    _refuse(probed, bool(plan.settings.precheck))
    reasons = list(unchecked.items())
    notes = [f"The precheck could not finish for {some(ids)}: {why}" for why, ids in reasons[:_NAMED_PROBLEMS]]
    if others := sorted({task for _, ids in reasons[_NAMED_PROBLEMS:] for task in ids}):
        notes.append(f"The precheck could not finish for {some(others)} either.")
    return notes


async def _in_doubt(tasks: list[Task], planner: Planner) -> list[Task]:
    """Return the tasks that need full trials. A small edit task needs none if its untouched files fail."""
    doubtful = []
    async with AsyncExitStack() as stack:
        resources = Resources(stack)
        for task in tasks:
            is_small = _is_small_edit(task)
            if is_small and _needs_other_bytes(task):
                continue
            if not (is_small and await _fails_untouched(without_needless_formatting(task), planner, resources)):
                doubtful.append(task)
            await asyncio.sleep(0)
    return doubtful


def _is_small_edit(task: Task) -> bool:
    """Say whether a task is small and graded only by its expected files, so that its reference is sure to pass."""
    step, *others = task.steps
    has_extras = bool(others or task.install or task.extensions or step.given)
    is_plain = not has_extras and task.environment == default_environment()
    is_compared = all(compares_files(spec) and "own" not in spec.settings for spec in step.required_graders)
    return is_plain and is_compared and task.size <= SMALL_BYTES


def _needs_other_bytes(task: Task) -> bool:
    """Say whether the hashes alone show that the untouched files fail, as they are compared byte for byte."""
    step = task.steps[0]
    graders = (spec for spec in step.required_graders if spec.type == "files")
    is_exact = any(spec.settings.get("compare", "bytes") == "bytes" for spec in graders)
    return bool(is_exact and task.input and step.expected and task.input.digest != step.expected.digest)


async def _fails_untouched(task: Task, planner: Planner, resources: Resources) -> bool:
    def unused(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError

    journal = AttemptFolder(planner.scratch / "untouched", 1, Scrubber())
    step, work = task.steps[0], StepWork(stop=Stop(), seconds=0)
    evidence = Evidence(task, step, (), work, journal, resources, fresh_sandbox=unused, gateway_to=unused)
    try:
        return not all([(await grader_for(spec).grade(evidence)).passed for spec in step.required_graders])
    except Exception:
        # A whole trial records what went wrong.
        return False


def _refuse(probed: dict[str, list[Finding]], asked: bool) -> None:
    # An error may pass, and can never count as a failure, so by itself it stops no run.
    lines = [
        f"{task}: {found.detail}"
        for task, findings in probed.items()
        for found in findings
        if isinstance(found, Problem) and (asked or found.kind != "error")
    ]
    if lines:
        listed = some(lines, _NAMED_PROBLEMS, "\n  ")
        raise BadInput(
            f"nothing was spent, as some tasks would measure nothing:\n  {listed}\n"
            "Fix them (`proctor check` says more), --exclude them, or run anyway with --no-precheck."
        )
