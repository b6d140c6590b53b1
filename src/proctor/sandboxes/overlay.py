"""A large input, copied once and shared by its trials, each of which writes to a layer of its own.

An idle process holds each overlay in a mount namespace of its own, which needs no root and ends with Proctor. Proctor
reaches the files through that process's root in /proc, and bubblewrap is started in its namespace.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from proctor.core.errors import Fault
from proctor.core.threads import offload
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.snapshot import Baseline, FolderWorkspace

_KEPT_UNUSED = 4
# Without `volatile`, unmounting would wait for the whole disk to be written out.
_HOLD = (
    'mount -t overlay -o "lowerdir=../$1,upperdir=upper,workdir=work,userxattr,volatile" overlay workspace '
    "&& echo && read -r _"
)


@dataclass(frozen=True)
class Overlay:
    holder: int
    upper: Path
    baseline: Baseline

    def entering(self, bubblewrap: str) -> list[str]:
        """The start of a command line for bubblewrap that sees the overlay, and keeps the user's own ids."""
        enter = [shutil.which("nsenter") or "nsenter", f"--target={self.holder}", "-U", "-m", "--preserve-credentials"]
        return [*enter, bubblewrap, "--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]


class OverlayWorkspace(FolderWorkspace):
    def __init__(self, root: Path, path: str, spec: SandboxSpec, overlay: Overlay) -> None:
        super().__init__(root, path, spec, overlay.baseline)
        self.through = f"/proc/{overlay.holder}/root"
        self._upper = overlay.upper

    def _touched(self, prefix: str) -> set[str] | None:
        return set(os.listdir(self._upper / prefix))


@asynccontextmanager
async def overlaid(spec: SandboxSpec, folder: Path) -> AsyncIterator[Overlay | None]:
    """On the folder's `workspace`. None if the input is small, the workspace is kept, or this machine cannot."""
    tree, least = spec.files, None if spec.persistent_workspace else spec.overlay_min_files
    if not tree or least is None or tree.count < least or not await spec.resources.get(_works, lambda: _works(spec)):
        yield None
        return
    copies = await spec.resources.get(_Copies, lambda: nullcontext(_Copies(spec.scratch)))
    async with copies.using(spec, tree.digest) as copy, _held(folder, copy.root) as holder:
        yield Overlay(holder, folder / "upper", copy.baseline)


class _Copies:
    """Only the last few that are out of use are kept, as a suite may have hundreds of large inputs."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._copies: dict[str, asyncio.Task[FolderWorkspace]] = {}
        self._users = Counter[str]()

    @asynccontextmanager
    async def using(self, spec: SandboxSpec, digest: str) -> AsyncIterator[FolderWorkspace]:
        copying = self._copies.pop(digest, None)
        if copying is None or (copying.done() and copying.exception()):
            root = Path(tempfile.mkdtemp(dir=self._scratch, prefix="input-"))
            copying = asyncio.create_task(offload(partial(FolderWorkspace, root, "", spec)))
        self._copies[digest] = copying
        self._users[digest] += 1
        try:
            yield await asyncio.shield(copying)
        finally:
            self._users[digest] -= 1
            unused = [key for key, copy in self._copies.items() if copy.done() and not self._users[key]]
            for old in [self._copies.pop(key) for key in unused[:-_KEPT_UNUSED]]:
                if not old.exception():
                    await offload(partial(remove_tree, old.result().root))


@asynccontextmanager
async def _held(folder: Path, lower: Path) -> AsyncIterator[int]:
    """Both folders lie in the same one, so that no path with a comma or a colon is among the mount's options."""
    for name in ("upper", "work", "workspace"):
        (folder / name).mkdir(exist_ok=True)
    holder = await asyncio.create_subprocess_exec(
        *("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _HOLD, "sh", lower.name),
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
    async with _held(folder, lower) as holder:
        # Some file systems take the mount, and then cannot mark a folder as replaced.
        shutil.rmtree(seen := Path(f"/proc/{holder}/root{folder}/workspace/old"))
        seen.mkdir()
        if not (bubblewrap := shutil.which("bwrap")):
            return True
        line = Overlay(holder, folder, Baseline()).entering(bubblewrap)
        line += ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]
        return (await asyncio.to_thread(subprocess.run, line, capture_output=True, check=False)).returncode == 0
