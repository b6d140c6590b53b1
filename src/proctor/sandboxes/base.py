"""The base class of sandboxes. A sandbox that cannot run a command raises `Fault`; a failed command does not."""

import asyncio
import os
import posixpath
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol, Self

from pydantic import JsonValue

from proctor.core.errors import Fault
from proctor.core.logs import TrialLogger
from proctor.core.network import Network
from proctor.core.resources import Resources
from proctor.core.task import Artifact, Environment, Script
from proctor.core.threads import offload
from proctor.core.trees import Blob, Tree, size_of
from proctor.sandboxes.nvidia import Gpu
from proctor.sandboxes.workspace import Files, Workspace

Sink = Callable[[bytes], None]
Handler = Callable[[], asyncio.BaseProtocol]
"""Makes the protocol that serves one connection."""

_BASH_OR_SH = ("sh", "-c", 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"')

_log = TrialLogger(__name__)


@dataclass(frozen=True)
class Mount:
    """A host path that commands see."""

    source: Path
    target: str
    writable: bool = False


def masked(mounts: Sequence[Mount], hidden: Sequence[Path]) -> Iterator[tuple[str, bool]]:
    """Yield where commands would see the hidden paths under the mounts, and whether each is a folder."""
    for mount in mounts:
        source = mount.source.resolve()
        covered: list[Path] = []
        for path in sorted(path for path in hidden if path != source and path.is_relative_to(source)):
            if path.exists() and not any(map(path.is_relative_to, covered)):
                covered.append(path)
                yield os.path.join(mount.target, path.relative_to(source)), path.is_dir()


@dataclass(frozen=True)
class SandboxSpec:
    """All that a backend needs to open a sandbox. It knows nothing of tasks."""

    environment: Environment
    run_id: str
    scratch: Path
    """A folder in which the sandbox may make its own."""
    resources: Resources
    files: Tree | None = None
    """The files that the workspace starts with."""
    network: Network = "none"
    later_networks: tuple[Network, ...] = ()
    """Those that `use_network` may be asked for."""
    mounts: tuple[Mount, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Host paths that stay out of sight even when they lie under a mount."""
    host_variables: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    """Where the values of the environment's `host_variables` are looked up."""
    gpus: tuple[Gpu, ...] = ()
    """The only GPUs that commands see."""
    lease: str | None = None
    """The name of the lease on the GPUs, for a sandbox that can outlive Proctor."""
    overlay_min_files: int | None = None
    """With this many files or more, they may be shared and not copied."""
    prepared: Path | None = None
    """A host folder whose `workspace`, and `home` if it has one, lie under the sandbox's own. It is never changed."""
    persistent_workspace: Path | None = None
    """A host folder that is the workspace itself, so that hours of work outlive a kill. It may hold earlier work."""
    changes: Literal["required", "optional", "unused"] = "required"
    """Whether the workspace's changes are needed. Optional ones are given up where they are costly to find."""
    untracked: tuple[str, ...] = ()
    """Folders of the workspace whose content is no part of the work, such as prepared dependencies."""
    never_ignored: Callable[[], Iterable[str]] = tuple
    """Gives the paths whose changes count even if a `.gitignore` matches them."""
    will_expose: bool = False
    """Whether `expose` is known to follow, so that a sandbox may get ready for it while it opens."""

    @property
    def persistent_folders(self) -> list[Path]:
        """The host folders that commands write to, and that stay when the sandbox is removed."""
        writable = (mount.source for mount in self.mounts if mount.writable)
        return [*filter(None, [self.persistent_workspace]), *writable]

    def filled(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Replace references to the allowed host variables by their values."""
        return self.environment.filled(variables, self.host_variables)

    def allowed_host_variables(self) -> dict[str, str]:
        names = self.environment.host_variables
        return {name: self.host_variables[name] for name in names if name in self.host_variables}


@dataclass(frozen=True)
class Command:
    """A program to run in the workspace. It gets the sandbox's variables and then these, never the host's."""

    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    """The user in a container, in place of the agent's. Empty for the image's own."""
    service: str | None = None
    """The sidecar to run in, in place of the agent's container."""

    @classmethod
    def bash(
        cls, line: str, variables: Mapping[str, str] | None = None, user: str | None = None, service: str | None = None
    ) -> Self:
        """Return a command that runs a line in bash if there is one, and otherwise in sh."""
        return cls((*_BASH_OR_SH, line), variables or {}, user, service)

    @classmethod
    def shell(cls, line: str, variables: Mapping[str, str] | None = None) -> Self:
        return cls(("sh", "-c", line), variables or {})

    @property
    def choices(self) -> list[Sequence[str]]:
        """Command lines that do the same, the quickest first, for a sandbox that can try one after another."""
        *start, line = self.argv
        return [("bash", "-c", line), self.argv] if tuple(start) == _BASH_OR_SH else [self.argv]


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """None after a timeout."""
    stdout: bytes
    stderr: bytes
    cut: bool
    """Whether output was over the limit, so that its middle is missing."""

    @property
    def text(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


@dataclass(frozen=True)
class Listener:
    """A listening socket on the host, and its address as commands see it."""

    socket: socket.socket
    url: str


@asynccontextmanager
async def accepting(listener: socket.socket, handler: Handler, url: str) -> AsyncIterator[str]:
    """Pass a host socket's connections to a handler inside the block, and give the URL that leads to the socket."""
    server = await asyncio.get_running_loop().create_server(handler, sock=listener)
    try:
        yield url
    finally:
        server.close()


class Process(Protocol):
    async def send(self, data: bytes) -> None:
        """Write to stdin. Data for a process that has stopped reading is dropped."""

    def close_stdin(self) -> None: ...

    async def wait(self) -> int:
        """Return the exit code, 128 + N after signal N. It does not wait for children left in the background."""

    async def kill(self) -> None:
        """End the process and its descendants."""


class Terminal(Process, Protocol):
    """A process in a terminal of its own. What is sent to it counts as typed."""

    async def resize(self, size: os.terminal_size) -> None: ...


class Sandbox(ABC):
    """An isolated place for one attempt's files and processes. Opening it need not start a process."""

    name: ClassVar[str]
    runs_images: ClassVar[bool] = False
    closes_network: ClassVar[bool] = True
    keeps_folders: ClassVar[bool] = False
    """Whether it supports a persistent workspace and writable mounts."""
    caveats: tuple[str, ...] = ()
    """Where it isolates less than Proctor promises."""

    spec: SandboxSpec
    workspace: Workspace
    home: Files
    variables: Mapping[str, str] = {}
    """Set for every later command, over the environment's own."""
    neighbours: tuple[str, ...] = ()
    """Host names that commands reach directly, such as sidecars."""
    used = False
    """Whether any process has been started."""
    ended_background_processes = False
    """Whether `halt` has ended processes that a finished command had left running."""
    facts: Mapping[str, JsonValue] = {}
    """For the attempt's record: the image, and the limits that hold."""

    @classmethod
    def supports(cls, environment: Environment) -> bool:
        return cls.runs_images == bool(environment.image)

    @classmethod
    @abstractmethod
    def unavailable_reason(cls) -> str | None:
        """Say why it cannot work on this machine, and how to fix that."""

    @classmethod
    async def preflight(cls, environment: Environment) -> list[str]:
        """Return what this machine lacks for an environment, with the fix for each."""
        return []

    @classmethod
    async def storage(cls) -> dict[Path, str]:
        """Return the folders besides the scratch folder that it fills, each with a way to free space there."""
        return {}

    @classmethod
    async def gpu_problem(cls, specs: Sequence[SandboxSpec]) -> str | None:
        """Say why these sandboxes could not have their GPUs, if that can be found out cheaply."""
        return None

    @classmethod
    def engine_address(cls) -> str | None:
        """Return the socket of the container engine in which its processes may outlive Proctor, if there is one."""
        return None

    @classmethod
    @abstractmethod
    def open(cls, spec: SandboxSpec) -> AbstractAsyncContextManager[Self]:
        """Open a sandbox whose workspace holds the spec's files. Leaving it removes all but the persistent folders."""

    @classmethod
    async def remove_orphans(cls, run_id: str) -> None:
        """Remove what a killed run left behind, for sandboxes that can outlive Proctor."""
        return

    @abstractmethod
    async def start(self, command: Command, stdout: Sink, stderr: Sink | None = None) -> Process:
        """Start a command with an open stdin. Without `stderr`, both streams go to `stdout`, in order."""

    async def start_in_terminal(self, command: Command, output: Sink, size: os.terminal_size) -> Terminal:
        """Start a command that controls a new terminal inside the sandbox."""
        raise Fault(f"the {self.name} sandbox has no terminal. Send the output to a pipe or a file.", retry=False)

    @abstractmethod
    def expose(self, handler: Handler) -> AbstractAsyncContextManager[str]:
        """Give commands a URL whose connections go to the handler, even without a network. It lasts until `halt`."""

    @abstractmethod
    async def halt(self) -> None:
        """End every process. The workspace and the home stay, and later commands can run."""

    async def protect_services(self) -> None:
        """Let the processes that run now, which are the environment's own services, outlive every `halt`."""
        return

    def die_with_parent(self) -> None:
        """Make later commands end when Proctor does, for sandboxes that can outlive it."""
        return

    async def use_network(self, network: Network) -> None:
        """Switch to another network. It may end the processes that run."""
        return

    async def check_gpus(self) -> None:
        """Raise `Fault` unless commands see exactly the leased GPUs. An engine may ignore a request for them."""
        if not self.closes_network:
            return
        line = 'for device in /dev/nvidia[0-9]*; do [ ! -e "$device" ] || echo "${device#/dev/}"; done'
        seen = sorted((await self.run(Command.shell(line))).text.split())
        if seen != (leased := sorted(gpu.device.name for gpu in self.spec.gpus)):
            found = ", ".join(seen) or "none"
            raise Fault(f"the sandbox was to have the GPU {', '.join(leased)}, and has {found}.", retry=False)

    async def ran_out_of_memory(self) -> bool:
        """Say whether a process was killed for memory since this was last asked."""
        return False

    async def put(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str] = ()) -> None:
        """Write anywhere in a container, by absolute paths, having first replaced `emptied` by empty folders."""
        raise Fault(f"the {self.name} sandbox has no files outside its workspace", retry=False)

    async def fetch(self, artifact: Artifact) -> dict[str, Blob]:
        """Return the files at or under a container's path, by absolute paths. It may raise `WorkspaceTooLarge`."""
        raise Fault(f"the {self.name} sandbox has no files outside its workspace", retry=False)

    async def put_script(self, script: Script, emptied: Sequence[str] = (), *, replaces: bool = True) -> str:
        """Replace a script's folder by its files, and return its path. A script with no files is the image's own.

        Without `replaces`, the folder's other files stay. Outside a container, the folder lies in the home.
        """
        folder = posixpath.dirname(script.path)
        files = await offload(
            lambda: {f"{folder}/{name}": blob for tree in script.files for name, blob in tree.files()},
            size_of(*script.files),
        )
        if files:
            # A script saved on Windows would not start, and the failure would pass for the agent's.
            text = files[script.path].data.removeprefix(b"\xef\xbb\xbf")
            is_windows = text.partition(b"\n")[0].endswith(b"\r")
            files[script.path] = Blob(text.replace(b"\r\n", b"\n") if is_windows else text, "executable")
        if self.runs_images:
            await self.put(files.items(), [*emptied, folder] if files and replaces else emptied)
            return script.path
        await self.home.write_many((path.lstrip("/"), blob) for path, blob in files.items())
        return self.home.path + script.path

    def add_caveat(self, text: str) -> None:
        self.caveats = tuple(dict.fromkeys((*self.caveats, text)))

    def locate(self, mount: Mount) -> str:
        """Return the path at which commands find a mount."""
        return mount.target

    async def run(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        stdin: bytes = b"",
        limit: int = 1 << 20,
        merge: bool = False,
    ) -> Finished:
        """Run a command to its end, keeping at most `limit` bytes of each stream."""
        stdout, stderr = BothEnds(limit), BothEnds(limit)
        # Arguments and variables may hold credentials.
        _log.debug("running %s in %s, with a limit of %s s", command.argv[0], self.name, timeout)
        process = await self.start(command, stdout.write, None if merge else stderr.write)
        try:
            async with asyncio.timeout(timeout):
                await process.send(stdin)
                process.close_stdin()
                exit_code = await process.wait()
        except TimeoutError:
            await process.kill()
            exit_code = None
        _log.debug("%s ended with %s", command.argv[0], exit_code)
        return Finished(exit_code, stdout.value(), stderr.value(), bool(stdout.dropped or stderr.dropped))

    # The rest are the names of version 0.1, which plug-ins may call.

    async def listen(self) -> Listener:
        """Return a host socket that commands reach until `halt`. `expose` also works where there can be none."""
        raise Fault(f"the {self.name} sandbox has no socket on this machine. Use `expose`.", retry=False)

    @classmethod
    def problem(cls) -> str | None:
        return cls.unavailable_reason()

    @classmethod
    async def sweep(cls, run_id: str) -> None:
        await cls.remove_orphans(run_id)

    async def spare(self) -> None:
        await self.protect_services()

    def tether(self) -> None:
        self.die_with_parent()


class BothEnds:
    """Keeps the start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self.dropped = 0

    def write(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - 2 * self._half) > 0:
            del self._kept[self._half : self._half + excess]
            self.dropped += excess

    def value(self) -> bytes:
        gap = b"\n[%d bytes cut]\n" % self.dropped if self.dropped else b""
        return bytes(self._kept[: self._half]) + gap + bytes(self._kept[self._half :])
