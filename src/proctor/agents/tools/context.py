"""A tool call's access to the workspace. Its writes are buffered, and are applied only if the call succeeds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from proctor.agents.tools.base import ToolError
from proctor.agents.tools.document import Document
from proctor.core.errors import Fault, WorkspaceError
from proctor.core.values import Settings
from proctor.sandboxes.base import Command, Finished, Sandbox
from proctor.sandboxes.workspace import Entry


class ToolSettings(Settings):
    fuzzy: bool = True
    """Let `replace` and `patch` accept text that nearly matches."""
    fuzzy_threshold: float = Field(default=0.95, gt=0, le=1)
    """How similar a near match must be for `replace`."""
    write_guards: bool = False
    """Refuse, unless the model insists, to write broken Python or JSON, or to shrink a file below 70%."""
    grep_timeout: float = Field(default=10, gt=0)
    """Seconds of processor time for one search."""


@dataclass
class _File:
    on_disk: bytes | None
    now: bytes | None
    spelled: str
    moved_from: str | None = None


class ToolContext:
    def __init__(
        self, sandbox: Sandbox, settings: ToolSettings, *, anchors: bool, may_run: bool, numbers: bool = False
    ) -> None:
        self.settings = settings
        self.anchors = anchors
        """Whether an edit tool needs `read` to show each line's hash."""
        self.numbers = numbers
        """Whether an edit tool needs `read` to show each line's number."""
        self._sandbox = sandbox
        self._workspace = sandbox.workspace
        self._may_run = may_run
        self._files: dict[str, _File] = {}

    async def exists(self, path: str) -> bool:
        return (await self._file(path)).now is not None

    async def is_text(self, path: str) -> bool:
        data = (await self._file(path)).now
        return data is not None and Document.decode(data) is not None

    async def peek(self, path: str) -> str | None:
        """Return a file's text as it is on disk, or None. Nothing is cached, so a tool may scan many files."""
        data = await self._workspace.read(path)
        document = None if data is None else Document.decode(data)
        return document.text if document else None

    async def read(self, path: str) -> str:
        """Return a file's text, with LF line ends and no byte-order mark."""
        document = Document.decode(await self._existing(path))
        if document is None:
            raise ToolError(f"{path} is not a text file.")
        return document.text

    async def write(self, path: str, text: str) -> None:
        """Write a file. An existing one keeps its line ends, byte-order mark and final newline."""
        file = await self._file(path)
        file.now = (Document.decode(file.now or b"") or Document()).encode(text)

    async def edit(self, path: str, text: str) -> None:
        """Write to an existing file. An edit that changes nothing raises `ToolError`, so that the model notices."""
        before = await self._existing(path)
        await self.write(path, text)
        if await self._existing(path) == before:
            raise ToolError(f"the edit would leave {path} as it is. Read it again, and check the new text.")

    async def delete(self, path: str) -> None:
        await self._existing(path)
        file = await self._file(path)
        file.now, file.spelled = None, path

    async def move(self, path: str, target: str) -> None:
        data, destination = await self._existing(path), await self._file(target)
        if destination.now is not None:
            raise ToolError(f"{target} already exists.")
        await self.delete(path)
        destination.now, destination.moved_from = data, await self._workspace.resolve(path)

    async def list(self, path: str) -> Sequence[Entry]:
        return await self._workspace.list(path)

    async def run(self, line: str, *, timeout: float | None = None, limit: int = 30_000) -> Finished:
        """Run a shell command in the sandbox. It does not see writes that this call has held back."""
        if not self._may_run:
            raise Fault("a tool that runs commands must be declared with runs_commands=True", retry=False)
        return await self._sandbox.run(Command.bash(line), timeout=timeout, limit=limit, merge=True)

    async def commit(self) -> None:
        changed = {path: file for path, file in self._files.items() if file.now != file.on_disk}
        try:
            await self._store(changed)
        except WorkspaceError:
            for path, file in changed.items():
                with suppress(WorkspaceError):
                    data = file.on_disk
                    await (self._workspace.delete(path) if data is None else self._workspace.write(path, data))
            raise

    async def _store(self, changed: dict[str, _File]) -> None:
        removed = {path: file.spelled for path, file in changed.items() if file.now is None}
        for path, file in changed.items():
            if file.now is not None:
                # A real move keeps the file's permissions.
                if file.moved_from in removed:
                    await self._workspace.move(removed.pop(file.moved_from), path)
                await self._workspace.write(path, file.now)
        for spelled in removed.values():
            await self._workspace.delete(spelled)

    async def _existing(self, path: str) -> bytes:
        data = (await self._file(path)).now
        if data is None:
            raise ToolError(f"{path} does not exist. Check the path, which is relative to the workspace.")
        return data

    async def _file(self, path: str) -> _File:
        resolved = await self._workspace.resolve(path)
        if resolved not in self._files:
            data = await self._workspace.read(resolved)
            self._files[resolved] = _File(data, data, path)
        return self._files[resolved]
