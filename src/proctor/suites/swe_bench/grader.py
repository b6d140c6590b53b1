"""Grading the agent's patch in a fresh container of the instance's image."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from proctor.core.diffs import git_patch
from proctor.core.errors import Fault
from proctor.core.records import Grade
from proctor.core.task import Step
from proctor.core.text import clip
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.graders.base import Evidence, Grader, Staged
from proctor.sandboxes.base import Command
from proctor.suites.swe_bench.instance import Instance
from proctor.suites.swe_bench.verdict import unresolved, verdict

_LOG_BYTES = 128 << 20
_SHOWN_CHARACTERS = 20_000


class SweBenchGrader(Grader):
    starts_processes = True

    def check(self, step: Step) -> None:
        Instance.of(step)

    def describe(self) -> str:
        return "applies the patch in a fresh container, and runs the instance's tests"

    @asynccontextmanager
    async def stage(self, evidence: Evidence, grade: Grade | None) -> AsyncIterator[Staged]:
        instance = Instance.of(evidence.step)
        patch = await offload(partial(git_patch, evidence.changes, utf8=True), evidence.size)
        async with evidence.fresh_sandbox(instance.environment) as sandbox:
            applied = await sandbox.run(Command.shell("git apply --whitespace=nowarn"), stdin=patch) if patch else None
            if applied and applied.exit_code != 0:
                # Proctor made this patch from the image's files, so the agent is not to blame.
                raise Fault(f"the patch does not apply. Has the image changed? {applied.text.strip()}", retry=False)
            scripts = {"/eval.sh": instance.script, "/tmp/test.patch": instance.test_patch}
            await sandbox.put((path, Blob(text.encode())) for path, text in scripts.items())
            yield Staged(sandbox, "/bin/bash /eval.sh", {})

    async def grade(self, evidence: Evidence) -> Grade:
        instance = Instance.of(evidence.step)
        if not evidence.changes:
            return unresolved("the patch is empty")
        async with self.stage(evidence, None) as (sandbox, line, _, _):
            finished = await sandbox.run(Command.shell(line), timeout=instance.timeout, limit=_LOG_BYTES, merge=True)
            # Asking adds a caveat if a test was killed for memory. The log still gives the verdict.
            await sandbox.ran_out_of_memory()
        await offload(partial(evidence.journal.save, "test_output.txt", finished.stdout), len(finished.stdout))
        if finished.exit_code is None:
            grade = unresolved(f"no result within {instance.timeout:g} s")
        else:
            grade = await offload(partial(verdict, instance, finished.text))
        cut = [f"The tests printed over {_LOG_BYTES >> 20} MiB, so the middle of their log was not read."]
        caveats = (*sandbox.caveats, *(cut if finished.cut else ()))
        return grade.model_copy(update={"output": clip(finished.text, _SHOWN_CHARACTERS), "caveats": caveats})
