"""What a suite reader yields. Nothing after the reader knows the format."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue

from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.scored import Scoring
from proctor.core.trees import Change, Tree, differences
from proctor.core.values import Settings, UserPath, Value

FileComparison = Literal["bytes", "lines", "prettier"]
HOST_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}", re.DOTALL)
"""A whole value of this form names a variable of the host, and perhaps a fallback."""


class GraderSpec(Value):
    """A grader's type and its settings, which that grader checks."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class InstallSettings(Settings):
    source: UserPath
    target: str


class Install(Value):
    """Files put in place before the agent starts. They count as no change."""

    source: Tree
    target: str
    """Relative to the workspace, or to the agent's home after `~/`."""

    @classmethod
    def scan(cls, source: Path, target: str, where: object) -> "Install":
        inner = PurePosixPath(target.removeprefix("~/"))
        if inner.is_absolute() or ".." in inner.parts or not inner.parts:
            raise BadInput(f"{where}: cannot install at {target!r}. Name a path in the workspace or in ~/.")
        if not source.exists():
            raise BadInput(f"{where}: {source}, to be installed, does not exist. Check the path.")
        return cls(source=Tree.scan(source), target=target)


class Limits(Settings):
    """On a container. None is no limit."""

    cpus: float | None = Field(default=None, ge=0.01)
    memory_mb: int | None = Field(default=None, ge=6)
    processes: int | None = Field(default=None, ge=16)
    storage_mb: int | None = Field(default=None, gt=0)


class Sizes(Settings):
    """Caps on an attempt. Past the first three its changes are not kept, and past the rest commands end."""

    changes_mb: int = Field(default=256, gt=0)
    """They are held in memory while they are saved."""
    changed_files: int = Field(default=20_000, gt=0)
    workspace_mb: int = Field(default=8192, gt=0)
    """Of all that is copied out of a container to find the changes."""
    disk_mb: int = Field(default=32_768, gt=0)
    """Of all the sandbox's own files, the input among them."""
    output_mb: int = Field(default=1024, gt=0)
    """Of what one command prints."""
    processes: int = Field(default=8192, ge=16)
    """At once, threads included. A container's `limits.processes` takes its place."""


class SetUp(Value):
    """A shell line that runs in each new sandbox, off the agent's clock and with an open network."""

    command: str
    timeout: float = 600
    user: str | None = None
    exports: tuple[str, ...] = ()
    """Variables whose values at its end hold for every later command."""


class HealthCheck(Value):
    """A command that must succeed before the agent starts. Failures in the start period do not count."""

    command: str
    interval: float
    timeout: float
    start_period: float
    start_interval: float
    retries: int


class Environment(Value):
    """Where a task's commands run."""

    image: str | None = None
    build: Tree | None = None
    """The folder with the Dockerfile, if the image is built and not pulled. `built_image` then names it."""
    dockerfile: str = "Dockerfile"
    """Its name in that folder."""
    local_images: dict[str, str] = {}
    """Images that no registry has, each with how to get it. The preflight looks for them."""
    compose: Tree | None = None
    """The folder with a compose file, whose service `main` is the agent's container."""
    start_timeout: float = 600
    workdir: str = "/workspace"
    """Empty for the image's own."""
    user: str = ""
    """Empty for the image's own."""
    folders: tuple[str, ...] = ()
    """Made in a container at its start, for every user to write in."""
    mounts: dict[str, Tree] = {}
    """By the paths at which commands see them, read-only. They are never copied, so they may be of any size."""
    set_up: SetUp | None = None
    limits: Limits = Limits()
    sizes: Sizes = Sizes()
    shared_memory_mb: int | None = None
    """The size of /dev/shm."""
    gpus: int = 0
    """Cards for the agent's sandbox."""
    gpus_optional: bool = False
    """Whether it runs without, when the user lists no card."""
    grading_gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    """If there are any, each card's name must hold one."""
    health: HealthCheck | None = None
    network: Network = "none"
    docker_network: str | None = None
    """What a container joins while its network is open, in place of the engine's default."""
    docker_neighbours: tuple[str, ...] = ()
    """Containers that the user runs on that network. The preflight looks for them."""
    variables: dict[str, str] = {}
    host_variables: tuple[str, ...] = ()
    """Those that the user lets the task have. Their values are never part of the task."""
    keeps_services: bool = False
    """Whether what a finished command left running is still there for grading."""

    def filled(self, variables: Mapping[str, str]) -> dict[str, str]:
        """With the host's value in place of each reference to an allowed variable. One with no value is left out."""

        def fill(value: str) -> str | None:
            named = HOST_VARIABLE.fullmatch(value)
            return os.environ.get(named[1], named[2]) if named and named[1] in self.host_variables else value

        return {name: found for name, value in variables.items() if (found := fill(value)) is not None}


