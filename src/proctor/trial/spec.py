"""What a trial is given: a spec that can be sent to another process, and the services of the one that runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from proctor.core.journal import CAVEAT, Journal, Noted
from proctor.core.machine import MachineSettings
from proctor.core.network import Network
from proctor.core.profile import Profile
from proctor.core.records import TrialKey
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.core.values import Value
from proctor.core.variant import Provider, Variant
from proctor.gateway.protocols import Guard
from proctor.gateway.throttle import Throttles


class TrialSpec(Value):
    """One planned trial: a task, a variant and a repeat, with the settings of its run."""

    run_id: str
    task: Task
    variant: Variant
    profile: Profile = Profile()
    repeat: int
    attempt: int = 1
    seed: int
    sandbox: str | None
    """The run's sandbox, or None when it starts no process."""
    hidden: tuple[Path, ...]
    """Host paths that no sandbox may show."""
    providers: dict[str, Provider]
    machine: MachineSettings = MachineSettings()
    persistent_folder: Path | None = None
    """Where a resumable task keeps its state from one attempt to the next."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.task.id, self.variant.name, self.repeat)

    @property
    def label(self) -> str:
        """Its name in the debug log."""
        return f"{self.task.id} / {self.variant.name} / {self.repeat}"

    @property
    def network(self) -> Network:
        """The agent's network, unless a step has its own."""
        return self.variant.network or self.task.environment.network

    @property
    def tries(self) -> int:
        return self.variant.tries or self.task.tries

    def network_in(self, step: int) -> Network:
        return self.variant.network or self.task.steps[step].network or self.network

    def time_limit(self, step: int) -> float | None:
        return self.variant.timeout or self.task.steps[step].timeout


@dataclass(frozen=True)
class Services:
    """What the trials of a run share."""

    resources: Resources
    scratch: Path
    budget: Guard
    throttles: Throttles
    variables: Mapping[str, str] = field(repr=False)
    """The environment variables that hold providers' keys and addresses, and the values that tasks are allowed."""


@dataclass(frozen=True)
class TrialContext:
    """The spec, the journal and the services of one attempt."""

    spec: TrialSpec
    journal: Journal
    services: Services

    def add_caveat(self, text: str) -> None:
        self.journal.append(Noted(topic=CAVEAT, data={"text": text}))
