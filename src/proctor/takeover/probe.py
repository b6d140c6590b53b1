"""The workspace's state, taken from outside the sandbox and relative to the files that the task began with."""

import asyncio

from pydantic import Field

from proctor.core.diffs import git_patch
from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.values import Value
from proctor.sandboxes.base import Sandbox
from proctor.sandboxes.workspace import Workspace
from proctor.takeover import gitstate
from proctor.takeover.testruns import is_test_file
from proctor.takeover.view import text_digest

_SECONDS = 120


class WorkspaceState(Value):
    sha256: str
    tracked_diff_bytes: int | None = None
    """The size of the patch to files that the task began with. None when the changes are too large to keep."""
    untracked_files: int | None = None
    only_tests: bool = Field(default=False, exclude=True)
    """Whether every changed file is a test."""
    git: gitstate.GitState | None = Field(default=None, exclude=True)
    """The state as the takeover proxy hashes it with git. Exports need it, and no trigger reads it."""


class Probe:
    def __init__(self, workspace: Workspace, sandbox: Sandbox | None = None) -> None:
        self._workspace = workspace
        self._checkout = sandbox
        """The sandbox, or None if its workspace did not begin as a git checkout."""
        self._known: dict[str, WorkspaceState] = {}

    async def state(self) -> WorkspaceState | None:
        """Return the workspace's state, or None if it is too large to hash. None never counts as unchanged."""
        if self._checkout and not self._known and not await gitstate.is_checkout(self._checkout):
            self._checkout = None
        try:
            async with asyncio.timeout(_SECONDS):
                sha256 = text_digest(await self._workspace.digest())
                if sha256 not in self._known:
                    self._known[sha256] = await self._describe(sha256)
        except WorkspaceTooLarge:
            return None
        except TimeoutError:
            raise Fault(f"the workspace could not be hashed within {_SECONDS} seconds") from None
        if not self._checkout:
            return self._known[sha256]
        # At every request, since a commit or a cache changes git's view and no edit.
        return self._known[sha256].model_copy(update={"git": await gitstate.of_checkout(self._checkout)})

    async def _describe(self, sha256: str) -> WorkspaceState:
        try:
            changes = await self._workspace.changes()
        except WorkspaceTooLarge:
            return WorkspaceState(sha256=sha256)
        tracked = [change for change in changes if change.before]
        return WorkspaceState(
            sha256=sha256,
            tracked_diff_bytes=len(await asyncio.to_thread(git_patch, tracked)),
            untracked_files=len(changes) - len(tracked),
            only_tests=all(is_test_file(change.path) for change in changes),
            git=None if self._checkout else await gitstate.of_changes(changes),
        )
