"""A container for each attempt, on Docker or on anything that speaks its API, such as Podman."""

import asyncio
import os
import posixpath
import re
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from fnmatch import translate
from functools import partial
from pathlib import Path
from typing import Self

from proctor.core.errors import Fault, RunStopped, WorkspaceTooLarge
from proctor.core.network import Network
from proctor.core.task import Artifact, Environment
from proctor.core.threads import offload
from proctor.core.trees import Blob
from proctor.sandboxes.base import Command, Handler, Listener, Process, Sandbox, SandboxSpec, Sink, Terminal, accepting
from proctor.sandboxes.baseline import Found
from proctor.sandboxes.docker import compose, images, layers, limits, preflight, scripts
from proctor.sandboxes.docker.container import ROOT, Container, Exec
from proctor.sandboxes.docker.files import ContainerFolder
from proctor.sandboxes.docker.resource_monitor import ResourceMonitor
from proctor.sandboxes.docker.settings import settings_for
from proctor.sandboxes.docker.tunnel import Tunnel
from proctor.sandboxes.docker.workspace import ContainerWorkspace
from proctor.sandboxes.engine import LEASE_LABEL, RUN_LABEL, SANDBOX_LABEL, Engine
from proctor.sandboxes.resource_limits import ResourceLimits

_SHARED_MEMORY_MB = 64
_SPARE_HOME = "/home/agent"
_INSTALL_TOOLKIT = "Install the NVIDIA Container Toolkit, and restart Docker."
_OUT_OF_MEMORY = "A process was killed because the container ran out of memory."


