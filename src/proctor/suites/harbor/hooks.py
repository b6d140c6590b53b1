"""Harbor's part in a trial: collecting artifacts, and ending it after a step with too low a reward."""

import math
from contextlib import suppress
from dataclasses import replace

from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.records import StepWork
from proctor.core.trees import Blob
from proctor.core.work import Work
from proctor.sandboxes.base import Sandbox, SandboxSpec
from proctor.suites.harbor import reward
from proctor.suites.harbor.extension import Verification
from proctor.trial.grading import evidence_for
from proctor.trial.hooks import Collected, TrialHooks


class HarborHooks(TrialHooks):
    # The history may be what the task is about.
    keeps_git_history = True

    def adjust_sandbox(self, wanted: SandboxSpec) -> SandboxSpec:
        steps = map(Verification.of, self.context.spec.task.steps)
        networks = (step.verifier.network for step in steps if step.verifier and step.shares_container)
        # A verifier never reads the changes, so they are not worth a long copy or an error.
        return replace(wanted, later_networks=(*wanted.later_networks, *networks), changes="optional")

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
                    raise Fault(f"an artifact cannot be kept for the verifier: {error}", retry=False) from None
                self.context.add_caveat(f"An artifact was not kept: {error}.")
        return Collected(work, artifacts)

    async def after_step(self, number: int, work: StepWork, sandbox: Sandbox) -> bool:
        step = Verification.of(self.context.spec.task.steps[number])
        if not (step.verifier and step.min_rewards):
            return True
        evidence = await evidence_for(self.context, number, work, sandbox)
        rewards = (await reward.finding_for(evidence, keep=True)).rewards
        return all(rewards.get(name, -math.inf) >= least for name, least in step.min_rewards.items())
