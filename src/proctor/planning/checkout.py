"""The git state of the directory that a run starts in."""

import os
import subprocess
from pathlib import Path

from proctor.core.manifest import Checkout
from proctor.core.text import storable

_NAMED_FILES = 50


def inspect(directory: Path, out: Path) -> Checkout:
    """Return a directory's git state. Untracked files count as changes, except in the run's own directory."""
    commit = git(directory, "rev-parse", "--verify", "HEAD") if repository_of(directory) else None
    if commit is None:
        return Checkout()
    own = [f":(exclude,literal){out}"] if out.is_relative_to(repository_root(directory)) else []
    status = git(directory, "status", "--porcelain", "--untracked-files=normal", "--", ":/", *own)
    if status is None:
        return Checkout(commit=commit.strip())
    changed = tuple(storable(line[3:]) for line in status.splitlines()[:_NAMED_FILES])
    return Checkout(commit=commit.strip(), dirty=bool(changed), changed=changed)


def refusal(checkout: Checkout) -> str | None:
    """Say why `--require-clean` does not let the run start, or return None."""
    if checkout.dirty is None:
        return "--require-clean needs a git checkout with a commit, and the run was not started in one."
    if checkout.dirty:
        return f"--require-clean: the checkout has uncommitted changes ({', '.join(checkout.changed)}). Commit them."
    return None


def repository_of(path: Path) -> Path | None:
    """Return the nearest `.git` at or above a path, or None."""
    return next((folder / ".git" for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def repository_root(directory: Path) -> Path:
    """Return the top folder of a directory's repository, or the directory itself if it is in none."""
    top = git(directory, "rev-parse", "--show-toplevel")
    return Path(top.removesuffix("\n") if top else directory).resolve()


def git(directory: Path, *arguments: str) -> str | None:
    """Run git, and return what it printed, or None if it failed."""
    line = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
    try:
        done = subprocess.run(line, capture_output=True, stdin=subprocess.DEVNULL, check=True, timeout=120)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)
