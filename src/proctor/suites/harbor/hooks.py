"""Harbor's hooks in a trial, which collect artifacts and skip the later steps after too low a reward."""

import math
import posixpath
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from proctor.core.customizations import SKILL_FILE, Skill
from proctor.core.errors import BadInput, Fault, WorkspaceTooLarge
from proctor.core.records import StepWork
from proctor.core.task import Artifact
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.core.work import Work
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.suites.given_files import read_skill
from proctor.suites.harbor import reward
from proctor.suites.harbor.extension import Verification
from proctor.trial.grading import evidence_for
from proctor.trial.hooks import Collected, TrialHooks

_RAISE = "To raise the limit, start a new run with --set sizes.changes_mb=N"


class HarborHooks(TrialHooks):
    # The history may be what the task is about.
    keeps_git_history = True

    def adjust_sandbox(self, wanted: SandboxSpec) -> SandboxSpec:
        steps = [Verification.of(step) for step in self.context.spec.task.steps]
        if any(step.keeps_services for step in steps):
            wanted = replace(wanted, environment=wanted.environment.model_copy(update={"keeps_services": True}))
        networks = (step.verifier.network for step in steps if step.verifier and step.shares_container)
        # A verifier never reads the changes, so they are not worth a long copy or an error.
        return replace(wanted, later_networks=(*wanted.later_networks, *networks), changes="optional")

    async def task_skills(self, sandbox: Sandbox) -> Sequence[Skill]:
        folder = posixpath.join(sandbox.workspace.path, self.context.spec.task.skills_folder or "")
        files = await sandbox.fetch(Artifact(path=folder))
        inner = {posixpath.relpath(path, folder): blob for path, blob in files.items() if blob.kind != "link"}
        copy = Path(tempfile.mkdtemp(dir=self.context.services.scratch))
        skills = []
        for file in await offload(partial(_written_skills, copy, inner)):
            try:
                skills.append(await offload(partial(read_skill, file.parent)))
            except BadInput as error:
                self.context.add_caveat(f"A skill was left out: {str(error).replace(str(copy), folder)}")
        if not skills or len(inner) < len(files):
            self.context.add_caveat(
                f"The task's skills_dir, {folder}, holds no skill, or has links, which were left out."
            )
        return skills

    async def collect(self, number: int, sandbox: Sandbox) -> Collected:
        step = Verification.of(self.context.spec.task.steps[number])
        work = Work()
        with suppress(WorkspaceTooLarge):
            # The edits are for people and for added checks. The verifier needs nothing of the workspace.
            whole = await sandbox.workspace.snapshot()
            attributes = {c.path: whole.attributes[c.path] for c in whole.changes if c.path in whole.attributes}
            work = Work(whole.changes, attributes=attributes, left_out=whole.left_out, began_ns=whole.began_ns)
        artifacts: dict[str, Blob] = {}
        for artifact in step.artifacts:
            try:
                artifacts |= await sandbox.fetch(artifact)
            except WorkspaceTooLarge as error:
                if not step.shares_container:
                    raise Fault(
                        f"an artifact cannot be kept for the verifier: {error}. {_RAISE}", retry=False
                    ) from None
                self.context.add_caveat(f"An artifact was not kept: {error}.")
        return Collected(work, artifacts)

    async def after_step(self, number: int, work: StepWork, sandbox: Sandbox) -> bool:
        step = Verification.of(self.context.spec.task.steps[number])
        if not (step.verifier and step.min_rewards):
            return True
        evidence = await evidence_for(self.context, number, work, sandbox)
        rewards = (await reward.finding_for(evidence, keep=True)).rewards
        return all(rewards.get(name, -math.inf) >= least for name, least in step.min_rewards.items())


def _written_skills(folder: Path, files: Mapping[str, Blob]) -> list[Path]:
    """Write a container's files into a local folder, and return the SKILL.md of each skill among them."""
    for name, blob in files.items():
        if not name.startswith("."):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(blob.data)
            path.chmod(blob.mode)
    return sorted(folder.glob(f"*/{SKILL_FILE}"))
