"""What a trial is given: a spec that can be sent anywhere, and the services of the process that runs it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from proctor.core.machine import MachineSettings
from proctor.core.network import Network
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.values import Value
from proctor.core.variant import Provider, Variant
from proctor.gateway.protocols import Guard
from proctor.sandboxes import SANDBOXES
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec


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


def open_sandbox(
    spec: TrialSpec, services: Services, network: Network, mounts: Sequence[Mount] = ()
) -> AbstractAsyncContextManager[Sandbox]:
    # With no process to isolate, all that is needed is a folder for the workspace.
    kind = SANDBOXES.load(spec.sandbox or "none")
    return kind.open(
        SandboxSpec(spec.task, spec.run_id, services.scratch, services.resources, network, tuple(mounts), spec.hidden)
    )
