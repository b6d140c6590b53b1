"""A folder in which another runner's agent works. Proctor only reads it."""

import asyncio
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from proctor.core.git import GitFailed, git
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import Baseline, Found, Untouched
from proctor.sandboxes.snapshot import FolderWorkspace
from proctor.sandboxes.tracking import Tracker


class WatchedFolder(FolderWorkspace):
    def __init__(self, root: Path, spec: SandboxSpec) -> None:
        super().__init__(root, str(root), spec, Baseline())
        self._spec = spec

    async def mark_start(self) -> None:
        """Copy the starting files, except those that git ignores, such as installed dependencies."""
        ignored = await asyncio.to_thread(self._ignored)
        self._tracker = Tracker(Baseline(), replace(self._spec, untracked=ignored))
        await super().mark_start()

    def _ignored(self) -> tuple[str, ...]:
        try:
            listed = git(self.root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        except GitFailed:
            return ()
        return tuple(path.removesuffix("/") for path in os.fsdecode(listed).split("\0")[:-1])

    def _walk(self, enters: Callable[[str], bool] | None = None) -> Iterator[Found | Untouched]:
        return super()._walk(self._tracker.may_hold_edits)

    def _open_up(self, parent: int | None, name: str, flags: int, needed: int) -> int:
        """Open an entry without changing its mode, as the files are the user's own."""
        return os.open(name, flags, dir_fd=parent)
