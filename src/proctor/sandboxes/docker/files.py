"""Folders of a container. Nothing of the host's is mounted for them, so nothing there changes its owner."""

import asyncio
import os
import posixpath
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from proctor.core.errors import Fault, WorkspaceError, WorkspaceTooLarge
from proctor.core.threads import offload
from proctor.core.trees import CACHES, Blob, Change
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.docker import scripts
from proctor.sandboxes.docker.container import Container
from proctor.sandboxes.ignore import Ignore
from proctor.sandboxes.snapshot import Baseline, Found, digest_of
from proctor.sandboxes.workspace import MAX_FILE_BYTES, Entry, Files

T = TypeVar("T")
_MAX_OPTIONAL_BYTES = 256 << 20


class ContainerFolder(Files):
    """A folder in a container, which is used with the rights of the agent's user."""

    def __init__(self, container: Container, path: str, user: str) -> None:
        self._container = container
        self._user = user
        self.path = path

    async def resolve(self, path: str) -> str:
        real = await self._do('follow "$1"; printf %s "$real"', path)
        return posixpath.relpath(os.fsdecode(real or b"/"), self.path)

    async def read(self, path: str) -> bytes | None:
        line = f'follow "$1"; [ -e "$real" ] || exit {scripts.MISSING}; regular; head -c {MAX_FILE_BYTES + 1} "$real"'
        data = await self._do(line, path)
        if data and len(data) > MAX_FILE_BYTES:
            raise WorkspaceError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return data

    async def write(self, path: str, data: bytes) -> None:
        await self._do('follow "$1"; regular; mkdir -p "${real%/*}/"; cat >"$real"', path, stdin=data)

    async def delete(self, path: str) -> None:
        await self._do('place "$1"; rm "$real"', path)

    async def move(self, path: str, target: str) -> None:
        line = 'place "$1"; old=$real; place "$2"; regular; mkdir -p "${real%/*}/"; mv -f "$old" "$real"'
        await self._do(line, path, target)

    async def list(self, path: str) -> Sequence[Entry]:
        line = """follow "$1"; [ -d "$real/" ] || fail "no such folder"; cd "$real/"
        for name in * .[!.]* ..?*; do
            if [ -L "$name" ]; then kind=l; elif [ -d "$name" ]; then kind=d; elif [ -e "$name" ]; then kind=f
            else continue; fi
            printf '%s/' "$kind$name"
        done"""
        rows = os.fsdecode(await self._do(line, path) or b"").split("/")[:-1]
        return sorted(Entry(row[1:], row[0] == "d", row[0] == "l") for row in rows)

    async def write_many(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        wanted = await asyncio.to_thread(dict, files)
        for path in wanted:
            if {"", ".", ".."} & set(path.split("/")):
                raise WorkspaceError(f"{path} is outside the workspace")
        folders = sorted({str(folder) for path in wanted for folder in PurePosixPath(path).parents[:-1]})
        removed = [path for path, blob in wanted.items() if blob is None]
        if folders or removed:
            await self._make_way(folders, removed)
        if kept := [(posixpath.join(self.path, path), blob) for path, blob in wanted.items() if blob]:
            await self._container.upload(kept)

    async def _make_way(self, folders: Sequence[str], removed: Sequence[str]) -> None:
        owner = ":".join(map(str, self._container.owner))
        lines = [
            f'set -e; make() {{ [ -d "$1" ] && [ ! -L "$1" ] || {{ rm -f "$1"; mkdir "$1"; chown {owner} "$1"; }}; }}',
            f"mkdir -p {shlex.quote(self.path)}; cd {shlex.quote(self.path)}",
            *(f"make ./{shlex.quote(folder)}" for folder in folders),
            # A removed file may have become one of the folders.
            *(f"rm -rf ./{shlex.quote(path)}" for path in set(removed) - set(folders)),
        ]
        finished = await self._container.script("exec sh", stdin=os.fsencode("\n".join(lines) + "\n"))
        if finished.exit_code != 0:
            raise Fault(f"files could not be put in the container: {finished.text.strip()}")

    async def _do(self, line: str, *paths: str, stdin: bytes = b"") -> bytes | None:
        """The output, or None for a missing file."""
        full = map(self._absolute, paths)
        finished = await self._container.script(scripts.PATHS + line, self.path, *full, user=self._user, stdin=stdin)
        if finished.exit_code == scripts.OUTSIDE:
            raise WorkspaceError(f"{paths[-1]} is outside the workspace. Use a path relative to it")
        if finished.exit_code not in (0, scripts.MISSING):
            raise WorkspaceError(f"{paths[0]}: {finished.stderr.decode(errors='replace').rpartition(': ')[2].strip()}")
        return None if finished.exit_code else finished.stdout

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise WorkspaceError(f"{path!r} is not a valid path")
        # Prompts call the workspace /workspace, wherever it is.
        if f"{path}/".startswith("/workspace/") and not f"{path}/".startswith(f"{self.path.rstrip('/')}/"):
            path = path.removeprefix("/workspace").lstrip("/")
        return posixpath.normpath(posixpath.join(self.path, path))


class ContainerWorkspace(ContainerFolder):
    def __init__(self, container: Container, path: str, user: str, spec: SandboxSpec) -> None:
        super().__init__(container, path, user)
        self._spec = spec
        self._sizes = spec.environment.sizes
        self._limit = self._sizes.workspace_mb << 20 if spec.changes == "required" else _MAX_OPTIONAL_BYTES
        self._baseline: Baseline | str = "this sandbox does not track changes"
        self._ignore = Ignore({}, spec.never_ignored)

    async def fill(self, image: str) -> None:
        """Write the spec's files. What the image has in the workspace is read once for all its trials."""
        spec = self._spec
        files: dict[str, Blob] = {}
        if spec.persistent_workspace:
            # It began empty. What a resumed one holds is the agent's work, and may be huge.
            self._baseline = Baseline()
        elif spec.changes != "unused":
            key = (ContainerWorkspace, image, self.path, self._limit, spec.changes, spec.environment.compose)
            self._baseline = await spec.resources.get(key, self._read_start)
        start = self._baseline if isinstance(self._baseline, Baseline) else Baseline()
        start = await offload(partial(start.with_files, spec.files, files.__setitem__))
        if isinstance(self._baseline, Baseline):
            self._baseline, self._ignore = start, await offload(partial(Ignore, start.gitignores, spec.never_ignored))
        await self.write_many(files.items())

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        installed = dict(files)
        await self.write_many(installed.items())
        self._ignore.add_installed(installed)

    async def changes(self) -> tuple[Change, ...]:
        if isinstance(self._baseline, str):
            raise WorkspaceTooLarge(self._baseline)
        return await self._survey(partial(self._baseline.changes, ignore=self._ignore, sizes=self._sizes))

    async def digest(self) -> str:
        return self._baseline if isinstance(self._baseline, str) else await self._survey(digest_of)

    async def _survey(self, use: Callable[[Iterable[Found]], T]) -> T:
        with tempfile.TemporaryFile(dir=self._spec.scratch) as file:
            files = await self._container.download(f"{self.path}/.", file, self._limit)
            return await offload(partial(use, (found for found in files if not self._ignore.covers(found.path))))

    @asynccontextmanager
    async def _read_start(self) -> AsyncIterator[Baseline | str]:
        """Read what the image has in the workspace, or say why changes cannot be found."""
        with tempfile.TemporaryFile(dir=self._spec.scratch) as file:
            start: Baseline | str = "the workspace is the whole container"
            try:
                if self.path != "/":
                    files = await self._container.download(f"{self.path}/.", file, self._limit)
                    start = await offload(partial(_baseline_of, files))
            except WorkspaceTooLarge as error:
                start = str(error)
                file.truncate(0)
            if isinstance(start, str) and self._spec.changes == "required":
                raise Fault(f"{start}, so its changes cannot be found. Choose a smaller workdir.", retry=False)
            yield start


def _baseline_of(files: Iterable[Found]) -> Baseline:
    baseline = Baseline()
    for found in files:
        if CACHES.isdisjoint(Path(found.path).parts):
            baseline.add(found, found.read())
    return baseline
