"""Taking the takeover proxy's hash of an attempt's workspace, for exports. It never makes a trial fail."""

import asyncio
import hashlib
import inspect
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pydantic import ValidationError

from proctor.core.errors import WorkspaceError
from proctor.core.trees import Blob, Change
from proctor.core.values import Value
from proctor.sandboxes.base import Command, Sandbox
from proctor.takeover import githash

_SECONDS = 120


class GitState(Value):
    sha256: str
    tracked_diff_bytes: int
    untracked_files: int


async def is_checkout(sandbox: Sandbox) -> bool:
    with suppress(WorkspaceError):
        return any(entry.name == ".git" for entry in await sandbox.workspace.list("."))
    return False


async def of_checkout(sandbox: Sandbox) -> GitState | None:
    """Return the git state of a checkout, or None if the sandbox lacks git or Python.

    It is measured inside the sandbox, since git's diff depends on the repository.
    """
    script = Command(("python3", "-I", "-S", "-c", inspect.getsource(githash)))
    finished = await sandbox.run(script, timeout=_SECONDS)
    with suppress(ValidationError):
        return GitState.model_validate_json(finished.stdout)
    return None


async def of_changes(changes: Sequence[Change]) -> GitState | None:
    """Return the git state as if the starting files were a repository's only commit, or None if git is missing."""
    with suppress(OSError, subprocess.SubprocessError):
        return await asyncio.to_thread(_of_changes, changes)
    return None


def _of_changes(changes: Sequence[Change]) -> GitState:
    tracked = [change for change in changes if change.before]
    untracked = {os.fsencode(c.path): _digest(c.after) for c in changes if c.after and not c.before}
    return GitState.model_validate(githash.state_of(_diff(tracked) if tracked else b"", untracked))


def _digest(blob: Blob) -> bytes:
    if blob.kind == "link":
        return githash.link_digest(blob.data)
    content = hashlib.sha256()
    for chunk in blob.chunks():
        content.update(chunk)
    return content.digest()


def _diff(changes: Sequence[Change]) -> bytes:
    """Return git's own diff. The files go straight into a bare repository, so no path of the agent's is written."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as commits:
        commits.writelines(_commit(b"before", ((change.path, change.before) for change in changes)))
        commits.writelines(_commit(b"after", ((change.path, change.after) for change in changes)))
        commits.seek(0)
        variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": folder, "GIT_CONFIG_NOSYSTEM": "1"}

        def git(*arguments: str) -> bytes:
            return subprocess.check_output(
                ("git", *arguments), stdin=commits, stderr=subprocess.DEVNULL, env=variables, timeout=_SECONDS
            )

        git("init", "--bare", "--template=")
        git("fast-import")
        return git("diff", *githash.DIFF_OPTIONS, "before", "after", "--")


def _commit(branch: bytes, files: Iterable[tuple[str, Blob | None]]) -> Iterator[bytes]:
    """Yield a commit in the form that `git fast-import` reads."""
    yield b"commit refs/heads/%b\ncommitter Proctor <proctor@localhost> 0 +0000\ndata 0\n" % branch
    for path, blob in files:
        if blob:
            mode = 0o120000 if blob.kind == "link" else 0o100000 | blob.mode
            quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
            yield b'M %o inline "%b"\ndata %d\n' % (mode, quoted, blob.size)
            yield from blob.chunks()
            yield b"\n"
