"""Running a commit's tests before and after its change, as the grader will, to find the deciding tests."""

import math
import posixpath
import re
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from proctor.core.errors import BadInput, Fault
from proctor.core.records import StepWork, Stop
from proctor.core.task import Task
from proctor.core.text import some
from proctor.core.threads import offload
from proctor.core.variant import Variant
from proctor.generate.history.candidates import Candidate, Patches, lines_in
from proctor.generate.history.funnel import Dropped
from proctor.generate.history.recipes import Recipe
from proctor.generate.history.suite_folder import TaskFiles
from proctor.graders.base import Evidence
from proctor.graders.command.commands import Commands
from proctor.graders.command.runs import Run, Runs
from proctor.sandboxes.scratch import remove_tree
from proctor.store.attempts import AttemptFolder
from proctor.store.disk import Scrubber
from proctor.suites import open_suite
from proctor.trial.gateway import grader_gateway
from proctor.trial.sandbox import open_fresh_sandbox
from proctor.trial.spec import Services, TrialContext, TrialSpec

_LEAST_TIMEOUT = 120
_TIMEOUT_FACTOR = 10
_AFTER, _BEFORE = 1, 0
"""The number of steps that are solved."""


@dataclass(frozen=True)
class Measured:
    task: TaskFiles
    packages: tuple[Path, ...]
    """The host folders that hold its dependencies and its toolchain."""


@dataclass(frozen=True)
class TestRunner:
    repository: Path
    services: Services
    run_id: str
    hidden: tuple[Path, ...]
    timeout: float

    async def measure(
        self, candidate: Candidate, patches: Patches, recipes: Iterable[Recipe], flaky: set[str]
    ) -> Measured:
        """Find a commit's deciding tests with the first recipe that works, or raise `Dropped`.

        Any flaky tests that it finds are added to `flaky`.
        """
        failures: list[Dropped] = []
        uninstallable = set()
        for recipe in recipes:
            if (environment := (recipe.install, recipe.prepare_commit)) in uninstallable:
                continue
            try:
                return await self._measure(TaskFiles(candidate, patches, recipe, math.ceil(self.timeout)), flaky)
            except Fault as fault:
                uninstallable.add(environment)
                failures.append(Dropped("prepare_failed", str(fault)))
            except _WrongRecipe as failure:
                failures.append(failure)
        # The recipe that got furthest says most about the commit.
        order = ("tests_fail_after", "tests_do_not_run", "prepare_failed")
        raise min(failures, key=lambda failure: order.index(failure.reason), default=Dropped("no_runner"))

    async def _measure(self, draft: TaskFiles, flaky: set[str]) -> Measured:
        async with self._runs_of(draft) as runs:
            async with runs.evidence.fresh_sandbox() as sandbox:
                packages = (*filter(None, [sandbox.spec.prepared]), *map(Path, draft.recipe.mounts.values()))
            began = time.monotonic()
            after = [await runs.with_steps_solved(_AFTER)]
            if after[0].finished.exit_code is None:
                raise Dropped("tests_do_not_run", f"they did not end within {self.timeout:g} s. Raise --test-timeout.")
            if not _passed(after):
                raise _WrongRecipe("tests_do_not_run", f"no test passes for `{draft.recipe.test}`: {after[0].ending}")
            seconds = max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * (time.monotonic() - began))
            runs = replace(runs, timeout=(timeout := 60 * math.ceil(seconds / 60)))
            before = [await runs.with_steps_solved(_BEFORE)]
            if before[0].finished.exit_code is None:
                raise Dropped("no_failing_test", f"the tests do not end within {timeout} s before the change")
            own = _own(draft, after[0].results)
            failing = [name for name in own if after[0].results[name].status == "failed"]
            if failing or _fixed(draft.candidate, before, after):
                after.append(await runs.with_steps_solved(_AFTER))
            if _fixed(draft.candidate, before, after):
                before.append(await runs.with_steps_solved(_BEFORE))
        flaky |= (unsteady := _unsteady(before) | _unsteady(after))
        fixed = [name for name in _fixed(draft.candidate, before, after) if name not in flaky]
        if flaky.intersection(own) or (not fixed and _fixed(draft.candidate, before[:1], after[:1])):
            raise Dropped("flaky", some(sorted(flaky.intersection(own) or unsteady or flaky)))
        if not fixed and failing:
            raise _WrongRecipe("tests_fail_after", f"{failing[0]}: {after[0].results[failing[0]].message}")
        if not fixed:
            raise Dropped("no_failing_test")
        kept = sorted(_passed([*before, *after]) - flaky)
        return Measured(replace(draft, timeout=timeout, fail_to_pass=fixed, pass_to_pass=kept), packages)

    @asynccontextmanager
    async def _runs_of(self, draft: TaskFiles) -> AsyncIterator[Runs]:
        """Write the task and read it as a run would, so that it is tested as it will be graded."""
        folder = Path(tempfile.mkdtemp(dir=self.services.scratch))
        try:
            task = await offload(partial(self._read_back, draft, folder))
            spec = TrialSpec(
                run_id=self.run_id,
                task=task,
                variant=Variant(name="reference", agent="oracle"),
                repeat=0,
                seed=0,
                sandbox="bubblewrap",
                hidden=self.hidden,
                providers={},
            )
            context = TrialContext(spec, AttemptFolder(folder, 1, Scrubber()), self.services)
            evidence = Evidence(
                task=task,
                step=task.steps[0],
                changes=(),
                work=StepWork(stop=Stop(reason="finished"), seconds=0),
                journal=context.journal,
                resources=self.services.resources,
                fresh_sandbox=partial(open_fresh_sandbox, context, None),
                gateway_to=partial(grader_gateway, context),
            )
            commands = await offload(partial(Commands, draft.recipe.test, task.input, task.steps[0].tests))
            yield Runs(evidence, commands, self.timeout, reads_report=True)
        finally:
            await offload(partial(remove_tree, folder))

    def _read_back(self, draft: TaskFiles, folder: Path) -> Task:
        draft.write(folder / draft.candidate.task_id, str(self.repository))
        reader = open_suite(folder / draft.candidate.task_id, folder, "native")
        try:
            [task] = reader.load(reader.Options()).tasks
            task.reference(0)
        except BadInput as error:
            raise Dropped("unusable", str(error).replace(f"{folder}/", "")) from None
        return task


