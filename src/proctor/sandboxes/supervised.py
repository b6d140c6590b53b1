"""Sandboxes on the host's own kernel, whose commands are started by `supervisor/`."""

import asyncio
import os
import socket
import sys
import tempfile
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Self, cast

from proctor.core.errors import Fault, RunStopped
from proctor.core.network import Network
from proctor.sandboxes.base import Command, Handler, Listener, Process, Sandbox, SandboxSpec, Sink, Terminal, accepting
from proctor.sandboxes.folder import Folder
from proctor.sandboxes.overlay import Overlay, OverlayWorkspace, copy_layer, overlaid, prepared_layers
from proctor.sandboxes.pipes import Ends, Input, Output, readable
from proctor.sandboxes.resource_limits import Cap, ResourceLimits, bytes_under
from proctor.sandboxes.scratch import discard, is_full, work_on
from proctor.sandboxes.snapshot import FolderWorkspace
from proctor.sandboxes.supervisors import Server, Supervisor, packed

_SHARED_MEMORY_MB = 4096


class SupervisedSandbox(Sandbox):
    def __init_subclass__(cls) -> None:
        # To ignore it would run commands with less isolation than the subclass asks for.
        if hasattr(cls, "launcher"):
            raise TypeError(f"{cls.__name__}.launcher is no longer used. Give bubblewrap's line in `isolation`.")

    def __init__(self, spec: SandboxSpec, folder: Path, overlay: Overlay | None = None) -> None:
        self.spec = spec
        self.folder = folder
        self.is_online = spec.network == "open"
        self.on_host("workspace").mkdir(exist_ok=True)
        self.overlay = overlay
        place = (self.on_host("workspace"), self.seen_at("workspace"), spec)
        self.workspace = OverlayWorkspace(*place, overlay) if overlay else FolderWorkspace(*place)
        self.facts = {"overlay": True} if overlay else {}
        self._supervisor: Supervisor | None = None
        self._starting = asyncio.Lock()
        self._processes: list[_Process] = []
        self._limits = ResourceLimits(self, spec, _SHARED_MEMORY_MB)

    @cached_property
    def home(self) -> Folder:  # type: ignore[override]
        """Made when it is first needed, which with file tools alone is never."""
        self.on_host("home").mkdir(exist_ok=True)
        home = Folder(self.on_host("home"), self.seen_at("home"))
        if self.overlay:
            home.through = self.overlay.root
        return home

    def on_host(self, name: str) -> Path:
        """Return the host's path of the folder `workspace`, `home` or `tmp`."""
        return (name == "workspace" and self.spec.persistent_workspace) or self.folder / name

    @abstractmethod
    def seen_at(self, name: str) -> str:
        """Return the path at which commands see that folder."""

    @abstractmethod
    def search_path(self) -> str: ...

    def isolation(self) -> list[str]:
        """Return the command line of the bubblewrap whose sandbox the supervisor joins, if there is one."""
        return []

    @staticmethod
    def interpreter() -> AbstractContextManager[str]:
        """Give the path by which to start this Python for supervisors."""
        return nullcontext(sys.executable)

    @classmethod
    @asynccontextmanager
    async def open(cls, spec: SandboxSpec) -> AsyncIterator[Self]:
        if is_full(spec.scratch):
            raise RunStopped(f"the disk of {spec.scratch.parent} is full. Free some space or set TMPDIR, then resume.")
        folder = Path(tempfile.mkdtemp(dir=spec.scratch))
        try:
            async with overlaid(spec, folder) as overlay:
                if not overlay:
                    for layer in prepared_layers(spec):
                        await copy_layer(layer, folder / layer.name)
                sandbox = await work_on([spec.files.root if spec.files else None], partial(cls, spec, folder, overlay))
                try:
                    await sandbox._limits.allow_earlier_work()
                    yield sandbox
                finally:
                    await sandbox.halt()
            # A command that could not write looks just like one that failed.
            if sandbox.used and is_full(folder):
                raise Fault("the workspace's disk filled up")
        finally:
            await discard(folder)

    async def start(self, command: Command, stdout: Sink, stderr: Sink | None = None) -> Process:
        return await self._limits.metered(partial(self._begin, self._encoded(command)), stdout, stderr)

    async def start_in_terminal(self, command: Command, output: Sink, size: os.terminal_size) -> Terminal:
        encoded = self._encoded(command)
        own_end, child_end = await self._handles(b"T", 2, "a terminal")
        self._processes.append(process := _Process(output, None, (own_end, child_end)))
        await process.resize(size)
        await process.begin(await self._running(), encoded)
        return process

    def _encoded(self, command: Command) -> bytes:
        environment, gpus = self.spec.environment, ",".join(gpu.uuid for gpu in self.spec.gpus)
        variables = {
            "PATH": self.search_path(),
            "HOME": self.seen_at("home"),
            "TMPDIR": self.seen_at("tmp"),
            "LANG": "C.UTF-8",
            **self.spec.filled(environment.variables),
            # Without isolation every GPU's device is there, and only an empty list keeps a command off them.
            **({"CUDA_VISIBLE_DEVICES": gpus} if gpus or not self.closes_network else {}),
            **self.variables,
            **command.variables,
        }
        settings = _as_bytes([f"{name}={value}" for name, value in variables.items()])
        return packed(list(map(_as_bytes, command.choices)), dict(each.split(b"=", 1) for each in settings))

    @asynccontextmanager
    async def expose(self, handler: Handler) -> AsyncIterator[str]:
        listener = await self.listen()
        async with accepting(listener.socket, handler, listener.url) as url:
            yield url

    async def listen(self) -> Listener:
        [handle] = await self._handles(b"L", 1, "the trial's endpoint")
        listener = socket.socket(fileno=handle)
        return Listener(listener, f"http://127.0.0.1:{listener.getsockname()[1]}")

    async def use_network(self, network: Network) -> None:
        if (network == "open") != self.is_online:
            await self.halt()
            self.is_online = not self.is_online

    async def halt(self) -> None:
        if self._supervisor is None:
            return
        supervisor, self._supervisor = self._supervisor, None
        try:
            async with aclosing(supervisor):
                await self._limits.stop_watching()
        finally:
            while self._processes:
                self._processes.pop().close()

    async def _handles(self, order: bytes, number: int, what: str) -> list[int]:
        """Have the supervisor open something inside the sandbox, and return its file descriptors."""
        with (await self._running()).request(order) as channel:
            await readable(channel.fileno())
            handles = socket.recv_fds(channel, 1, number)[1]
        if not handles:
            raise Fault(f"the sandbox ended before it opened {what}")
        for handle in handles:
            os.set_inheritable(handle, False)
        return handles

    async def _begin(self, command: bytes, stdout: Sink, stderr: Sink | None) -> Process:
        supervisor = await self._running()
        process = _Process(stdout, stderr)
        self._processes.append(process)
        await process.begin(supervisor, command)
        return process

    def _announce(self, cap: str) -> None:
        line = self._limits.record(cast(Cap, cap))
        for process in self._processes:
            process.say(line)

    async def _poll_disk(self, supervisor: Supervisor) -> None:
        if await self._limits.is_over_disk(await asyncio.to_thread(bytes_under, self.folder)):
            self._announce("disk")
            supervisor.end_commands()

    async def _running(self) -> Supervisor:
        async with self._starting:
            try:
                return self._supervisor or await self._launch()
            except OSError as error:
                await self.halt()
                raise Fault(f"the {self.name} sandbox did not start: {error}") from error
            except asyncio.CancelledError:
                await self.halt()
                raise

    async def _launch(self) -> Supervisor:
        for name in ("home", "tmp"):
            self.on_host(name).mkdir(exist_ok=True)
        line, limits = _as_bytes(self.isolation()), self._limits
        request = packed(os.fsencode(self.seen_at("workspace")), line, limits.processes, limits.shared_memory_mb << 20)
        server = await self.spec.resources.get((Server, self.name), partial(Server, self.interpreter))
        self._supervisor = supervisor = Supervisor(await server.fork(), self._announce)
        self.used = True
        await supervisor.open(request)
        limits.watch(partial(self._poll_disk, supervisor))
        return supervisor


