"""The tasks that a suite reader yields. The pipeline knows these types, and no format."""

import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, InstanceOf, JsonValue, SerializeAsAny

from proctor.core import patches
from proctor.core.customizations import McpServer, Skill
from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.released import ReleasedStep, ReleasedTask
from proctor.core.revision import Revision
from proctor.core.trees import Change, Tree, differences, size_of
from proctor.core.values import Json, Settings, Strict, UserPath, Value

FileComparison = Literal["bytes", "lines", "prettier"]
HOST_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}", re.DOTALL)
"""A whole value of this form names a variable of the host, and perhaps a fallback."""
HOST_VARIABLE_IN_TEXT = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class GraderSpec(Value):
    """A grader's type and its settings, which that grader checks."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def is_required(self) -> bool:
        """Whether it decides the verdict. Otherwise it is only reported."""
        return self.settings.get("required") is not False

    @property
    def check_name(self) -> str | None:
        """The name under which its result is reported as a check. An optional grader always has one."""
        name = self.settings.get("name")
        return name.strip() if isinstance(name, str) else None if self.is_required else self.type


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
    """Resource limits of a container. None is no limit."""

    cpus: float | None = Field(default=None, ge=0.01)
    memory_mb: int | None = Field(default=None, ge=6)
    processes: int | None = Field(default=None, ge=16)
    storage_mb: int | None = Field(default=None, gt=0)


class Sizes(Settings):
    """Limits for one attempt.

    New files past the caps on changes are left out of the stored work. Too much disk, output or too many
    processes kills its commands.
    """

    changes_mb: int = Field(default=256, gt=0)
    changed_files: int = Field(default=20_000, gt=0)
    workspace_mb: int = Field(default=8192, gt=0)
    """The most that is copied out of a container to find the changes."""
    disk_mb: int = Field(default=32_768, gt=0)
    """The total size of the sandbox's own files, including the input."""
    output_mb: int = Field(default=1024, gt=0)
    """The most that one command may print."""
    processes: int = Field(default=8192, ge=16)
    """The most processes and threads at once. A container's `limits.processes` takes its place."""


class SetUp(Strict):
    """A shell line that runs in each new sandbox, off the agent's clock and with an open network."""

    command: str
    timeout: float = 600
    user: str | None = None
    exports: tuple[str, ...] = ()
    """Variables whose values at its end hold for every later command."""


class Prepare(Strict):
    """A shell line that installs dependencies. It runs once, with an open network, and sandboxes share its result."""

    command: str
    inputs: tuple[str, ...] | None = None
    """The files, folders or globs of the input that decide its result. None is the whole input."""
    timeout: float = 1800
    files: Tree | None = None
    """What it runs on, in place of the task's input."""

    def depends_on(self, path: str) -> bool:
        return self.inputs is None or any(self.names(pattern, path) for pattern in self.inputs)

    @staticmethod
    def names(pattern: str, path: str) -> bool:
        """Say whether one of `inputs` names a file, or a folder above it. A leading `**/` may stand for no folder."""
        plain = PurePosixPath(pattern)
        shapes = {str(plain), str(plain).removeprefix("**/")}
        is_literal = PurePosixPath(path).is_relative_to(plain)
        return is_literal or any(fnmatchcase(f"{path}/", f"{shape}/*") for shape in shapes)


class HealthCheck(Strict):
    """A command that must succeed before the agent starts. Failures in the start period do not count."""

    command: str
    interval: float
    timeout: float
    start_period: float
    start_interval: float
    retries: int


