"""The suite's own copy of the repository, which is the only one that generating reads."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.git import LINK, SUBMODULE, Entry, GitFailed, Remote, entries_of, git, git_words, is_url, shown

_FORMAT = ("--format=%H%x00%P%x00%ct%x00%B", "-z", "--encoding=UTF-8", "--no-notes")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    at: datetime
    """When it was committed, in UTC."""
    message: str

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]


@dataclass(frozen=True)
class Repository:
    path: Path
    tip: str

    @classmethod
    def fetch(cls, source: str, path: Path) -> "Repository":
        """Copy a repository's history to `path`, or update the copy there.

        It takes the checked-out branch of a local repository, or the default branch of a URL.
        """
        path.mkdir(parents=True, exist_ok=True)
        for lock in path.rglob("*.lock"):
            # A killed git leaves these, and the caller has the suite to itself.
            lock.unlink()
        git(path, "init", "--quiet", "--bare", "--template=")
        # Git keeps no empty folder when the suite is itself committed.
        (path / "refs/.keep").touch()
        remote = Remote.named(source)
        try:
            if not (head := remote.git(path, "ls-remote", "--", remote.url, "HEAD").decode(errors="replace").split()):
                raise BadInput(f"{shown(source)}: has no commit yet.")
            earlier = git_words(path, "for-each-ref", "--format=%(objectname)", "refs/heads")
            depth = "--unshallow" if (path / "shallow").exists() else "--update-shallow"
            flags = ("--quiet", depth, "--no-recurse-submodules", "--no-write-fetch-head", "--keep")
            # A branch for each tip keeps the commits of earlier tasks when the source's history is rewritten.
            remote.git(path, "fetch", *flags, "--", remote.url, f"+HEAD:refs/heads/{head[0]}")
        except GitFailed as error:
            advice = " Make a clone without --filter." if re.search("promisor|lazy fetch", str(error)) else ""
            raise BadInput(f"{shown(source)}: cannot be fetched: {error}{advice}") from None
        repository = cls(path, git_words(path, "rev-parse", f"refs/heads/{head[0]}")[0])
        if earlier and not any(map(repository._shares_history, earlier)):
            git(path, "update-ref", "-d", f"refs/heads/{head[0]}")
            raise BadInput(f"{path.parent}: holds the tasks of another repository. Choose another --out.")
        git(path, "pack-refs", "--all")
        return repository

    @property
    def is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    def log(self, *arguments: str) -> list[Commit]:
        fields = git(self.path, "log", *_FORMAT, *arguments).decode(errors="replace").split("\0")[:-1]
        return [
            Commit(name, tuple(parents.split()), datetime.fromtimestamp(int(time or 0), UTC), message)
            for name, parents, time, message in zip(*[iter(fields)] * 4, strict=True)
        ]

    def boundary(self, since: str, source: str) -> str | date:
        """Return the commit or the day that `--since` names."""
        if re.fullmatch(r"\d{4}-\d\d-\d\d([T ].*)?", since):
            with suppress(ValueError):
                return datetime.fromisoformat(since).date()
        # Only the source knows its other branches.
        for place in [self.path] if is_url(source) else [Path(source), self.path]:
            for name in (since, re.sub(r"^(HEAD|@)", self.tip, since)):
                with suppress(GitFailed):
                    [found] = git_words(place, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
                    return git_words(place, "merge-base", found, self.tip)[0]
        raise BadInput(f"--since {since!r} is neither a date, such as 2025-06-30, nor a commit, tag or branch.")

    def files_at(self, commit: str) -> "Files":
        return Files(self.path, commit)

    def diff(self, base: str, commit: str, paths: Iterable[str]) -> bytes:
        flags = ("-p", "--binary", "--no-renames", "--no-ext-diff", "--no-textconv")
        return git(self.path, "diff-tree", *flags, base, commit, "--", *paths)

    def _shares_history(self, other: str) -> bool:
        try:
            return bool(git(self.path, "merge-base", self.tip, other))
        except GitFailed:
            return self.is_shallow


@dataclass(frozen=True)
class Files:
    """The files of one commit."""

    repository: Path
    commit: str

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        return entries_of(self.repository, self.commit)

    @property
    def submodules(self) -> list[str]:
        return [path for path, entry in self.entries.items() if entry.mode == SUBMODULE]

    def __contains__(self, path: str) -> bool:
        return path in self.entries and self.entries[path].mode != SUBMODULE

    def is_plain(self, path: str) -> bool:
        return path in self and self.entries[path].mode != LINK

    def read(self, path: str) -> bytes:
        """Return a file's content, which is empty if there is no such file."""
        return git(self.repository, "cat-file", "blob", self.entries[path].id) if path in self else b""

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def mentions(self, text: str) -> bool:
        """Say whether any file has this text as whole words."""
        try:
            git(self.repository, "grep", "--quiet", "-I", "--word-regexp", "--fixed-strings", "-e", text, self.commit)
        except GitFailed:
            return False
        return True
