"""The one way to the agent's files. Paths are relative, and no link is followed out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import NamedTuple, Protocol

from proctor.core.task import Install
from proctor.core.threads import offload
from proctor.core.trees import Blob, Change, Tree, size_of
from proctor.core.work import Work

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 64


class Entry(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False


class Files(Protocol):
    """A folder in a sandbox. A path that cannot be used raises `WorkspaceError`."""

    path: str
    """Where commands see it."""

    async def resolve(self, path: str) -> str:
        """Return the one relative spelling of a path, with links followed. It need not exist."""

    async def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    async def write(self, path: str, data: bytes) -> None:
        """Write a file, making parent folders and keeping an existing file's permissions."""

    async def delete(self, path: str) -> None: ...

    async def move(self, path: str, target: str) -> None: ...

    async def list(self, path: str) -> Sequence[Entry]: ...

    async def write_many(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        """Put files in place, or remove them, replacing whatever is in the way and following no link."""

    async def lay(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        """Call `write_many`, which had this name in version 0.1."""
        await self.write_many(files)


class Workspace(Files, Protocol):
    """The agent's folder, whose state is compared with the one that it began in."""

    may_be_in_git: bool = True
    """False if it is known to start in no git repository."""

    async def mark_start(self) -> None:
        """Make all that is here now the starting state."""

    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        """Write files that never count as edits."""

    async def withhold(self, matches: Callable[[str], bool]) -> Sequence[str]:
        """Remove the starting files whose paths match, and return those. Their absence is no part of the work."""

    def giving(self) -> AbstractAsyncContextManager[None]:
        """Count what changes inside the block as given to the agent, until that changes it again."""

    async def snapshot(self) -> Work:
        """Return the difference from the starting state. In a container it may raise `WorkspaceTooLarge`."""

    async def changes(self) -> tuple[Change, ...]:
        """Return the edits since the start."""
        return (await self.snapshot()).changes

    async def digest(self) -> str:
        """Hash the edits. The hash differs from the first one exactly when there are any."""

    async def restore(self, work: Work, instead: Mapping[str, Blob | None], over: Tree | None) -> None:
        """Bring a workspace in its starting state to the one that the work left.

        `instead` replaces or removes single files of the work. `over` is written last, and is the newest.
        """


async def install(installs: Iterable[Install], workspace: Workspace, home: Files) -> None:
    for item in installs:
        target = item.target.removeprefix("~/").removeprefix("./").rstrip("/")
        files = await offload(partial(_placed, item.source, target), size_of(item.source))
        await (home.write_many(files) if item.target.startswith("~/") else workspace.install(files))


def _placed(source: Tree, target: str) -> list[tuple[str, Blob]]:
    return [(f"{target}/{name}" if name else target, blob) for name, blob in source.files()]
