"""Where a task's commands run: the image, the set-up, the resources and the network."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from pydantic import Field

from proctor.core.network import Network
from proctor.core.trees import Tree
from proctor.core.values import Settings, Strict

HOST_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}", re.DOTALL)
"""A whole value of this form names a variable of the host, and perhaps a fallback."""
HOST_VARIABLE_IN_TEXT = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class Limits(Settings):
    """Resource limits of a container. None is no limit."""

    cpus: float | None = Field(default=None, ge=0.01)
    """How many processors the container may use."""
    memory_mb: int | None = Field(default=None, ge=6)
    """The most memory that it may use."""
    processes: int | None = Field(default=None, ge=16)
    """The most processes and threads that it may have."""
    storage_mb: int | None = Field(default=None, gt=0)
    """Its disk size. This is recorded and not enforced."""


class Sizes(Settings):
    """Limits for one attempt.

    New files past the caps on changes are left out of the stored work. Too much disk, output or too many
    processes kills its commands.
    """

    changes_mb: int = Field(default=256, gt=0)
    """The most that is stored of the agent's new files. Edits to existing files are always stored."""
    changed_files: int = Field(default=20_000, gt=0)
    """The most new files that are stored."""
    workspace_mb: int = Field(default=8192, gt=0)
    """The most that is copied out of a container to find the changes."""
    disk_mb: int = Field(default=32_768, gt=0)
    """The most that the sandbox's own files may take, input included. Past it, commands are killed."""
    output_mb: int = Field(default=1024, gt=0)
    """The most that one command may print before it is killed."""
    processes: int = Field(default=8192, ge=16)
    """The most processes and threads at once. In a container, `limits.processes` takes its place."""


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
    """The files that the command runs on, in place of the task's input."""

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
    """The Dockerfile's name in the `build` folder."""
    local_images: dict[str, str] = {}
    """Images that no registry has, each with advice on how to get it.

    The preflight looks for them. The advice is part of the task's hash, so it must not be reworded.
    """
    compose: Tree | None = None
    """The folder with a compose file, whose service `main` is the agent's container."""
    start_timeout: float = 600
    workdir: str = "/workspace"
    """The working directory. If it is empty, the image's is used."""
    user: str = ""
    """The user who runs commands. If it is empty, the image's is used."""
    folders: tuple[str, ...] = ()
    """Folders that are created when a container starts, writable by every user."""
    mounts: dict[str, Tree] = {}
    """Read-only trees, by their paths in the sandbox. They are never copied, so they may be of any size."""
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
    """The Docker network that a container joins while its network is open, in place of the engine's default."""
    docker_neighbours: tuple[str, ...] = ()
    """Containers that the user runs on that network. The preflight looks for them."""
    variables: dict[str, str] = {}
    host_variables: tuple[str, ...] = ()
    """The names of the host's variables that the task may read. Their values are never part of the task."""
    keeps_services: bool = False
    """Whether the background processes of the agent's finished commands keep running for grading."""

    def filled(self, variables: Mapping[str, str], host: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Replace each reference to an allowed host variable by its value. One with no value is left out."""

        def fill(value: str) -> str | None:
            named = HOST_VARIABLE.fullmatch(value)
            return host.get(named[1], named[2]) if named and named[1] in self.host_variables else value

        return {name: found for name, value in variables.items() if (found := fill(value)) is not None}


@cache
def default_environment() -> Environment:
    """Return one environment for a reader to share among the tasks that set nothing, as a suite may have thousands."""
    return Environment()


def built_image(context: Tree) -> str:
    return f"proctor-build:{context.digest[:32]}"
