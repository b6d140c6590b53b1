"""Matching paths against a user's glob, which is written as in `.gitignore`."""

from collections.abc import Callable
from functools import lru_cache

from pathspec import GitIgnoreSpec


@lru_cache(maxsize=256)
def matcher(glob: str) -> Callable[[str], bool]:
    """Return a function that tests a path against a glob. Raises `ValueError` if the glob could match nothing."""
    plain = glob.strip().replace("\\", "/")
    spec = GitIgnoreSpec.from_lines([plain.removeprefix(".") if plain.startswith("./") else plain])
    if not any(pattern.include for pattern in spec.patterns):
        raise ValueError(f"{glob!r} matches no path; write a glob such as src/**/*.py")
    return spec.match_file
