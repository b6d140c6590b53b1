"""Copies a subscription's login file into a trial's home, and keeps its tokens out of all that is stored."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from proctor.agents.base import Assignment
from proctor.agents.processes import Logs
from proctor.core.errors import WorkspaceError, WorkspaceTooLarge
from proctor.core.trees import Blob
from proctor.core.userfiles import read_json
from proctor.sandboxes.base import BothEnds

_SHORTEST_SECRET = 16
_HELD_BYTES = 32 << 20


class Login:
    def __init__(self, source: Path, target: str) -> None:
        self._content = read_json(source)
        self._target = target
        self._secrets = set(secrets_in(self._content))

    def scrub_text(self, text: str) -> str:
        return self._scrub(text.encode(errors="replace")).decode()

    def _scrub(self, data: bytes) -> bytes:
        for secret in sorted(self._secrets, key=len, reverse=True):
            data = data.replace(secret.encode(errors="replace"), b"[secret]")
        return data

    @asynccontextmanager
    async def lent(self, assignment: Assignment) -> AsyncIterator[Logs]:
        """Put the login file in the sandbox inside the block, then remove it and scrub the logs and the workspace.

        The CLI may renew its tokens, so its logs are written only once the new ones are known too.
        """
        sandbox = assignment.sandbox
        held: dict[str, BothEnds] = defaultdict(lambda: BothEnds(_HELD_BYTES))
        await sandbox.home.write_many([(self._target, Blob(json.dumps(self._content).encode()))])
        try:
            yield lambda name: nullcontext(held[name])
        finally:
            await sandbox.halt()
            with suppress(WorkspaceError, ValueError):
                self._content = json.loads(await sandbox.home.read(self._target) or b"")
                self._secrets.update(secrets_in(self._content))
            await sandbox.home.write_many([(self._target, None)])
            for name, kept in held.items():
                with assignment.journal.log(name) as log:
                    log.write(self._scrub(kept.value()))
            with suppress(WorkspaceTooLarge):
                left = [(c.path, c.after) for c in (await sandbox.workspace.snapshot()).all_changes if c.after]
                clean = [(path, Blob(self._scrub(blob.data), blob.kind)) for path, blob in left]
                await sandbox.workspace.write_many(new for new, old in zip(clean, left, strict=True) if new != old)


def secrets_in(value: Any) -> list[str]:
    """Return the texts in a login file that are long enough to be tokens."""
    if isinstance(value, dict):
        return [secret for inner in value.values() for secret in secrets_in(inner)]
    return [value] if isinstance(value, str) and len(value) >= _SHORTEST_SECRET else []
