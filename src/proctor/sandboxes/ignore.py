"""Which new files are by-products, by `.gitignore` files."""

import posixpath
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from proctor.core.trees import CACHES, is_clutter

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignore:
    """Matches caches, a file manager's clutter, and what these `.gitignore` files do."""

    def __init__(self, gitignores: Mapping[str, bytes]) -> None:
        self._rules = {posixpath.dirname(path): _parse(data) for path, data in gitignores.items()}
        self._outermost_folder = cache(lambda folder: self.outermost(folder, is_folder=True))

    def skips(self, path: str, *, is_folder: bool = False) -> bool:
        """Say whether an entry matches, given that its folder does not."""
        name = posixpath.basename(path)
        if name in CACHES or is_clutter(name):
            return True
        for folder in list(with_parents(path))[1:] if self._rules else ():
            if rules := self._rules.get(folder):
                inner = path[len(folder) :].lstrip("/") + ("/" if is_folder else "")
                if (matched := rules.check_file(inner).include) is not None:
                    return matched
        return False

    def outermost(self, path: str, *, is_folder: bool = False) -> str | None:
        """Return the outermost of a path and its folders that matches, if any does."""
        folder = posixpath.dirname(path)
        above = self._outermost_folder(folder) if folder else None
        return above or (path if self.skips(path, is_folder=is_folder) else None)

    def covers(self, path: str) -> bool:
        """Say whether a file, or any folder above it, matches."""
        return self.outermost(path) is not None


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
