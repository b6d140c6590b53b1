"""The tasks that a suite reader yields. The pipeline knows these types, and no format."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, InstanceOf, JsonValue, SerializeAsAny

from proctor.core import patches
from proctor.core.customizations import McpServer, Skill

# Other packages import these names from here.
from proctor.core.environment import HOST_VARIABLE as HOST_VARIABLE
from proctor.core.environment import HOST_VARIABLE_IN_TEXT as HOST_VARIABLE_IN_TEXT
from proctor.core.environment import Environment as Environment
from proctor.core.environment import HealthCheck as HealthCheck
from proctor.core.environment import Limits as Limits
from proctor.core.environment import Prepare as Prepare
from proctor.core.environment import SetUp as SetUp
from proctor.core.environment import Sizes as Sizes
from proctor.core.environment import built_image as built_image
from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.released import ReleasedStep, ReleasedTask
from proctor.core.revision import Revision
from proctor.core.trees import Change, Tree, differences, size_of
from proctor.core.values import Json, Numerous, Settings, Strict, UserPath, Value

FileComparison = Literal["bytes", "lines", "prettier"]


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
    """The file or folder to copy."""
    target: str
    """Where it goes: a path in the workspace, or one under `~/`."""


class Install(Value):
    """Files put in place before the agent starts. They count as no change."""

    source: Tree
    target: str
    """The destination, relative to the workspace, or to the agent's home if it starts with `~/`."""

    @classmethod
    def scan(cls, source: Path, target: str, where: object) -> "Install":
        inner = PurePosixPath(target.removeprefix("~/"))
        if inner.is_absolute() or ".." in inner.parts or not inner.parts:
            raise BadInput(f"{where}: cannot install at {target!r}. Name a path in the workspace or in ~/.")
        if not source.exists():
            raise BadInput(f"{where}: {source}, to be installed, does not exist. Check the path.")
        return cls(source=Tree.scan(source), target=target)


class Script(Strict):
    """A program that is copied into a container, with the files around it, and run there."""

    files: tuple[Tree, ...]
    """The files to copy. Later trees overwrite earlier ones."""
    path: str
    """The program's path in the container. The files are copied to its folder."""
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
    """A score threshold that decides a task's verdict, in place of every step having to pass."""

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


class Step(ReleasedStep, Numerous):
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


class Task(ReleasedTask, Numerous):
    """A piece of work for an agent: its starting files, its environment and its steps."""

    id: str
    steps: tuple[Step, ...]
    input: Tree | None = None
    environment: Environment = Field(default_factory=Environment)
    install: tuple[Install, ...] = ()
    mcp_servers: dict[str, McpServer] = {}
    """MCP servers that the agent gets in addition to its variant's."""
    skills_folder: str | None = None
    """A folder in its container, whose skills the agent gets beside its variant's."""
    git: bool = False
    """Commit the starting files to a new repository, for agents that run commands."""
    repository: str | None = None
    """The path of a git repository whose history, up to its HEAD, goes with the input. It is no part of the hash."""
    commit: str | None = None
    """The commit at which the history of `repository` ends, in place of HEAD."""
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
    """The task's own number of repeats, in place of the run's."""
    notes: tuple[str, ...] = ()
    """What its reader left out or assumed, for `check` and the report."""
    problem: str | None = None
    """Why it cannot run. A new run refuses it or leaves it out, unless its suite `counts_unusable`."""
    needs_precheck: bool = True
    """False for a published benchmark that counts its flawed tasks too. Only `--precheck` then checks the task."""
    graders_file: str | None = None
    """The file in the suite that sets the task's graders, which error messages name."""
    members: tuple["Task", ...] = Field(default=(), exclude=True, repr=False)
    """For a batch, the tasks that it was joined from."""
    origin: InstanceOf[Origin] | None = Field(default=None, exclude=True, repr=False)
    """The suite that the task came from. `load_suite` sets it."""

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
    """The tag of the tasks that this variant runs."""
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
    """Further defaults for single agents, by the agent's name."""
    new_run_defaults: dict[str, dict[str, JsonValue]] = {}
    """Overrides of `agent_defaults` that a new run stores: newer defaults, and those from environment variables."""
    watched: tuple[str, ...] = ()
    """Further paths, from the repository's root, whose change runs a gate."""
    variants: tuple[SuiteVariant, ...] = ()
    notes: tuple[str, ...] = ()
    """What its reader left out or assumed, for `check` and the report."""
    counts_unusable: bool = False
    """Whether a task with a problem stays in the run. Its trials are errors until it is fixed and the run resumed."""
    lacks: tuple[str, ...] = ()
    """What is missing for a run with a real model. The suite can still be listed, previewed and simulated."""
