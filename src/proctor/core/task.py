"""What a suite reader yields. Nothing after the reader knows the format."""

import hashlib
import json
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import ConfigDict, JsonValue

from proctor.core.errors import BadInput
from proctor.core.network import Network
from proctor.core.trees import Change, Tree, differences
from proctor.core.values import Settings, UserPath, Value

Comparison = Literal["bytes", "lines", "prettier"]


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


class Environment(Value):
    """Where a task's commands run."""

    image: str | None = None
    workdir: str = "/workspace"
    network: Network = "none"
    variables: dict[str, str] = {}


class Script(Value):
    """A program that is copied into a container, with the files around it, and run there."""

    files: tuple[Tree, ...]
    """Later ones are laid over earlier ones."""
    path: str
    """Where the program then is. The files go in its folder."""
    variables: dict[str, str] = {}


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
        return self._hash({"steps": {"__all__": {"graders", "expected", "tests"}}})

    def _hash(self, left_out: dict[str, Any]) -> str:
        labels = dict.fromkeys(("id", "tier", "tags", "metadata", "graders_file"), True)
        # Defaults are left out, so that a field added in a later release changes no hash.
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