class _WrongRecipe(Dropped):
    """A reason to drop a commit that the next recipe may avoid."""


def _passed(runs: Collection[Run]) -> set[str]:
    """Return the tests that pass in all of these runs."""
    return set.intersection(*(set(run.passed) for run in runs))


def _unsteady(runs: Collection[Run]) -> set[str]:
    """Return the tests that pass in one run and fail in another.

    A test that is missing from a run does not count, as its name may just vary.
    """
    failed = {name for run in runs for name, check in run.results.items() if check.status == "failed"}
    return failed & {name for run in runs for name in run.passed}


def _fixed(candidate: Candidate, before: Collection[Run], after: Collection[Run]) -> list[str]:
    # A doctest comes with the real change, so no other answer would have it.
    modules = [posixpath.splitext(path)[0].removesuffix("/__init__").replace("/", ".") for path in candidate.sources]
    names = _passed(after).difference(*(run.passed for run in before))
    in_source = tuple(f"{module}::" for module in modules) + tuple(f"{path}::" for path in candidate.sources)
    return sorted(name for name in names if not name.startswith(in_source))


def _own(draft: TaskFiles, names: Iterable[str]) -> list[str]:
    """Return the tests that the commit adds, and the entries that stand for one of its test files as a whole."""
    added = "\n".join(lines_in(draft.patches.tests, "+"))
    words, titles = set(re.findall(r"\w+", added)), set(re.findall(r"""\(\s*(?:'([^'\n]+)'|"([^"\n]+)")""", added))
    stems = [posixpath.splitext(path)[0].replace("/", ".") for path in draft.candidate.tests]
    endings = (*stems, *draft.candidate.tests, *(f"{gap}{a or b}" for a, b in titles for gap in ("::", "> ")))
    return [
        name for name in names if name.endswith(endings) or re.split(r"[\[/]", name.rpartition("::")[2])[0] in words
    ]
