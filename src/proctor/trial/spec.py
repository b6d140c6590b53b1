"""What a trial is given: a spec that can be sent anywhere, and the services of the process that runs it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationInfo, field_validator

from proctor.core.errors import Fault
from proctor.core.machine import MachineSettings
from proctor.core.network import Network
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.values import Value
from proctor.core.variant import Provider, Variant
from proctor.gateway.protocols import Guard
from proctor.sandboxes import SANDBOXES, fitting, provision
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.scored.state import PersistentState


class TrialSpec(Value):
    run_id: str
    task: Task
    variant: Variant
    repeat: int
    attempt: int
    seed: int
    sandbox: str | None
    """None when the trial starts no process."""
    hidden: tuple[Path, ...]
    providers: dict[str, Provider]
    machine: MachineSettings = MachineSettings()

    @field_validator("sandbox")
    @classmethod
    def _fitting_the_task(cls, name: str | None, info: ValidationInfo) -> str | None:
        return fitting(name, info.data["task"].environment.image)

    @property
    def network(self) -> Network:
        """The agent's."""
        return self.variant.network or self.task.environment.network

    def network_in(self, step: int) -> Network:
        return self.variant.network or self.task.steps[step].network or self.network


@dataclass(frozen=True)
class Services:
    resources: Resources
    scratch: Path
    budget: Guard


@asynccontextmanager
async def open_sandbox(
    spec: TrialSpec,
    services: Services,
    network: Network,
    mounts: Sequence[Mount] | None = None,
    kept: PersistentState | None = None,
) -> AsyncIterator[Sandbox]:
    """With its cards leased and its set-up done. `mounts` are the agent's, and None opens it for grading."""
    environment = spec.task.environment
    # With no process to isolate, all that is needed is a folder for the workspace.
    kind = SANDBOXES.load(fitting(spec.sandbox, environment.image) or "none")
    if kept and not kind.keeps_folders:
        raise Fault(f"the {kind.name} sandbox cannot keep a workspace. Choose bubblewrap or docker.", retry=False)
    own = (Mount(tree.root, target) for target, tree in environment.mounts.items())
    wanted = SandboxSpec(
        spec.task,
        spec.run_id,
        services.scratch,
        services.resources,
        network,
        mounts=(*own, *(mounts or ()), *([kept.session_mount] if kept else ())),
        hidden=spec.hidden,
        overlay_min_files=None if spec.sandbox == "none" else spec.machine.overlay_min_files,
        persistent_workspace=kept.workspace if kept else None,
    )
    cards = environment.grading_gpus if mounts is None else environment.gpus
    async with provision.opened(kind, wanted, spec.machine, cards) as sandbox:
        yield sandbox