class Docker(Sandbox):
    name = "docker"
    runs_images = True
    keeps_folders = True
    used = True
    _runs_entrypoint = True

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self._environment = spec.environment
        self._engine = Engine.find()
        self._labels = {RUN_LABEL: spec.run_id, SANDBOX_LABEL: secrets.token_hex(8)}
        self._labels |= {LEASE_LABEL: spec.lease} if spec.lease else {}
        self._network = self._environment.docker_network or "bridge"
        self._container = Container(self._engine, f"proctor-{self._labels[SANDBOX_LABEL]}")
        self._sidecars: dict[str, Container] = {}
        self._home_variable: dict[str, str] = {}
        self._protected: list[str] | None = None
        self._has_services = self._is_online = self._is_always_open = self._dies_with_parent = False
        self._memory_kills = self._restarts_seen = 0
        self._watchdog: Exec | None = None
        self._limits = ResourceLimits(self, spec, _SHARED_MEMORY_MB)
        self._monitor = ResourceMonitor(self._container, self._limits)
        self._tunnel: Tunnel | None = None
        self._tunnel_stack = AsyncExitStack()
        self._tunnelling = asyncio.Lock()
        self._early_tunnel: list[asyncio.Task[Tunnel]] = []
        """If it fails, `listen` tries again and reports the cause."""
        self._tunnels_closing: list[asyncio.Task[None]] = []
        self._layer_stack = AsyncExitStack()

    @property
    def container(self) -> Container:
        return self._container

    @classmethod
    def unavailable_reason(cls) -> str | None:
        try:
            path = Engine.find().path
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(path)
        except Fault as fault:
            return str(fault)
        except OSError as error:
            return (
                f"no container engine answers at {path} ({error.strerror}). Start Docker, or Podman's socket "
                "(systemctl --user start podman.socket), or set DOCKER_HOST."
            )
        return None

    @classmethod
    async def preflight(cls, environment: Environment) -> list[str]:
        return await preflight.missing_images(environment) + await preflight.network_problems(environment)

    @classmethod
    async def storage(cls) -> dict[Path, str]:
        # An engine in a virtual machine names a folder that is not here.
        folder = (await Engine.find().call("GET", "/info")).get("DockerRootDir")
        return {Path(folder): "docker image prune"} if folder and Path(folder).exists() else {}

    @classmethod
    async def gpu_problem(cls, specs: Sequence[SandboxSpec]) -> str | None:
        # No image is built or pulled to find this out.
        if spec := await preflight.with_present_image(specs):
            try:
                async with cls.open(spec) as sandbox:
                    await sandbox.check_gpus()
            except Fault as fault:
                return f"containers cannot have a GPU ({str(fault).rstrip('.')}). {_INSTALL_TOOLKIT}"
        return None

    @classmethod
    def engine_address(cls) -> str | None:
        return Engine.find().path

    @classmethod
    async def remove_orphans(cls, run_id: str) -> None:
        try:
            await Engine.find().remove_labelled(f"{RUN_LABEL}={run_id}")
        except Fault as fault:
            raise RunStopped(f"{fault}. Fix that, then resume.") from None

    @classmethod
    @asynccontextmanager
    async def open(cls, spec: SandboxSpec) -> AsyncIterator[Self]:
        sandbox, seconds = cls(spec), spec.environment.start_timeout
        try:
            try:
                async with asyncio.timeout(seconds):
                    await sandbox._begin()
            except TimeoutError:
                raise Fault(f"the container was not built and started within {seconds:g} s") from None
            yield sandbox
        finally:
            async with sandbox._layer_stack:
                await sandbox._end()

    async def start(self, command: Command, stdout: Sink, stderr: Sink | None = None) -> Process:
        return await self._limits.metered(partial(self._exec, command), stdout, stderr)

    async def start_in_terminal(self, command: Command, output: Sink, size: os.terminal_size) -> Terminal:
        process = await self._exec(command, output, None, size)
        # Older engines ignore the size that a command starts with.
        await process.resize(size)
        return process

    @asynccontextmanager
    async def expose(self, handler: Handler) -> AsyncIterator[str]:
        listener = await self.listen()
        async with accepting(listener.socket, handler, listener.url) as url:
            yield url

    async def listen(self) -> Listener:
        return Listener(*await (await self._live_tunnel()).listen())

    async def halt(self) -> None:
        await asyncio.gather(*self._early_tunnel, return_exceptions=True)
        await self._monitor.explain_failure()
        processes, tunnel, self._tunnel = await self._monitor.stop_watching(), self._tunnel, None
        try:
            if tunnel:
                tunnel.check()
        finally:
            try:
                if processes:
                    await self._end_processes([process for process in processes if not process.ending.done()])
            finally:
                # The relay is cut off at once. Removing its container takes longer, and nothing need wait for that.
                self._tunnels_closing.append(asyncio.create_task(self._tunnel_stack.pop_all().aclose()))
                await asyncio.gather(*(process.drop(after=2) for process in processes))

    async def protect_services(self) -> None:
        if self._has_services or self._monitor.has_commands:
            await self._catch_up()
            running = (await self._container.script(scripts.LIST_PROCESSES)).stdout.decode().split()
            self._protected = running if self._has_services or len(running) > scripts.KEEPER_PROCESSES else None

    def die_with_parent(self) -> None:
        self._dies_with_parent = True

    async def use_network(self, network: Network) -> None:
        if (network == "open") != self._is_online and not self._is_always_open:
            action = "disconnect" if self._is_online else "connect"
            await self._engine.call("POST", f"/networks/{self._network}/{action}", {"Container": self._container.name})
            self._is_online = not self._is_online

    async def ran_out_of_memory(self) -> bool:
        await self._catch_up()
        earlier, said = self._memory_kills, (await self._container.script(scripts.MEMORY_KILLS)).stdout.strip()
        self._memory_kills = int(said) if said.isdigit() else earlier
        if self._memory_kills > earlier:
            self.add_caveat(_OUT_OF_MEMORY)
        return self._memory_kills > earlier

    async def put(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str] = ()) -> None:
        await self._container.upload(files, emptied)

    async def fetch(self, artifact: Artifact) -> dict[str, Blob]:
        container = self._sidecar(artifact.service) if artifact.service else self._container
        path = posixpath.normpath(posixpath.join(self.workspace.path, artifact.path))
        sizes = self._environment.sizes
        with tempfile.TemporaryFile(dir=self.spec.scratch) as file:
            # The engine sends the excluded files too, and they do not count against the cap.
            copied_mb = max(sizes.workspace_mb, sizes.changes_mb) if artifact.exclude else sizes.changes_mb
            files = await container.download(path, file, copied_mb << 20)
            kept = await offload(partial(_without_excluded, files, artifact.exclude)) if artifact.exclude else files
            if sum(found.size for found in kept) > sizes.changes_mb << 20:
                raise WorkspaceTooLarge(f"{path} holds more than {sizes.changes_mb} MiB")
            folder = posixpath.dirname(path)
            return await offload(lambda: {posixpath.join(folder, found.path): found.read() for found in kept})

    async def _exec(
        self, command: Command, stdout: Sink, stderr: Sink | None, terminal: os.terminal_size | None = None
    ) -> Exec:
        await self._catch_up()
        if self._tunnel:
            await self._live_tunnel()
        if self._dies_with_parent and (self._watchdog is None or self._watchdog.ending.done()):
            watchdog = await self._container.start(("sh", "-c", scripts.WATCHDOG), ROOT, {}, lambda _: None, None)
            self._watchdog = self._monitor.follow(watchdog)
        if command.service:
            process = await self._sidecar(command.service).start(command.argv, command.user or "", {}, stdout, stderr)
        else:
            user = self._environment.user if command.user is None else command.user
            home = self._home_variable if user == self._environment.user else {}
            variables = {**home, **self.variables, **command.variables}
            keeps = self._environment.keeps_services and not terminal
            argv = ("sh", "-c", scripts.KEEP_PIPES, "sh", *command.argv) if keeps else command.argv
            process = await self._container.start(argv, user, variables, stdout, stderr, terminal=terminal)
        return self._monitor.follow(process)

    async def _catch_up(self) -> None:
        """Forget what a restart has made untrue."""
        await self._monitor.finish_cut()
        if self._restarts_seen != self._container.restarts:
            self._restarts_seen, self._memory_kills, self._protected = self._container.restarts, 0, None

    async def _live_tunnel(self) -> Tunnel:
        async with self._tunnelling:
            if self._tunnel is None or self._tunnel.is_stranded:
                opening = Tunnel.open(self._container, self.spec, self._labels)
                tunnel = await self._tunnel_stack.enter_async_context(opening)
                if self._tunnel:
                    await tunnel.take_over(self._tunnel)
                self._tunnel = tunnel
            return self._tunnel

    async def _begin(self) -> None:
        environment = self._environment
        if not environment.image:
            raise Fault("the environment names no image. Give it one, or use another sandbox.", retry=False)
        networks = {self.spec.network, environment.network, *self.spec.later_networks}
        networks |= {"open"} if environment.set_up else set()
        self._is_always_open = networks == {"open"}
        settings = settings_for(self.spec, self._limits, self._labels)
        layer = None
        if environment.compose:
            names = await compose.up(self._engine, self.spec, settings, self._labels, is_open=self._is_always_open)
            self._container.name = names.pop(compose.MAIN)
            self._sidecars = {service: Container(self._engine, name) for service, name in names.items()}
            self.neighbours, self._has_services = tuple(names), True
            image = (await self._container.call("GET", "json"))["Image"]
        else:
            flags = images.build_flags(environment)
            found = await images.image(self._engine, self.spec, environment.image, environment.build, *flags)
            image, entrypoint = found["Id"], (found.get("Config") or {}).get("Entrypoint")
            layer = await self._layer_stack.enter_async_context(layers.layered(self.spec, image, _Filler.workspace_of))
            self._has_services, self._is_online = bool(entrypoint), "open" in networks
            settings["Image"] = layer or image
            # A layer is committed without one.
            if entrypoint:
                settings["Entrypoint"] = entrypoint if self._runs_entrypoint else [""]
            settings["HostConfig"]["NetworkMode"] = self._network if self._is_online else "none"
            await self._engine.call("POST", "/containers/create", settings, name=self._container.name)
            await self._container.call("POST", "start")
        await self.use_network(self.spec.network)
        if self.spec.will_expose:
            self._early_tunnel.append(asyncio.create_task(self._live_tunnel()))
        await self._move_in(image, layer)
        await self._limits.allow_earlier_work()

    async def _move_in(self, image: str, layer: str | None) -> None:
        """Learn who the agent is and which limits hold, and make its folders."""
        environment, container = self._environment, self._container
        probe = await container.script(scripts.PROBE, user=environment.user, workdir="")
        try:
            user, group, home, workdir, git, *held = probe.stdout.decode().split("\n")[:8]
            container.owner = int(user), int(group)
        except ValueError:
            raise Fault(f"the container runs no command. Its image needs sh: {probe.text.strip()}") from None
        enforced, self.caveats = limits.enforced(environment.limits, held)
        self.facts = {"image": image, "limits": enforced} | ({"overlay": True} if layer else {})
        if home in ("", "/", "/nonexistent"):
            home = self._home_variable["HOME"] = _SPARE_HOME
        if container.owner[0] or self._home_variable:
            # The engine makes a missing working directory for root.
            line = 'o=$1; shift; for d; do mkdir -p "$d"; [ -n "$(ls -A "$d")" ] || chown "$o" "$d"; done'
            await container.script(line, f"{user}:{group}", home, workdir)
        if environment.folders:
            await container.upload((), environment.folders)
        self.home = ContainerFolder(container, home, environment.user)
        self.workspace = workspace = ContainerWorkspace(container, workdir, environment.user, self.spec)
        workspace.may_be_in_git = bool(git or self._has_services or environment.set_up)
        await workspace.fill(layer or image, None if layer else self.spec.files)

    async def _end_processes(self, running: Sequence[Exec]) -> None:
        await self._catch_up()
        if self._environment.keeps_services:
            await asyncio.gather(*(process.kill() for process in running))
            return
        if self._protected is None:
            strays = len((await self._container.call("GET", "top"))["Processes"]) > scripts.KEEPER_PROCESSES
            must_restart = strays or bool(running)
        else:
            ended = await self._container.script(scripts.END_STRAYS, *self._protected)
            strays, must_restart = ended.stdout.strip() != b"1", ended.exit_code != 0
        if must_restart:
            await self.ran_out_of_memory()
            await self._container.restart()
        if strays and not running:
            self.ended_background_processes = True

    async def _end(self) -> None:
        try:
            await asyncio.gather(*self._early_tunnel, return_exceptions=True)
            processes = await self._monitor.stop_watching()
            closing = (self._tunnel_stack.aclose(), *map(asyncio.shield, self._tunnels_closing))
            await asyncio.gather(*closing, *(process.drop() for process in processes))
        finally:
            if self._environment.compose:
                await self._engine.remove_labelled(f"{SANDBOX_LABEL}={self._labels[SANDBOX_LABEL]}")
            else:
                await self._engine.remove("containers", self._container.name)

    def _sidecar(self, service: str) -> Container:
        if service not in self._sidecars:
            raise Fault(f"the task names the service {service!r}, which its compose file lacks", retry=False)
        return self._sidecars[service]


class _Filler(Docker):
    """A container that only takes an input, to be committed as an image."""

    _runs_entrypoint = False

    @classmethod
    @asynccontextmanager
    async def workspace_of(cls, spec: SandboxSpec) -> AsyncIterator[ContainerWorkspace]:
        async with cls.open(spec) as sandbox:
            assert isinstance(sandbox.workspace, ContainerWorkspace)
            yield sandbox.workspace


def _without_excluded(files: Sequence[Found], patterns: Sequence[str]) -> list[Found]:
    """Filter as tar does from inside the folder: a pattern may match any run of the parts of `./a/b`."""
    excluded = re.compile("|".join(translate(f"*/{pattern.rstrip('/')}/*") for pattern in patterns))
    return [
        found for found in files if not ((inner := found.path.partition("/")[2]) and excluded.match(f"/./{inner}/"))
    ]
