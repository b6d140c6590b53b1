"""A large input and prepared dependencies, shared by their trials, each of which writes to a layer of its own.

An idle process holds each overlay in a mount namespace of its own, which needs no root and ends with Proctor. Proctor
reaches the files through that process's root in /proc, and bubblewrap is started in its namespace.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from proctor.core.errors import Fault
from proctor.core.threads import offload
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.inputs import Copy, copied, input_key
from proctor.sandboxes.recent import Recent
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.snapshot import Baseline, FolderWorkspace

# Without `volatile`, unmounting would wait for the whole disk to be written out.
_HOLD = """
while [ $# -gt 0 ]; do
    mount -t overlay -o "lowerdir=$2,upperdir=$1-upper,workdir=$1-work,userxattr,volatile" overlay "$1" || exit
    shift 2
done
echo && read -r _
"""


@dataclass(frozen=True)
class Overlay:
    holder: int
    upper: Path
    baseline: Baseline

    @property
    def root(self) -> str:
        """What to put before a path for Proctor to see the overlay there."""
        return f"/proc/{self.holder}/root"

    def entering(self, bubblewrap: str) -> list[str]:
        """Return the start of a command line for a bubblewrap that sees the overlay and keeps the user's ids."""
        enter = [shutil.which("nsenter") or "nsenter", f"--target={self.holder}", "-U", "-m", "--preserve-credentials"]
        return [*enter, bubblewrap, "--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]


class OverlayWorkspace(FolderWorkspace):
    def __init__(self, root: Path, path: str, spec: SandboxSpec, overlay: Overlay) -> None:
        super().__init__(root, path, spec, overlay.baseline)
        self.through = overlay.root
        self._upper = overlay.upper
        self._prepared = prepared_layers(spec)[:1]
        self._untracked = tuple(f"{folder}/" for folder in spec.untracked)

    def _touched(self, prefix: str) -> set[str] | None:
        # The shared baseline lacks the prepared files that are tracked.
        layers = [self._upper, *([] if prefix.startswith(self._untracked) else self._prepared)]
        return {name for layer in layers if (layer / prefix).is_dir() for name in os.listdir(layer / prefix)}


@asynccontextmanager
async def overlaid(spec: SandboxSpec, folder: Path) -> AsyncIterator[Overlay | None]:
    """Mount overlays on the folder's `workspace` and `home`. Give None if that is not worthwhile or not possible."""
    if not _is_wanted(spec) or not await spec.resources.get(_works, lambda: _works(spec)):
        yield None
        return
    copies = await spec.resources.get(copied, lambda: aclosing(Recent[Copy]()))
    async with copies.using(await input_key(spec), partial(copied, spec)) as copy, AsyncExitStack() as stack:
        layers = {"workspace": [copy.root]}
        for layer in prepared_layers(spec):
            layers.setdefault(layer.name, []).append(layer)
        try:
            holder = await stack.enter_async_context(_held(folder, layers))
        except Fault:
            # The cache may lie on a file system that cannot be a layer.
            if not spec.prepared and copy.root.is_relative_to(spec.scratch):
                raise
            holder = None
        yield Overlay(holder, folder / "workspace-upper", copy.baseline) if holder else None
        # A command that missed its files looks just like one that failed.
        if holder and not copy.root.exists():
            raise Fault(f"the input's copy in {copy.root} was deleted while in use. Use `proctor cache prune` instead")


def prepared_layers(spec: SandboxSpec) -> list[Path]:
    """Return the prepared folders, each named as the sandbox's folder that it lies under."""
    layers = [spec.prepared / "workspace", spec.prepared / "home"] if spec.prepared else []
    return [layer for layer in layers if layer.name == "workspace" or layer.exists()]


async def copy_layer(layer: Path, target: Path) -> None:
    """Copy a folder's content with its modes, links and times."""
    target.mkdir(exist_ok=True)
    line = ["cp", "-a", "--", f"{layer}/.", str(target)]
    ended = await offload(lambda: subprocess.run(line, capture_output=True, check=False))
    if ended.returncode:
        raise Fault(f"the prepared files could not be copied: {ended.stderr.decode(errors='replace')[-500:].strip()}")


def _is_wanted(spec: SandboxSpec) -> bool:
    least = spec.overlay_min_files
    if spec.persistent_workspace or least is None or least == sys.maxsize:
        return False
    return bool(spec.prepared or (spec.files and spec.files.count >= least))


@asynccontextmanager
async def _held(folder: Path, layers: Mapping[str, Sequence[Path]]) -> AsyncIterator[int]:
    """Mount an overlay on each named child of the folder. Its layers are given from the top down."""
    arguments = []
    for name, lowers in layers.items():
        for child in (name, f"{name}-upper", f"{name}-work"):
            (folder / child).mkdir(exist_ok=True)
        # Links keep any path with a comma or a colon out of the mount's options.
        links = {f"{name}-lower-{number}": lower for number, lower in enumerate(lowers)}
        for link, lower in links.items():
            (folder / link).symlink_to(lower)
        arguments += [name, ":".join(links)]
    holder = await asyncio.create_subprocess_exec(
        *("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _HOLD, "sh", *arguments),
        cwd=folder,
        env={"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/bin:/bin"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert holder.stdin and holder.stdout
    try:
        if (said := await holder.stdout.readline()) != b"\n":
            raise Fault(f"the workspace's overlay could not be mounted: {said.decode(errors='replace').strip()}")
        yield holder.pid
    finally:
        holder.stdin.close()
        await holder.wait()


@asynccontextmanager
async def _works(spec: SandboxSpec) -> AsyncIterator[bool]:
    lower, folder = (Path(tempfile.mkdtemp(dir=spec.scratch)) for _ in range(2))
    try:
        works = sys.platform == "linux" and await _try(folder, lower)
    except (OSError, Fault):
        works = False
    finally:
        remove_tree(lower)
        remove_tree(folder)
    yield works


async def _try(folder: Path, lower: Path) -> bool:
    (lower / "old").mkdir()
    (lower / "old" / "file").touch()
    async with _held(folder, {"workspace": [lower]}) as holder:
        # Some file systems take the mount, and then cannot mark a folder as replaced.
        shutil.rmtree(seen := Path(f"/proc/{holder}/root{folder}/workspace/old"))
        seen.mkdir()
        if not (bubblewrap := shutil.which("bwrap")):
            return True
        line = Overlay(holder, folder, Baseline()).entering(bubblewrap)
        line += ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]
        return (await asyncio.to_thread(subprocess.run, line, capture_output=True, check=False)).returncode == 0