def built_image(context: Tree) -> str:
    return f"proctor-build:{context.digest[:32]}"


class Script(Value):
    """A program that is copied into a container, with the files around it, and run there."""

    files: tuple[Tree, ...]
    """Later ones are laid over earlier ones."""
    path: str
    """Where the program then is. The files go in its folder."""
    variables: dict[str, str] = {}


class Hook(Value):
    """A shell line for the agent's container or a sidecar."""

    command: str
    service: str | None = None
    user: str | None = None
    timeout: float = 600


class Artifact(Value):
    """A path in the agent's container or a sidecar, saved when a step ends."""

    path: str
    exclude: tuple[str, ...] = ()
    service: str | None = None


class Verifier(Value):
    """A script that writes a step's rewards."""

    script: Script
    timeout: float
    network: Network
    user: str = ""
    environment: Environment | None = None
    """Of a fresh container, which gets only the artifacts. With None it runs in the agent's own."""
    input: Tree | None = None
    """For the fresh container's working directory."""


class PassMark(Value):
    """A task's verdict from its steps' scores, in place of every step having to pass."""

    threshold: float
    over: Literal["mean", "final"]


class Step(Value):
    """One instruction and how it is graded. Its trees are hidden from the agent."""

    prompt: str
    graders: tuple[GraderSpec, ...]
    name: str = ""
    timeout: float | None = None
    expected: Tree | None = None
    """The whole workspace once this step is solved."""
    tests: Tree | None = None
    """Laid over the graded copy."""
    solution: Script | None = None
    """Solves this step, where no files give the answer."""
    network: Network | None = None
    """The agent's, in place of the environment's."""
    given: Tree | None = None
    """Laid in the workspace before this step. Then come `set_up` and `health`."""
    set_up: Hook | None = None
    health: HealthCheck | None = None
    collect: tuple[Hook, ...] = ()
    """Run when the agent has stopped, before the artifacts are saved."""
    artifacts: tuple[Artifact, ...] = ()
    verifier: Verifier | None = None
    min_rewards: dict[str, float] = {}
    """Below any of these, the later steps are left out."""

    @property
    def shares_container(self) -> bool:
        """Whether it is graded in the agent's own container."""
        return self.verifier is not None and self.verifier.environment is None


class Task(Value):
    id: str
    steps: tuple[Step, ...]
    input: Tree | None = None
    environment: Environment = Environment()
    install: tuple[Install, ...] = ()
    git: bool = False
    """Commit the starting files to a new repository, for agents that run commands."""
    shared_conversation: bool = False
    """Later steps continue the first step's conversation."""
    max_turns: int | None = None
    """For each step, unless the variant sets its own."""
    pass_mark: PassMark | None = None
    scoring: Scoring | None = None
    tier: str = "required"
    tags: tuple[str, ...] = ()
    metadata: dict[str, JsonValue] = {}
    """For reports: `category`, `mutation`, `difficulty` and `difficulty_score` are broken down."""
    graders_file: str | None = None
    """The file in the suite that sets its graders, for errors."""

    def content_hash(self) -> str:
        """Covers what is run and graded."""
        return self._hash({})

    def given_hash(self) -> str:
        """Covers only what the agent is given. While it holds, stored work can be graded again."""
        return self._hash(
            {"pass_mark": True, "steps": {"__all__": {"graders", "expected", "tests", "solution", "verifier"}}}
        )

    def _hash(self, left_out: dict[str, Any]) -> str:
        labels = dict.fromkeys(("id", "tier", "tags", "metadata", "graders_file"), True)
        # Defaults are left out, so that a field added in a later release changes no hash.
        # Renaming a field of a task, at any depth, changes that of every task that sets it.
        content = self.model_dump(
            mode="json", exclude=labels | left_out, exclude_defaults=True, context={"by_content": True}
        )
        return "1:" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    @property
    def has_reference(self) -> bool:
        """Whether the oracle can solve every step, from files or by a script."""
        return all(step.expected or step.solution for step in self.steps)

    def reference(self, step: int) -> tuple[Change, ...] | None:
        """The changes that solve a step once the steps before it are solved, if files give them."""
        expected = self.steps[step].expected
        if expected is None:
            return None
        start = next((s.expected for s in reversed(self.steps[:step]) if s.expected), self.input)
        return differences(start, expected)


class Suite(Value):
    name: str
    format: str
    tasks: tuple[Task, ...]
    defaults: dict[str, JsonValue] = {}
    """Variant settings that hold unless the user gives others."""
    agent_defaults: dict[str, dict[str, JsonValue]] = {}
    """The same, for one agent each."""
    lacks: tuple[str, ...] = ()
    """Why no real model may run it. It can still be listed, previewed and rehearsed."""
