"""How each kind of sandbox keeps what `prepare` left in it, and gives that to later ones."""

import asyncio
import os
import platform
import posixpath
import shutil
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proctor.core.errors import Fault
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.sandboxes.bubblewrap import Bubblewrap, search_path
from proctor.sandboxes.docker import images, layers
from proctor.sandboxes.docker.sandbox import Docker
from proctor.sandboxes.engine import Engine, Refusal
from proctor.sandboxes.overlay import copy_layer
from proctor.sandboxes.prepared.cache import Entry, Slot
from proctor.sandboxes.prepared.package_settings import SEEN_AT, PackageSettings
from proctor.sandboxes.resource_limits import bytes_under

_TOOLCHAINS = ("python3", "python", "node", "go", "cargo", "ruby", "java", "cc")
_REPOSITORY = "proctor-prepared"
_DELETED = 2


class Keeper(ABC):
    backend: type[Sandbox]

    @abstractmethod
    async def identity(self, spec: SandboxSpec) -> list[str]:
        """Describe the system on which the command runs. On another, its result may not work."""

    @abstractmethod
    def for_build(self, spec: SandboxSpec, settings: PackageSettings) -> SandboxSpec:
        """Adjust the spec of the sandbox in which the command runs."""

    @abstractmethod
    async def written(self, sandbox: Sandbox) -> list[str]:
        """Return absolute paths that cover every new or changed file that would be kept."""

    @abstractmethod
    async def keep(self, sandbox: Sandbox, slot: Slot, entry: Entry, inputs: Container[str]) -> Entry:
        """Keep the files of a halted sandbox. `inputs` are the files and folders that were taken out of it."""

    @abstractmethod
    async def is_whole(self, slot: Slot, entry: Entry) -> bool: ...

    @abstractmethod
    def with_entry(self, spec: SandboxSpec, slot: Slot, entry: Entry) -> SandboxSpec:
        """Return the spec of a sandbox that starts with the kept files."""

    async def discard(self, slot: Slot) -> None:
        """Remove all that belongs to a slot, whole or not."""
        await asyncio.to_thread(slot.clear)


class FolderKeeper(Keeper):
    """Keeps the workspace and the home, which are all that a command in bubblewrap can change for good."""

    backend = Bubblewrap

    async def identity(self, spec: SandboxSpec) -> list[str]:
        found = [platform.machine(), *platform.libc_ver()]
        for program in filter(None, (shutil.which(name, path=search_path()) for name in _TOOLCHAINS)):
            status = os.stat(program)
            found.append(f"{os.path.realpath(program)} {status.st_size} {status.st_mtime_ns}")
        return found

    def for_build(self, spec: SandboxSpec, settings: PackageSettings) -> SandboxSpec:
        # The user's uv and Proctor's own lie out of sight. It is one file that needs no other.
        folders = (*spec.host_variables.get("PATH", os.defpath).split(os.pathsep), sysconfig.get_path("scripts"))
        programs = filter(None, (shutil.which("uv", path=folder) for folder in folders))
        if not (program := next((program for program in programs if not _is_script(program)), None)):
            return spec
        return replace(spec, mounts=(*spec.mounts, Mount(Path(program).resolve(), f"{SEEN_AT}/bin/uv")))

    async def written(self, sandbox: Sandbox) -> list[str]:
        return [sandbox.workspace.path, sandbox.home.path]

    async def keep(self, sandbox: Sandbox, slot: Slot, entry: Entry, inputs: Container[str]) -> Entry:
        assert isinstance(sandbox, Bubblewrap)
        for name in ("workspace", "home"):
            try:
                sandbox.on_host(name).rename(slot.partial / name)
            except OSError:
                await copy_layer(sandbox.on_host(name), slot.partial / name)
        with suppress(OSError):
            # An empty one is not worth a mount in each trial.
            (slot.partial / "home").rmdir()
        return entry.model_copy(update={"size": await asyncio.to_thread(bytes_under, slot.partial)})

    async def is_whole(self, slot: Slot, entry: Entry) -> bool:
        return (slot.folder / "workspace").is_dir()

    def with_entry(self, spec: SandboxSpec, slot: Slot, entry: Entry) -> SandboxSpec:
        return replace(spec, prepared=slot.folder)


class ImageKeeper(Keeper):
    """Commits the whole container as an image, so the command may also install system packages."""

    backend = Docker

    async def identity(self, spec: SandboxSpec) -> list[str]:
        environment, engine = spec.environment, Engine.find()
        assert environment.image
        found = await images.image(engine, spec, environment.image, environment.build, *images.build_flags(environment))
        for volume in (found.get("Config") or {}).get("Volumes") or ():
            if Path(environment.workdir).is_relative_to(volume):
                raise Fault(f"prepare cannot keep files in the volume {volume}. Choose another workdir", retry=False)
        # Two caches must not share a tag, as each prunes by its own locks.
        return [found["Id"], engine.path, str(Slot("").folder)]

    def for_build(self, spec: SandboxSpec, settings: PackageSettings) -> SandboxSpec:
        if spec.environment.docker_network or not settings.names_loopback:
            return spec
        return replace(spec, environment=spec.environment.model_copy(update={"docker_network": "host"}))

    async def written(self, sandbox: Sandbox) -> list[str]:
        assert isinstance(sandbox, Docker)
        changes = await sandbox.container.call("GET", "changes") or ()
        folders = {posixpath.dirname(change["Path"]) for change in changes}
        paths = {change["Path"] for change in changes if change["Kind"] != _DELETED} - folders
        mounted = (SEEN_AT, *sandbox.spec.environment.mounts)
        return sorted(path for path in paths if not any(map(Path(path).is_relative_to, mounted)))

    async def keep(self, sandbox: Sandbox, slot: Slot, entry: Entry, inputs: Container[str]) -> Entry:
        assert isinstance(sandbox, Docker)
        container = sandbox.container
        deleted = (
            change["Path"] for change in await container.call("GET", "changes") or () if change["Kind"] == _DELETED
        )
        replaced = {path for gone in deleted if (path := posixpath.relpath(gone, sandbox.workspace.path)) in inputs}
        size = (await container.call("GET", "json", size=1)).get("SizeRw") or 0
        made = await container.engine.call(
            "POST", "/commit", {}, container=container.name, repo=_REPOSITORY, tag=slot.key
        )
        return entry.model_copy(update={"image": made["Id"], "size": size, "replaced": tuple(sorted(replaced))})

    async def is_whole(self, slot: Slot, entry: Entry) -> bool:
        try:
            await Engine.find().call("GET", f"/images/{entry.image}/json")
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def with_entry(self, spec: SandboxSpec, slot: Slot, entry: Entry) -> SandboxSpec:
        return replace(spec, environment=spec.environment.model_copy(update={"image": entry.image, "build": None}))

    async def discard(self, slot: Slot) -> None:
        engine = Engine.find()
        await Docker.remove_orphans(build_id(slot))
        if (entry := slot.read()) and entry.image:
            await layers.remove_from(entry.image)
        try:
            await engine.call("DELETE", f"/images/{_REPOSITORY}:{slot.key}")
        except Refusal as refusal:
            if refusal.status != 404:
                raise
        await super().discard(slot)


KEEPERS: dict[str, Keeper] = {keeper.backend.name: keeper for keeper in (FolderKeeper(), ImageKeeper())}


def build_id(slot: Slot) -> str:
    """Return the run id that labels a build's container, by which it is found after a kill."""
    return f"prepare-{slot.key}"


def _is_script(program: str) -> bool:
    with open(program, "rb") as file:
        return file.read(2) == b"#!"