class Environment(Strict):
    """The image, resources and network with which a task's commands run."""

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
    prepare: Prepare | None = None
    set_up: SetUp | None = None
    limits: Limits = Limits()
    sizes: Sizes = Sizes()
    shared_memory_mb: int | None = None
    """The size of /dev/shm."""
    gpus: int = 0
    """The number of GPUs for the agent's sandbox."""
    gpus_optional: bool = False
    """Whether the task runs without a GPU when the user lists none."""
    grading_gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    """If any are given, each GPU's name must contain one of them."""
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

    def filled(self, variables: Mapping[str, str], host: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Replace each reference to an allowed host variable by its value. One with no value is left out."""

        def fill(value: str) -> str | None:
            named = HOST_VARIABLE.fullmatch(value)
            return host.get(named[1], named[2]) if named and named[1] in self.host_variables else value

        return {name: found for name, value in variables.items() if (found := fill(value)) is not None}


def built_image(context: Tree) -> str:
    return f"proctor-build:{context.digest[:32]}"


class Script(Strict):
    """A program that is copied into a container, with the files around it, and run there."""

    files: tuple[Tree, ...]
    """Later trees overwrite earlier ones."""
    path: str
    """Where the program then is. The files go in its folder."""
    variables: dict[str, str] = {}


class Hook(Strict):
    """A shell line for the agent's container or a sidecar."""

    command: str
    service: str | None = None
    user: str | None = None
    timeout: float = 600


class Artifact(Strict):
    """A path in the agent's container or a sidecar, saved when a step ends."""

    path: str
    exclude: tuple[str, ...] = ()
    service: str | None = None


class PassMark(Strict):
    """A task's verdict from its steps' scores, in place of every step having to pass."""

    threshold: float
    over: Literal["mean", "final"]


class Extension(Strict):
    """The fields that a format adds to a task or a step, with the hooks that act on them."""

    hooks: ClassVar[str]
    """The `module:Class` of its `TrialHooks`, which is imported only when a trial needs it."""
    is_resumable: ClassVar[bool] = False
    """Whether an attempt continues the one before it, with the same workspace and clock."""
    has_preflight: ClassVar[bool] = False
    """Whether its hooks check the machine before a run, even for a task with a plain environment."""

    @property
    def prompts_again(self) -> bool:
        """Whether the agent may be started more than once within a step."""
        return False

    def hidden_trees(self) -> tuple[Tree, ...]:
        """Return the files that the agent must not see."""
        return ()

    def environments(self) -> tuple[Environment, ...]:
        """Return the environments, besides the task's own, that are opened for grading."""
        return ()

    @abstractmethod
    def hashed_keys(self, *, with_grading: bool) -> Json:
        """Return the keys that it adds to the task's hash. They are a stored format: see `store/hashes.py`."""


class Step(ReleasedStep):
    """One instruction and how it is graded. Its trees are hidden from the agent."""

    prompt: str
    graders: tuple[GraderSpec, ...]
    name: str = ""
    timeout: float | None = None
    expected: Tree | None = None
    """The whole workspace once this step is solved."""
    tests: Tree | None = None
    """Files that are written over the graded copy."""
    solution: Script | None = None
    """A script that solves this step, where no files give the answer."""
    patch: Tree | None = None
    """A file with a patch that solves this step, in place of `expected`."""
    network: Network | None = None
    """The agent's network, in place of the environment's."""
    given: Tree | None = None
    """Files that are written to the workspace before this step. `set_up` and `health` follow."""
    set_up: Hook | None = None
    health: HealthCheck | None = None
    collect: tuple[Hook, ...] = ()
    """Commands that run when the agent has stopped, before its work is stored."""
    extension: SerializeAsAny[Extension] | None = None

    @property
    def has_reference(self) -> bool:
        return bool(self.expected or self.patch or self.solution)

    @property
    def required_graders(self) -> tuple[GraderSpec, ...]:
        return tuple(spec for spec in self.graders if spec.is_required)


@dataclass(frozen=True)
class Origin:
    """The suite that a loaded task came from, which lets the task be run alone and be read again by `resume`."""

    flags: Mapping[str, JsonValue]
    """The suite's path, and the settings that it was read with."""
    format_keys: frozenset[str]
    suite: "Suite"
    """Its name and defaults, without the tasks."""
    scratch: Path
    """Holds the files that the reader made. It is removed once no task refers to this object."""
    revisions: tuple[Revision, ...] = ()


class Task(ReleasedTask):
    """A piece of work for an agent: its starting files, its environment and its steps."""

    id: str
    steps: tuple[Step, ...]
    input: Tree | None = None
    environment: Environment = Environment()
    install: tuple[Install, ...] = ()
    mcp_servers: dict[str, McpServer] = {}
    """For the agent, beside its variant's."""
    skills_folder: str | None = None
    """A folder in its container, whose skills the agent gets beside its variant's."""
    git: bool = False
    """Commit the starting files to a new repository, for agents that run commands."""
    repository: str | None = None
    """The path of a git repository whose history, up to its HEAD, goes with the input. It is no part of the hash."""
    commit: str | None = None
    """Where that history ends, in place of HEAD."""
    shared_conversation: bool = False
    """Later steps continue the first step's conversation."""
    max_turns: int | None = None
    """The limit for each step, unless the variant sets its own."""
    tries: int = Field(default=1, ge=1)
    """After a failed grade the conversation goes on, up to this many tries in all. The variant may set its own."""
    pass_mark: PassMark | None = None
    grading: str | None = None
    """The name of its rules of grading, if its format has several. It is recorded beside the hash."""
    extension: SerializeAsAny[Extension] | None = None
    tier: str = "required"
    tags: tuple[str, ...] = ()
    metadata: dict[str, JsonValue] = {}
    """Labels for reports, which are broken down by `category`, `mutation`, `difficulty` and `difficulty_score`."""
    skill: str | None = None
    """The name of the skill that it tests, among those of its suite's variants."""
    repeats: int | None = Field(default=None, ge=1)
    """In place of the run's."""
    notes: tuple[str, ...] = ()
    """What its reader left out or assumed, for `check` and the report."""
    problem: str | None = None
    """Why it cannot run. A new run refuses it or leaves it out, unless its suite `counts_unusable`."""
    needs_precheck: bool = True
    """False for a published benchmark that counts its flawed tasks too. Only `--precheck` then tries it."""
    graders_file: str | None = None
    """The file in the suite that sets its graders, for errors."""
    members: tuple["Task", ...] = Field(default=(), exclude=True, repr=False)
    """For a batch, the tasks that it was joined from."""
    origin: InstanceOf[Origin] | None = Field(default=None, exclude=True, repr=False)
    """Set by `load_suite`."""

    @property
    def extensions(self) -> list[Extension]:
        """The task's extension and those of its steps."""
        return list(filter(None, [self.extension, *(step.extension for step in self.steps)]))

    @property
    def unbatched(self) -> tuple["Task", ...]:
        """A batch's members, or else this task alone."""
        return self.members or (self,)

    @property
    def is_resumable(self) -> bool:
        return any(extension.is_resumable for extension in self.extensions)

    @property
    def has_reference(self) -> bool:
        """Whether the oracle can solve every step, from files, a patch or a script."""
        return all(step.has_reference for step in self.steps)

    @property
    def size(self) -> int:
        """An estimate of the work of reading its input, references and tests, in bytes."""
        return size_of(self.input, *(tree for step in self.steps for tree in (step.expected, step.tests, step.given)))

    def step_index(self, number: int) -> int:
        """Return the step to which stored work of this number belongs. Further tries are numbered like later steps."""
        return min(number, len(self.steps) - 1)

    def environments(self) -> list[Environment]:
        """Return every environment that a trial of this task opens."""
        return [self.environment, *(other for extension in self.extensions for other in extension.environments())]

    def hidden_trees(self) -> list[Tree]:
        """Return the answers and tests, which the agent must not see."""
        trees = [tree for step in self.steps for tree in (step.expected, step.patch, step.tests) if tree]
        trees += (tree for step in self.steps if step.solution for tree in step.solution.files)
        return trees + [tree for extension in self.extensions for tree in extension.hidden_trees()]

    def reference(self, step: int) -> tuple[Change, ...] | None:
        """Return the changes that solve a step once the steps before it are solved, if files give them."""
        expected, patch = self.steps[step].expected, self.steps[step].patch
        start = next((s.expected for s in reversed(self.steps[:step]) if s.expected), self.input)
        if expected:
            return differences(start, expected)
        # An image, a set-up or an earlier step may bring the files that the patch changes.
        if not patch or self.environment.image or not all(earlier.expected for earlier in self.steps[:step]):
            return None
        try:
            return patches.changes_of(patch, start)
        except patches.PatchFailed:
            if self.environment.set_up or self.environment.prepare:
                return None
            raise

    def reference_paths(self, steps: int | None = None) -> set[str]:
        """Return the paths that the references change, of all steps or of the first few. A script's are unknown."""
        paths: set[str] = set()
        for number, step in enumerate(self.steps[:steps]):
            if (changes := self.reference(number)) is not None:
                paths.update(change.path for change in changes)
            elif step.patch:
                paths.update(patches.paths_in(step.patch))
        return paths


class SuiteVariant(Strict):
    """A set-up that a suite itself compares. Each is crossed with the user's variants."""

    name: str
    tag: str
    """That of the tasks that it takes."""
    skills: tuple[Skill, ...] = ()
    max_turns: int | None = None


class Suite(Value):
    """A set of tasks, with the defaults of their format."""

    name: str
    format: str
    tasks: tuple[Task, ...]
    defaults: dict[str, JsonValue] = {}
    """Variant settings that hold unless the user gives others."""
    agent_defaults: dict[str, dict[str, JsonValue]] = {}
    """The same, for one agent each."""
    new_run_defaults: dict[str, dict[str, JsonValue]] = {}
    """Laid over `agent_defaults` when a run starts, and kept with it: new defaults, and those from variables."""
    watched: tuple[str, ...] = ()
    """Further paths, from the repository's root, whose change runs a gate."""
    variants: tuple[SuiteVariant, ...] = ()
    notes: tuple[str, ...] = ()
    """What its reader left out or assumed, for `check` and the report."""
    counts_unusable: bool = False
    """Whether a task with a problem stays in the run. Its trials are errors, until it is mended and resumed."""
    lacks: tuple[str, ...] = ()
    """Why no real model may run it. It can still be listed, previewed and rehearsed."""
