"""Finding a later copy of the project among the packages that an agent can read."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from proctor.generate.history.candidates import Candidate
from proctor.generate.history.repository import Files
from proctor.generate.sources import MAX_BYTES

_SYSTEM_PACKAGES = [
    f"{prefix}/{folder}"
    for prefix in ("/usr", "/usr/local")
    for folder in ("lib*/python3*", "lib*/node_modules", "share/nodejs", "share/gocode")
]
_LEAST_LINE = 8


class InstalledPackages:
    """Searches installed packages for a copy of a fix. It lists each folder only once."""

    def __init__(self) -> None:
        self._system = [Path(folder) for pattern in _SYSTEM_PACKAGES for folder in glob.glob(pattern)]
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def copy_of_fix(self, candidate: Candidate, before: Files, after: Files, folders: Iterable[Path]) -> str | None:
        """Return the path of an installed file that already has the commit's fix, or None.

        It searches the system's packages and these folders.
        """
        listings = [self._listing(folder) for folder in (*self._system, *folders)]
        for path in candidate.sources:
            old, new = _lines(before.read(path)), _lines(after.read(path))
            name = os.path.basename(path)
            for holder in (holder for listing in listings for holder in listing.get(name, ())):
                if old != new and len(new) > 1 and _is_later(_lines(_read(file := Path(holder, name))), old, new):
                    return "/".join(file.parts[-4:])
        return None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            holders = defaultdict(list)
            for holder, _, names in os.walk(folder):
                for name in names:
                    holders[name].append(holder)
            self._listings[folder] = holders
        return self._listings[folder]


def _is_later(copy: set[bytes], old: set[bytes], new: set[bytes]) -> bool:
    """Say whether a file resembles the new version, and agrees with it where the two versions differ."""
    added, removed = new - old, old - new
    agreeing = len(added & copy) / len(added) if added else len(removed - copy) / len(removed)
    return len(copy & new) >= max(len(new) / 2, 2) and agreeing >= 0.8


def _read(file: Path) -> bytes:
    is_plain = file.is_file() and not file.is_symlink() and os.access(file, os.R_OK)
    return file.read_bytes() if is_plain and file.stat().st_size <= MAX_BYTES else b""


def _lines(data: bytes) -> set[bytes]:
    return {line for line in map(bytes.strip, data.splitlines()) if len(line) >= _LEAST_LINE}
