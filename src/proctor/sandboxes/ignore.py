"""Which files are no part of the agent's work."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from proctor.core.trees import CACHES, is_clutter

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignore:
    """Caches, what Proctor installed, and the matches of the `.gitignore` files that the task began with."""

    def __init__(self, gitignores: Mapping[str, bytes], never_ignored: Callable[[], Iterable[str]] = tuple) -> None:
        self._rules = {posixpath.dirname(path): _parse(data) for path, data in gitignores.items()}
        self._installed: set[str] = set()
        self._needed = {part for path in never_ignored() for part in with_parents(path)} if self._rules else set()

    def add_installed(self, paths: Iterable[str]) -> None:
        self._installed.update(paths)

    def skips(self, path: str, *, is_folder: bool = False) -> bool:
        """Whether to leave this entry out, given that its folder is not."""
        name = posixpath.basename(path)
        if name in CACHES or is_clutter(name) or path in self._installed:
            return True
        if not self._rules or path in self._needed:
            return False
        for folder in list(with_parents(path))[1:]:
            if rules := self._rules.get(folder):
                inner = path[len(folder) :].lstrip("/") + "/" * is_folder
                if (matched := rules.check_file(inner).include) is not None:
                    return matched
        return False

    def covers(self, path: str) -> bool:
        """Whether a file, or any folder above it, is left out."""
        return any(self.skips(part, is_folder=part != path) for part in with_parents(path) if part)


def with_parents(path: str) -> Iterable[str]:
    yield path
    while path:
        path = posixpath.dirname(path)
        yield path


def _parse(data: bytes) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False
        return True

    # Git passes over a malformed pattern, and so does this.
    return GitIgnoreSpec.from_lines(filter(is_valid, data.decode("utf-8-sig", "replace").splitlines()))
