"""Folders of a container. Nothing of the host's is mounted for them, so nothing there changes its owner."""

import asyncio
import os
import posixpath
import shlex
import time
from collections.abc import Iterable, Sequence
from functools import partial

from proctor.core.errors import Fault, WorkspaceError
from proctor.core.trees import Blob
from proctor.core.work import Attributes, Restoration
from proctor.sandboxes.docker import scripts
from proctor.sandboxes.docker.container import Container
from proctor.sandboxes.ignore import with_parents
from proctor.sandboxes.workspace import MAX_FILE_BYTES, Entry, Files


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
        wanted, now = await asyncio.to_thread(dict, files), time.time_ns()
        removed = tuple(path for path, blob in wanted.items() if blob is None)
        written = {path: (blob, Attributes(blob.mode, now)) for path, blob in wanted.items() if blob}
        await self._apply(Restoration(removed, {}, written))

    async def _apply(self, steps: Restoration) -> None:
        """Carry out steps whose files all have their content."""
        for path in (*steps.removed, *steps.folders, *steps.files):
            if {"", ".", ".."} & set(path.split("/")):
                raise WorkspaceError(f"{path} is outside the workspace")
        inner = {*steps.folders, *map(posixpath.dirname, steps.files)}
        folders = sorted({folder for path in inner for folder in with_parents(path) if folder})
        if folders or steps.removed:
            await self._make_way(folders, steps.removed)
        if steps.files or steps.folders:
            absolute = partial(posixpath.join, self.path)
            files = ((absolute(path), blob, attributes) for path, (blob, attributes) in steps.files.items() if blob)
            await self._container.extract(files, {absolute(path): mode for path, mode in steps.folders.items()})

    async def _make_way(self, folders: Sequence[str], removed: Sequence[str]) -> None:
        owner = ":".join(map(str, self._container.owner))
        lines = [
            f'set -e; make() {{ [ -d "$1" ] && [ ! -L "$1" ] || {{ rm -f "$1"; mkdir "$1"; chown {owner} "$1"; }}; }}',
            f"mkdir -p {shlex.quote(self.path)}; cd {shlex.quote(self.path)}",
            "umask 022",
            *(_removal(path) for path in removed),
            *(f"make ./{shlex.quote(folder)}" for folder in folders),
        ]
        finished = await self._container.script("exec sh", stdin=os.fsencode("\n".join(lines) + "\n"))
        if finished.exit_code != 0:
            raise Fault(f"files could not be put in the container: {finished.text.strip()}")

    async def _do(self, line: str, *paths: str, stdin: bytes = b"") -> bytes | None:
        """Run a shell line on some paths, and return its output, or None for a missing file."""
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


def _removal(path: str) -> str:
    """Return a shell line that removes a path, unless a link above it would lead elsewhere."""
    links = (f"[ -L ./{shlex.quote(folder)} ] || " for folder in list(with_parents(path))[1:-1])
    return f"{''.join(links)}rm -rf ./{shlex.quote(path)}"