def _as_bytes(words: Sequence[str]) -> list[bytes]:
    encoded = os.fsencode("\0".join(words)).split(b"\0") if words else []
    if len(encoded) != len(words):
        raise Fault("a command or variable holds a NUL character", retry=False)
    return encoded


class _Process:
    def __init__(self, stdout: Sink, stderr: Sink | None, terminal: Ends | None = None) -> None:
        self._ended = asyncio.Event()
        self._result: int | Exception | None = None
        self._channel: socket.socket | None = None
        self._stdin = Input(terminal and (os.dup(terminal[0]), terminal[1]))
        self._outputs = [Output(sink, self._end, terminal) for sink in (stdout, stderr) if sink]

    async def begin(self, supervisor: Supervisor, command: bytes) -> None:
        streams = [self._stdin.child_end, self._outputs[0].child_end, self._outputs[-1].child_end]
        try:
            self._channel = supervisor.request(b"R", streams)
        finally:
            for stream in set(streams):
                os.close(stream)
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self._channel, command)
        loop.add_reader(self._channel.fileno(), self._read_exit_code, self._channel)

    async def send(self, data: bytes) -> None:
        await self._stdin.send(data)

    def close_stdin(self) -> None:
        self._stdin.close()

    async def resize(self, size: os.terminal_size) -> None:
        self._stdin.resize(size)

    async def wait(self) -> int:
        await self._ended.wait()
        if isinstance(self._result, Exception):
            raise self._result
        assert self._result is not None
        return self._result

    async def kill(self) -> None:
        if self._channel:
            with suppress(OSError):
                self._channel.send(b"K")
        await self._ended.wait()

    def say(self, line: bytes) -> None:
        self._outputs[-1].say(line)

    def close(self) -> None:
        self._end(137)
        for output in self._outputs:
            output.close()

    def _read_exit_code(self, channel: socket.socket) -> None:
        try:
            code = channel.recv(1)
        except OSError:
            code = b""
        self._end(code[0] if code else Fault("the sandbox ended while a command was running"))

    def _end(self, result: int | Exception) -> None:
        if self._channel:
            asyncio.get_running_loop().remove_reader(self._channel.fileno())
            self._channel.close()
            self._channel = None
        self._stdin.close()
        for output in self._outputs:
            output.finish()
        if self._result is None:
            self._result = result
        self._ended.set()
