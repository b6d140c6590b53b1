"""What every sandbox offers. "The sandbox could not run this" is a `Fault`; a failed command is not."""

import asyncio
import os
import posixpath
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol, Self

from pydantic import JsonValue

from proctor.core.errors import Fault
from proctor.core.network import Network
from proctor.core.resources import Resources
from proctor.core.task import Artifact, Script, Task
from proctor.core.trees import Blob
from proctor.sandboxes.gpus import Gpu
from proctor.sandboxes.workspace import Files, Workspace

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Mount:
    """A host path that commands see."""

    source: Path
    target: str
    writable: bool = False


def masked(mounts: Sequence[Mount], hidden: Sequence[Path]) -> Iterator[tuple[str, bool]]:
    """Where commands would see the hidden paths under the mounts, and whether each is a folder."""
    for mount in mounts:
        source = mount.source.resolve()
        covered: list[Path] = []
        for path in sorted(path for path in hidden if path != source and path.is_relative_to(source)):
            if path.exists() and not any(map(path.is_relative_to, covered)):
                covered.append(path)
                yield os.path.join(mount.target, path.relative_to(source)), path.is_dir()


@dataclass(frozen=True)
class SandboxSpec:
    task: Task
    run_id: str
    scratch: Path
    """A folder in which the sandbox may make its own."""
    resources: Resources
    network: Network = "none"
    mounts: tuple[Mount, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Host paths that stay out of sight even when they lie under a mount."""
    cards: tuple[Gpu, ...] = ()
    """The only GPUs that commands see."""
    lease: str | None = None
    """The name of the lease on them, for a sandbox that can outlive Proctor."""
    overlay_min_files: int | None = None
    """From how many files on the input may be shared and not copied."""
    persistent_workspace: Path | None = None
    """A host folder that is the workspace itself, so that hours of work outlive a kill. It may hold earlier work."""

    @property
    def persistent_folders(self) -> list[Path]:
        """Those of the host that commands write to, and that stay when the sandbox is removed."""
        return [*filter(None, [self.persistent_workspace]), *(mount.source for mount in self.mounts if mount.writable)]


@dataclass(frozen=True)
class Command:
    """Runs in the workspace, with the sandbox's variables and then these. It never gets the host's."""

    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    """In a container, in place of the agent's. Empty for the image's own."""
    service: str | None = None
    """The sidecar to run in, in place of the agent's container."""

    @classmethod
    def bash(
        cls, line: str, variables: Mapping[str, str] | None = None, user: str | None = None, service: str | None = None
    ) -> Self:
        """By bash if there is one, and otherwise by sh."""
        choice = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'
        return cls(("sh", "-c", choice, line), variables or {}, user, service)

    @classmethod
    def shell(cls, line: str, variables: Mapping[str, str] | None = None) -> Self:
        return cls(("sh", "-c", line), variables or {})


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


class Process(Protocol):
    async def send(self, data: bytes) -> None:
        """Write to stdin. Data for a process that has stopped reading is dropped."""

    def close_stdin(self) -> None: ...

    async def wait(self) -> int:
        """The exit code, 128 + N after signal N. It does not wait for children left in the background."""

    async def kill(self) -> None:
        """End the process and its descendants."""


class Sandbox(ABC):
    """One trial's processes. Opening it starts none; the first command does."""

    name: ClassVar[str]
    runs_images: ClassVar[bool] = False
    closes_network: ClassVar[bool] = True
    keeps_folders: ClassVar[bool] = False
    """Whether it heeds a kept workspace and writable mounts."""
    caveats: tuple[str, ...] = ()
    """Where it isolates less than Proctor promises."""

    workspace: Workspace
    home: Files
    variables: Mapping[str, str] = {}
    """For every command from now on, over the task's own."""
    neighbours: tuple[str, ...] = ()
    """Host names that commands reach directly, such as a task's sidecars."""
    used = False
    """Whether any process has been started."""
    facts: Mapping[str, JsonValue] = {}
    """For the attempt's record: the image, and the limits that hold."""

    @classmethod
    @abstractmethod
    def unavailable_reason(cls) -> str | None:
        """Why it cannot work on this machine, and the mend."""

    @classmethod
    @abstractmethod
    def open(cls, spec: SandboxSpec) -> AbstractAsyncContextManager[Self]:
        """A sandbox whose workspace holds the task's input. Leaving it removes all but the kept folders."""

    @classmethod
    async def remove_orphans(cls, run_id: str) -> None:
        """Remove what a killed run left behind, for sandboxes that can outlive Proctor."""
        return

    @abstractmethod
    async def start(self, command: Command, stdout: Sink, stderr: Sink | None = None) -> Process:
        """Start a command with an open stdin. Without `stderr`, both streams go to `stdout`, in order."""

    @abstractmethod
    async def listen(self) -> Listener:
        """An address that commands reach even without a network. It lasts until `halt`."""

    @abstractmethod
    async def halt(self) -> None:
        """End every process. The workspace and the home stay, and later commands can run."""

    async def protect_services(self) -> None:
        """Let the processes that run now, which are the task's own services, outlive every `halt`."""
        return

    def die_with_parent(self) -> None:
        """Let later commands die with Proctor, for sandboxes that can outlive it."""
        return

    async def use_network(self, network: Network) -> None:
        """For a task whose phases have different networks. It may end the processes that run."""
        return

    async def ran_out_of_memory(self) -> bool:
        """Whether a process was killed for memory since this was last asked."""
        return False

    async def put(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str] = ()) -> None:
        """Write anywhere in a container, by absolute paths, having first replaced `emptied` by empty folders."""
        raise Fault(f"the {self.name} sandbox has no files outside its workspace", retry=False)

    async def fetch(self, artifact: Artifact) -> dict[str, Blob]:
        """The files at or under a path of a container, by absolute paths. It may raise `WorkspaceTooLarge`."""
        raise Fault(f"the {self.name} sandbox has no files outside its workspace", retry=False)

    async def put_script(self, script: Script, emptied: Sequence[str] = ()) -> None:
        """Its folder then holds its files alone. A script with no files is the image's own."""
        folder = posixpath.dirname(script.path)
        files = {f"{folder}/{name}": blob for tree in script.files for name, blob in tree.files()}
        if files:
            # A script saved on Windows would not start, and the failure would pass for the agent's.
            text = files[script.path].data.removeprefix(b"\xef\xbb\xbf")
            is_windows = text.partition(b"\n")[0].endswith(b"\r")
            files[script.path] = Blob(text.replace(b"\r\n", b"\n") if is_windows else text, "executable")
        await self.put(files.items(), [*emptied, folder] if files else emptied)

    def add_caveat(self, text: str) -> None:
        self.caveats = tuple(dict.fromkeys((*self.caveats, text)))

    def locate(self, mount: Mount) -> str:
        """Where commands find a mount."""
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
        process = await self.start(command, stdout.write, None if merge else stderr.write)
        try:
            async with asyncio.timeout(timeout):
                await process.send(stdin)
                process.close_stdin()
                exit_code = await process.wait()
        except TimeoutError:
            await process.kill()
            exit_code = None
        return Finished(exit_code, stdout.value(), stderr.value(), bool(stdout.dropped or stderr.dropped))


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
