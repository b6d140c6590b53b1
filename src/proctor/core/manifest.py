"""What a run measured, written before anything starts, and what has been done to the run since."""

import random
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from proctor.core.profile import Profile
from proctor.core.records import TrialKey
from proctor.core.values import Value, now
from proctor.core.variant import Variant

FORMAT_VERSION = 1


class Checkout(Value):
    """The git state of the directory that a run started in. None is unknown."""

    commit: str | None = None
    dirty: bool | None = None
    changed: tuple[str, ...] = ()


class RunRequest(Value):
    """What the user asked for, kept so that `resume` can resolve it again."""

    directory: Path
    experiment_file: Path | None = None
    experiment: dict[str, JsonValue] = {}
    flags: dict[str, JsonValue] = {}


class PlannedTask(Value):
    id: str
    hash: str
    given_hash: str
    prompt: str
    """Its start, for reports. The transcript has all of it."""
    files: tuple[str, ...] = ()
    """Those that the reference changes."""
    tier: str = "required"
    tags: tuple[str, ...] = ()
    metadata: dict[str, JsonValue] = {}


class PlannedVariant(Value):
    variant: Variant
    profile: Profile = Profile()
    tasks: tuple[str, ...] | None = None
    """None is all of the run's tasks."""


class Manifest(Value):
    format_version: int
    id: str
    created: datetime
    versions: dict[str, str]
    checkout: Checkout
    order: RunRequest
    suite: str
    suite_format: str
    sandbox: str | None
    """None when no trial starts a process."""
    seed: int
    repeats: int
    variants: tuple[PlannedVariant, ...]
    tasks: tuple[PlannedTask, ...]
    batches: dict[str, tuple[str, ...]] = {}
    """For each task that is a batch, the suite's tasks that are its steps."""
    refusal: str | None = None
    """Why the run never started."""

    def trials(self) -> Iterator[TrialKey]:
        """Every planned trial in running order: tasks shuffled by the seed, their variants side by side."""
        shuffler = random.Random(self.seed)
        chosen = {p.variant.name: None if p.tasks is None else set(p.tasks) for p in self.variants}
        for task in shuffler.sample(self.tasks, len(self.tasks)):
            names = [name for name, ids in chosen.items() if ids is None or task.id in ids]
            for repeat in range(self.repeats):
                for name in shuffler.sample(names, len(names)):
                    yield TrialKey(task.id, name, repeat)


class Preview(Value):
    """What a run would do."""

    manifest: Manifest
    settings: dict[str, JsonValue]
    commands: dict[str, str]
    """By variant."""
    graders: dict[str, int]
    """How many tasks each one grades."""
    timeouts: tuple[float, ...]
    """The tasks' own."""
    obstacles: tuple[str, ...] = ()
    """What would keep the real run from starting."""


class HistoryEntry(Value):
    """A command that worked on the run, or the reason why one stopped it early."""

    action: Literal["run", "resume", "regrade", "regraded", "stopped", "damaged"]
    at: datetime = Field(default_factory=now)
    details: dict[str, JsonValue] = {}
