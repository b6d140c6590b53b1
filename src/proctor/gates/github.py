"""The event that started a GitHub Actions job: whether it comes from a fork, and which files it changed."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.userfiles import read_json
from proctor.planning.checkout import git

_COMMIT = re.compile(r"(?!0+$)[0-9a-f]{7,64}")
_LISTED_COMMITS = 20
"""A push's list of commits may have been cut at this length."""
_DEPENDABOT = "dependabot[bot]"
_FILE_LISTS = ("added", "modified", "removed")


@dataclass(frozen=True)
class GitHubEvent:
    name: str
    payload: object

    @classmethod
    def current(cls) -> "GitHubEvent | None":
        name, path = os.environ.get("GITHUB_EVENT_NAME", ""), os.environ.get("GITHUB_EVENT_PATH")
        try:
            return cls(name, read_json(Path(path)) if path else None) if name or path else None
        except BadInput:
            return cls(name, None)

    @property
    def is_manual(self) -> bool:
        return self.name == "workflow_dispatch"

    @property
    def from_fork(self) -> bool:
        """Whether the event is a pull request from a fork. A fork that has been deleted has no name."""
        head, base = (self._at("pull_request", side, "repo", "full_name") for side in ("head", "base"))
        return base is not None and head != base

    @property
    def by_dependabot(self) -> bool:
        """Whether Dependabot started the job, which then gets Dependabot's own secrets and not those of Actions."""
        return _DEPENDABOT in (os.environ.get("GITHUB_ACTOR"), self._at("sender", "login"))

    def changed_files(self, root: Path) -> list[str] | None:
        """Return the event's changed files, from the repository's root, or None if they are unknown."""
        if self._at("pull_request"):
            base, head = (self._at("pull_request", side, "sha") for side in ("base", "head"))
            # Three dots leave out what the base branch has gained since.
            files = _diff(root, f"{base}...{head}") if _are_commits(base, head) else None
            if files is None and _are_commits(head) and (branch := self._at("pull_request", "base", "ref")):
                # An empty list here only says that the branch has merged the change by now.
                return _diff(root, f"refs/remotes/origin/{branch}...{head}") or None
            return files
        before, after = self._at("before"), self._at("after")
        if self.name not in ("push", "") or not _are_commits(before, after):
            return None
        files = _diff(root, f"{before}..{after}")
        return self._listed_files() if files is None else files

    def _listed_files(self) -> list[str] | None:
        commits = self._at("commits")
        if self._at("forced") or not isinstance(commits, list) or not 0 < len(commits) < _LISTED_COMMITS:
            return None
        lists: list[Any] = [c.get(key) if isinstance(c, dict) else None for c in commits for key in _FILE_LISTS]
        if not all(isinstance(names, list) for names in lists):
            return None
        return sorted({str(name) for names in lists for name in names}) or None

    def _at(self, *keys: str) -> Any:
        value = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def workflow_file() -> str | None:
    """Return the path of this job's workflow file, from the repository's root."""
    named = re.search(r"\.github/workflows/[^@]+", os.environ.get("GITHUB_WORKFLOW_REF", ""))
    return named[0] if named else None


def _are_commits(*names: object) -> bool:
    return all(isinstance(name, str) and _COMMIT.fullmatch(name) for name in names)


def _diff(root: Path, commits: str) -> list[str] | None:
    # A file that was moved out of a watched folder must show under its old name too.
    listing = git(root, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", commits, "--")
    return None if listing is None else listing.split("\0")[:-1]
