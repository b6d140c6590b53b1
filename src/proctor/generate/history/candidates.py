"""Walking a history for the changes that could be tasks, newest first."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from proctor.core.git import SUBMODULE, git
from proctor.core.layout import is_source, is_test
from proctor.generate.history.repository import Commit, Repository

MAX_PATCH_BYTES = 56 << 10
_MAX_SOURCE_FILES = 15
_MAX_BRANCH_COMMITS = 20
_BRINGS_A_LONG_LIVED_BRANCH = re.compile(
    r"Merge (remote.tracking )?(branch|tag) '(\w+/)?(main|master|trunk|stable|dev|develop|next|v?\d[^']*)'"
)


@dataclass(frozen=True)
class Candidate:
    """A change that may become a task: a commit, or a whole merged branch, compared with its first parent."""

    commit: Commit
    branch: tuple[Commit, ...]
    """The commits that a merge brought, oldest first."""
    lines: dict[str, int]
    """For each changed file, the lines added and removed."""

    @property
    def base(self) -> str:
        return self.commit.parents[0]

    @property
    def task_id(self) -> str:
        return f"{self.commit.at:%Y-%m-%d}-{self.commit.id[:8]}"

    @property
    def sources(self) -> list[str]:
        return [path for path in self.lines if is_source(path)]

    @property
    def tests(self) -> list[str]:
        return [path for path in self.lines if is_test(path)]

    def excess(self, max_lines: int) -> str | None:
        """Return why the change is too large for a task, or None if it is not."""
        if (lines := sum(self.lines[path] for path in self.sources)) > max_lines:
            return f"it changes {lines:,} lines of source, and --max-lines is {max_lines:,}"
        if len(self.lines) > 10 * _MAX_SOURCE_FILES or len(self.sources) > _MAX_SOURCE_FILES:
            return f"it changes {len(self.lines):,} files, {len(self.sources):,} of them source"
        return None


@dataclass(frozen=True)
class Patches:
    reference: bytes
    tests: bytes
    source: bytes
    """The part of the reference that changes source code, and not documentation or settings."""

    @classmethod
    def of(cls, candidate: Candidate, repository: Repository) -> "Patches":
        others = [path for path in candidate.lines if not is_test(path)]
        parts = (others, candidate.tests, candidate.sources)
        return cls(*(repository.diff(candidate.base, candidate.commit.id, paths) for paths in parts))

    @property
    def fingerprint(self) -> str:
        """A hash of the changed lines, which is the same for a change that was made on two branches."""
        changed = (line for line in (self.source + self.tests).split(b"\n") if line.startswith((b"+", b"-")))
        return hashlib.sha256(b"\n".join(changed)).hexdigest()[:16]


def lines_in(patch: bytes, sign: str) -> list[str]:
    """Return a patch's added (`+`) or removed (`-`) lines, without the blanks around them."""
    lines = patch.decode(errors="replace").split("\n")
    return [line[1:].strip() for line in lines if line.startswith(sign) and not line.startswith(sign * 3 + " ")]


def candidates(repository: Repository, since: str | date | None, max_lines: int) -> Iterator[Candidate]:
    """Yield each change once. A merged branch is one change, unless it is too large or carries other merges."""

    def walk(tip: str, excluded: Sequence[str]) -> Iterator[Candidate]:
        for commit in repository.log("--first-parent", tip, "--not", *excluded):
            if not commit.parents or (isinstance(since, date) and commit.at.date() < since):
                continue
            if len(commit.parents) == 1:
                yield Candidate(commit, (), _changed_lines(repository, commit))
                continue
            known = [*excluded, commit.parents[0]]
            if not (branch := repository.log("--reverse", *commit.parents[1:], "--not", *known)):
                continue
            whole = Candidate(commit, tuple(branch), _changed_lines(repository, commit))
            if _is_one_change(whole) and not whole.excess(max_lines):
                yield whole
                continue
            for parent in commit.parents[1:]:
                yield from walk(parent, known)
                known = [*known, parent]

    return walk(repository.tip, [since] if isinstance(since, str) else [])


def _is_one_change(merge: Candidate) -> bool:
    own = {commit.id for commit in merge.branch}
    # A branch that only merged the main line to catch up is still one change.
    has_branches = any(own.intersection(commit.parents[1:]) for commit in merge.branch)
    is_long_lived = _BRINGS_A_LONG_LIVED_BRANCH.match(merge.commit.subject)
    return len(own) <= _MAX_BRANCH_COMMITS and not has_branches and not is_long_lived


def _changed_lines(repository: Repository, commit: Commit) -> dict[str, int]:
    listing = git(repository.path, "diff-tree", "-r", "-z", "--raw", "--numstat", commit.parents[0], commit.id)
    fields, submodules, lines = iter(os.fsdecode(listing).split("\0")[:-1]), set(), {}
    for field in fields:
        if field.startswith(":"):
            path = next(fields)
            if SUBMODULE in field[1:].split()[:2]:
                submodules.add(path)
            continue
        added, removed, path = field.split("\t", 2)
        if path not in submodules:
            lines[path] = int(added) + int(removed) if added.isdigit() else 0
    return lines
