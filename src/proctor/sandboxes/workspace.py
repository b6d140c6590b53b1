"""The one way to the agent's files. Paths are relative, and no link is followed out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from proctor.core.task import Install
from proctor.core.trees import Blob, Change

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 64


class Entry(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False


class Files(Protocol):
    """A folder in a sandbox. A path that cannot be used raises `WorkspaceError`."""

    @property
    def path(self) -> str:
        """Where commands see it."""

    async def resolve(self, path: str) -> str:
        """The one relative spelling of a path, with links followed. It need not exist."""

    async def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    async def write(self, path: str, data: bytes) -> None:
        """Make parent folders, and keep an existing file's permissions."""

    async def delete(self, path: str) -> None: ...

    async def move(self, path: str, target: str) -> None: ...

    async def list(self, path: str) -> Sequence[Entry]: ...

    async def write_many(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        """Put files in place, or remove them, replacing whatever is in the way and following no link."""


class Workspace(Files, Protocol):
    async def install(self, files: Iterable[tuple[str, Blob]]) -> None:
        """Lay files that then count as no change."""

    async def changes(self) -> tuple[Change, ...]:
        """Since the start, but for ignored files. Past the task's sizes it raises `WorkspaceTooLarge`."""

    async def digest(self) -> str:
        """A hash of the files that count. It differs from the first one exactly when there are changes."""


async def install(installs: Iterable[Install], workspace: Workspace, home: Files) -> None:
    for item in installs:
        target = item.target.removeprefix("~/").removeprefix("./").rstrip("/")
        files = [(f"{target}/{name}" if name else target, blob) for name, blob in item.source.files()]
        await (home.write_many(files) if item.target.startswith("~/") else workspace.install(files))
