"""The git state of the directory that a run starts in."""

import subprocess
from pathlib import Path

from proctor.core.manifest import Checkout

_NAMED_FILES = 50


def inspect(directory: Path, out: Path) -> Checkout:
    """Untracked files count as changes, but for the run's own directory."""
    commit = _git(directory, "rev-parse", "--verify", "HEAD") if repository_of(directory) else None
    top = _git(directory, "rev-parse", "--show-toplevel") if commit else None
    if commit is None or top is None:
        return Checkout()
    own = [f":(exclude,literal){out}"] if out.is_relative_to(top.strip()) else []
    status = _git(directory, "status", "--porcelain", "--untracked-files=normal", "--", ":/", *own)
    if status is None:
        return Checkout(commit=commit.strip())
    changed = tuple(line[3:] for line in status.splitlines()[:_NAMED_FILES])
    return Checkout(commit=commit.strip(), dirty=bool(changed), changed=changed)


def refusal(checkout: Checkout) -> str | None:
    """Why `--require-clean` does not let the run start."""
    if checkout.dirty is None:
        return "--require-clean needs a git checkout with a commit, and the run was not started in one."
    if checkout.dirty:
        return f"--require-clean: the checkout has uncommitted changes ({', '.join(checkout.changed)}). Commit them."
    return None


def repository_of(path: Path) -> Path | None:
    """The `.git` that holds a path's history."""
    return next((folder / ".git" for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _git(directory: Path, *arguments: str) -> str | None:
    line = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
    try:
        result = subprocess.run(line, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except OSError:
        return None
    return None if result.returncode else result.stdout.decode(errors="replace")
