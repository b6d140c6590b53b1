"""Copies of a repository that hold one commit and its ancestors, and nothing later."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from proctor.core.errors import Fault
from proctor.core.git import GitFailed, git, git_words
from proctor.core.trees import Blob
from proctor.sandboxes.base import Mount

_CONFIG = b"[core]\n\tfilemode = true\n[user]\n\tname = Proctor\n\temail = proctor@localhost\n"
_BRANCH = "refs/heads/main"
_COMMITS_PAST_BASE = 500
# With these, git also fetches the tags that point into the fetched history.
_FETCH_FLAGS = ("--quiet", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head", "--keep")


@dataclass(frozen=True)
class History:
    """A copy of a task's repository, with only its starting commit, the ancestors and their tags."""

    objects: Mount
    """The git objects. They may be large, so all sandboxes share them read-only."""
    files: dict[str, Blob]
    """The rest of its `.git` folder."""


class Histories:
    """Makes the copies of one repository. Each is fetched into an empty one, so it has no other object or ref."""

    def __init__(self, repository: str, scratch: Path) -> None:
        self._repository, self._scratch = repository, scratch
        self._bases: dict[str, Path] = {}
        self._lock = threading.Lock()

    def up_to(self, commit: str | None) -> History:
        """Copy the history of a commit, or else that of the checked-out branch."""
        try:
            copy = self._of_head() if commit is None else self._fetched(commit, self._base_for(commit))
            if git_words(copy, "for-each-ref", "refs/heads"):
                git(copy, "read-tree", "HEAD")
                git(copy, "pack-refs", "--all")
        except GitFailed as error:
            raise self._unreadable(error) from None
        kept = (name for name in ("HEAD", "index", "packed-refs", "shallow") if (copy / name).exists())
        files = {"config": Blob(_CONFIG), "refs/.keep": Blob(b"")} | {name: Blob.read(copy / name) for name in kept}
        return History(Mount(copy / "objects", "/opt/proctor/history"), files)

    def holding(self, commits: Sequence[str]) -> Path:
        """Return a bare copy with the history of these commits, or else that of the checked-out branch."""
        try:
            copy = self._empty() if commits else self._of_head()
            if commits:
                git(
                    copy,
                    "fetch",
                    *_FETCH_FLAGS,
                    self._repository,
                    *(f"{name}:refs/heads/at-{name}" for name in commits),
                )
            git(copy, "pack-refs", "--all")
        except GitFailed as error:
            raise self._unreadable(error) from None
        return copy

    def _unreadable(self, error: GitFailed) -> Fault:
        return Fault(f"the git repository {self._repository} cannot be read: {error}", retry=False)

    def _of_head(self) -> Path:
        copy = self._empty()
        head = os.fsdecode(git(copy, "ls-remote", "--symref", self._repository, "HEAD"))
        named = re.search(r"^ref: (\S+)\tHEAD$", head, re.MULTILINE)
        self._fetch(copy, "HEAD" if head else None, named[1] if named else _BRANCH)
        return copy

    def _base_for(self, commit: str) -> Path:
        """Return a copy that ends at an ancestor. Tasks share it, so the distant past is copied only once."""
        listing = ("rev-list", "--first-parent", f"--max-count={2 * _COMMITS_PAST_BASE}", commit)
        ancestors = git_words(Path(self._repository), *listing)
        with self._lock:
            if not (base := next(filter(self._bases.__contains__, ancestors), None)):
                base = ancestors[:_COMMITS_PAST_BASE][-1]
                self._bases[base] = self._fetched(base, None)
            return self._bases[base]

    def _fetched(self, commit: str, base: Path | None) -> Path:
        copy = self._empty()
        if base:
            (copy / "HEAD").unlink()
            # Git replaces a file and never writes into one, so the links leave the base as it is.
            shutil.copytree(base, copy, copy_function=os.link, ignore=lambda *_: ["config"], dirs_exist_ok=True)
        self._fetch(copy, commit, _BRANCH)
        return copy

    def _empty(self) -> Path:
        copy = Path(tempfile.mkdtemp(dir=self._scratch, prefix="history-"))
        git(copy, "init", "--quiet", "--bare", "--template=")
        return copy

    def _fetch(self, copy: Path, revision: str | None, branch: str) -> None:
        git(copy, "symbolic-ref", "HEAD", branch)
        if revision:
            git(copy, "fetch", *_FETCH_FLAGS, self._repository, f"{revision}:{branch}")
