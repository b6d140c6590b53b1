"""The agent's folder in a container, whose changes are found by copying out all of it, or what was touched."""

import asyncio
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.threads import offload
from proctor.core.trees import CACHES, INPUT_TIME_NS, Blob, Tree
from proctor.core.work import Attributes, Restoration, Work
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import FOLDER_MODE, Baseline, Found
from proctor.sandboxes.docker import listing
from proctor.sandboxes.docker.container import Container
from proctor.sandboxes.docker.files import ContainerFolder
from proctor.sandboxes.tracking import Entries, Tracker
from proctor.sandboxes.workspace import Workspace

T = TypeVar("T")

_MAX_OPTIONAL_BYTES = 256 << 20
_FEW_FILES = 500
_FEW_BYTES = 16 << 20
_SECOND_NS = 10**9
_WHOLE_SECONDS = "The image's `stat` gives times in whole seconds, so the order of files written within one is lost."


class _Start(NamedTuple):
    """What an image has in the workspace."""

    baseline: Baseline
    listed: listing.Listing | None = None
    """None if the whole workspace must be copied to find its changes."""


class ContainerWorkspace(ContainerFolder, Workspace):
    def __init__(self, container: Container, path: str, user: str, spec: SandboxSpec) -> None:
        super().__init__(container, path, user)
        self._spec = spec
        self._limit = spec.environment.sizes.workspace_mb << 20 if spec.changes == "required" else _MAX_OPTIONAL_BYTES
        self._tracker = Tracker(Baseline(), spec)
        self._untracked_because: str | None = None
        self._listed: listing.Listing | None = None
        """The entries that are as the baseline has them for as long as their rows stay the same."""

    @property
    def container(self) -> Container:
        return self._container

    async def fill(self, image: str, files: Tree | None) -> None:
        """Write the files that the image lacks. What it has in the workspace is read once for all its trials."""
        spec = self._spec
        # A persistent one began empty. What it holds when it is resumed is the agent's work, and may be huge.
        start: _Start | str = _Start(Baseline()) if spec.persistent_workspace else "this sandbox does not track changes"
        if not spec.persistent_workspace and spec.changes != "unused":
            key = (image, self.path, self._limit, spec.changes, spec.untracked, spec.environment.compose)
            start = await spec.resources.get((ContainerWorkspace, *key), partial(self._read_start, image))
        if isinstance(start, str):
            self._untracked_because, baseline = start, Baseline()
        else:
            baseline, self._listed = start
        if files:
            # The input must be newer than whatever the image built from earlier versions of it.
            written_ns = max(baseline.newest_ns + _SECOND_NS, INPUT_TIME_NS)
            await asyncio.sleep(min(max(written_ns - time.time_ns(), 0) / _SECOND_NS, 1))
            written_ns = min(written_ns, time.time_ns() // _SECOND_NS * _SECOND_NS)
            baseline = baseline.copy()
            moment_ns = time.time_ns() if self._untracked_because else written_ns
            await self._apply(await offload(partial(_added, files, baseline, moment_ns)))
        self._tracker = Tracker(baseline, spec)

    async def mark_start(self) -> None:
        if not self._untracked_because:
            entries, rows = await self._entries()
            await offload(partial(self._tracker.mark_start, entries))
            # A folder that the set-up moved away would come back with the same rows.
            self._listed = self._listed and await offload(partial(self._listed.without_changes, rows))

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        installed = dict(files)
        await self.write_many(installed.items())
        self._tracker.installed.update(installed)

    async def withhold(self, matches: Callable[[str], bool]) -> Sequence[str]:
        files: Iterable[str] = self._tracker.baseline.files
        if self._untracked_because and not self._spec.persistent_workspace:
            found = await self._container.script("exec find . -xdev ! -type d -print0", workdir=self.path)
            files = (os.fsdecode(path).removeprefix("./") for path in found.stdout.split(b"\0"))
        paths = sorted(filter(matches, files))
        await self.write_many((path, None) for path in paths)
        self._tracker.withheld.update(paths)
        return paths

    @asynccontextmanager
    async def giving(self) -> AsyncIterator[None]:
        if self._spec.changes != "required":
            yield
            return
        before = await self._survey(self._tracker.fingerprints)
        yield
        after = await self._survey(self._tracker.fingerprints)
        self._tracker.given.update(after.items() - before.items())

    async def snapshot(self) -> Work:
        entries, rows = await self._entries()
        work = await offload(partial(self._tracker.snapshot, entries))
        is_rounded = rows is None and work.attributes and self._spec.changes == "required"
        return await self._with_exact_times(work) if is_rounded else work

    async def digest(self) -> str:
        return self._untracked_because or await self._survey(self._tracker.digest)

    async def restore(self, work: Work, instead: Mapping[str, Blob | None], over: Tree | None) -> None:
        def plan() -> Restoration:
            steps, start = self._tracker.restoration(work, instead, over), self._tracker.baseline
            # The engine sets a file's time only as it writes the file.
            files = {path: (blob or start.content(path), own) for path, (blob, own) in steps.files.items()}
            return replace(steps, files=files)

        await self._apply(await offload(plan))

    async def _survey(self, use: Callable[[Entries], T]) -> T:
        return await offload(partial(use, (await self._entries())[0]))

    async def _entries(self) -> tuple[Entries, listing.Rows | None]:
        """Return the entries, and their rows unless the whole workspace had to be copied."""
        if self._untracked_because:
            raise WorkspaceTooLarge(self._untracked_because)
        if self._listed:
            with tempfile.TemporaryFile(dir=self._spec.scratch) as file:
                if found := await listing.survey(self._container, self.path, self._listed, file, self._limit):
                    return found
        return await self._copied_out(), None

    async def _copied_out(self) -> list[Found]:
        with tempfile.TemporaryFile(dir=self._spec.scratch) as file:
            return await self._container.entries(f"{self.path}/.", file, self._limit)

    async def _with_exact_times(self, work: Work) -> Work:
        """Add the fractions of a second, which the engine's archives lack."""
        names = b"\0".join(os.fsencode(f"./{path}") for path in work.attributes)
        said = await self._container.script("exec xargs -0 stat -c %y", stdin=names, workdir=self.path)
        fractions = [int(digits) for digits in re.findall(rb":\d\d\.(\d{9})", said.stdout)]
        if len(fractions) == len(work.attributes) and any(fractions):
            pairs = zip(work.attributes.items(), fractions, strict=True)
            exact = {path: Attributes(mode, seconds + fraction) for (path, (mode, seconds)), fraction in pairs}
            return replace(work, attributes=exact)
        # A time that was cut to its second may seem to lie before the start.
        began_ns = work.began_ns // _SECOND_NS * _SECOND_NS
        recent = [moment for _, moment in work.attributes.values() if moment >= began_ns]
        caveats = (*work.caveats, _WHOLE_SECONDS) if len(set(recent)) < len(recent) else work.caveats
        return replace(work, began_ns=began_ns, caveats=caveats)

    @asynccontextmanager
    async def _read_start(self, image: str) -> AsyncIterator[_Start | str]:
        """Read what the image has in the workspace, or say why changes cannot be found."""
        start: _Start | str = "the workspace is the whole container"
        try:
            if self.path != "/":
                entries = await self._copied_out()
                baseline = await offload(partial(_baseline_of, entries, self._spec.untracked))
                built = (await self._container.engine.call("GET", f"/images/{image}/json")).get("Created")
                built_ns = int(datetime.fromisoformat(built).timestamp()) * _SECOND_NS if built else 0
                baseline.newest_ns = max(baseline.newest_ns, built_ns)
                # A small one is as quickly copied, which needs no program in the container.
                least = min(_FEW_FILES, self._spec.overlay_min_files or _FEW_FILES)
                is_large = len(entries) >= least or sum(found.size for found in entries) > _FEW_BYTES
                start = _Start(baseline, await listing.listed(self._container, self.path) if is_large else None)
                del entries
        except WorkspaceTooLarge as error:
            start = str(error)
        if isinstance(start, str) and self._spec.changes == "required":
            raise Fault(f"{start}, so its changes cannot be found. Choose a smaller workdir.", retry=False)
        yield start


def _baseline_of(entries: Iterable[Found], untracked: Iterable[str]) -> Baseline:
    baseline, skipped = Baseline(), tuple(f"{folder}/" for folder in untracked)
    for found in entries:
        if found.is_special or f"{found.path}/".startswith(skipped) or not CACHES.isdisjoint(found.path.split("/")):
            continue
        if found.is_folder:
            baseline.folders[found.path] = found.attributes.mode
        else:
            baseline.add(found, found.read())
    return baseline


def _added(files: Tree, baseline: Baseline, written_ns: int) -> Restoration:
    """Add a tree to a baseline, and return the steps that write it."""
    written: dict[str, tuple[Blob | None, Attributes]] = {}
    for name, blob in files.files():
        written[name] = blob, Attributes(blob.mode, written_ns)
        baseline.add(Found.of(name, blob, written_ns, partial(Blob.read, files.root / name)), blob)
    folders = {name: FOLDER_MODE for name in files.empty_folders() if name not in baseline.folders}
    for name in folders:
        baseline.add_folder(name)
    return Restoration((), folders, written)
