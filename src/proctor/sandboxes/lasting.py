"""Sandboxes that write straight to folders of the host, so that hours of work outlive a kill."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from proctor.core.errors import Fault
from proctor.core.task import PassMark
from proctor.sandboxes.base import Mount, Sandbox, SandboxSpec
from proctor.sandboxes.bubblewrap import Bubblewrap
from proctor.sandboxes.host import NoSandbox
from proctor.sandboxes.snapshot import Baseline, FolderWorkspace
from proctor.sandboxes.supervised import SupervisedSandbox


@dataclass(frozen=True)
class Writable(Mount):
    """At the task's workdir, it is the workspace."""


def lasting(kind: type[Sandbox]) -> type[Sandbox]:
    """The same sandbox, with `Writable` mounts."""
    if kind.name == "docker":
        return _docker()
    if kind.name in ("bubblewrap", "none"):
        return _Bubblewrap if kind.name == "bubblewrap" else _NoSandbox
    raise Fault(f"the {kind.name} sandbox cannot keep a workspace. Choose bubblewrap or docker.", retry=False)


def _writable(spec: SandboxSpec) -> dict[str, Path]:
    return {mount.target: mount.source for mount in spec.mounts if isinstance(mount, Writable)}


class _Supervised(SupervisedSandbox):
    def __init__(self, spec: SandboxSpec, folder: Path, *further: Any) -> None:
        super().__init__(spec, folder, *further)
        kept = _writable(spec)[spec.task.environment.workdir]
        (folder / "workspace").rmdir()
        (folder / "workspace").symlink_to(kept)
        self.workspace = FolderWorkspace(kept, self.seen_at("workspace"), spec.task)


class _NoSandbox(_Supervised, NoSandbox):
    pass


class _Bubblewrap(_Supervised, Bubblewrap):
    def launcher(self) -> list[str]:
        line = super().launcher()
        binds = {("--ro-bind", str(source), target) for target, source in _writable(self.spec).items()}
        return ["--bind" if tuple(line[at : at + 3]) in binds else word for at, word in enumerate(line)]


def _docker() -> type[Sandbox]:
    from proctor.sandboxes.docker.files import ContainerWorkspace
    from proctor.sandboxes.docker.sandbox import Docker

    class LastingDocker(Docker):
        def _settings(self) -> dict[str, Any]:
            settings = super()._settings()
            for bind in settings["HostConfig"]["Mounts"]:
                bind["ReadOnly"] = bind["ReadOnly"] and bind["Target"] not in _writable(self.spec)
            return settings

        async def _move_in(self, image: str) -> None:
            # What the workspace holds is earlier work, of any size. A task with no steps has none of it read.
            spec, unread = self.spec, {"steps": (), "pass_mark": PassMark(threshold=0, over="final")}
            self.spec = replace(spec, task=spec.task.model_copy(update=unread))
            await super()._move_in(image)
            self.spec = spec
            self.workspace = ContainerWorkspace(self._container, self.workspace.path, self._environment.user, spec)
            self.workspace._baseline = Baseline()

    return LastingDocker
