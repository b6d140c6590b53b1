"""What every sandbox offers. "The sandbox could not run this" is a `Fault`; a failed command is not."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol, Self

from proctor.core.network import Network
from proctor.core.resources import Resources
from proctor.core.task import Task
from proctor.sandboxes.workspace import Files, Workspace

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Mount:
    """A host path that commands can read."""

    source: Path
    target: str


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


@dataclass(frozen=True)
class Command:
    """Runs in the workspace, with the sandbox's variables and then these. It never gets the host's."""

    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)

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

    @classmethod
    @abstractmethod
    def problem(cls) -> str | None:
        """Why it cannot work on this machine, and the mend."""

    @classmethod
    @abstractmethod
    def open(cls, spec: SandboxSpec) -> AbstractAsyncContextManager[Self]:
        """A sandbox whose workspace holds the task's input. Leaving it removes everything."""

    @classmethod
    async def sweep(cls, run_id: str) -> None:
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
