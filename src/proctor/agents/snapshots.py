"""Frozen copies of an agent's own files, so that edits during a run do not change what it measures."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.resources import cache_folder
from proctor.core.trees import CACHES, DEFAULT_RUNS_FOLDER, is_clutter

MAX_FILES = 500_000
# Keys lie in .env files, and a packed suite holds its answers.
_PRIVATE = (".env", ".env.*", "*.tar.gz", "*.tgz", DEFAULT_RUNS_FOLDER)


def path_of(digest: str, source: Path) -> Path:
    return cache_folder().resolve() / "snapshots" / digest / source.name


def take(source: Path, exclude: Sequence[str]) -> str:
    """Copy a file or folder into the cache unless an identical copy is there, and return its hash."""
    try:
        names = _names(source, exclude)
        digest = _hash(source, names)
        if path_of(digest, source).exists():
            return digest
        home = path_of(digest, source).parents[1]
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            copy = Path(scratch, source.name)
            if source.is_dir():
                copy.mkdir()
            for name in names:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source / name, copy / name, follow_symlinks=False)
            # The source may have been edited since it was hashed.
            digest = _hash(copy, names)
            (home / digest).mkdir(exist_ok=True)
            # Another run may have stored the same files meanwhile.
            with suppress(OSError):
                copy.rename(path_of(digest, source))
        path_of(digest, source).stat()
    except OSError as error:
        raise BadInput(f"{error.filename or source}: cannot be copied ({error.strerror}). Check the path.") from None
    return digest


def leaves_out(name: Path, exclude: Sequence[str]) -> bool:
    """Say whether a snapshot excludes this relative path, or a folder above it."""
    return any(_excluded(part, exclude) for part in (name, *name.parents) if part.name)


def _excluded(name: Path, exclude: Sequence[str]) -> bool:
    return (
        name.name in CACHES
        or is_clutter(name.name)
        or any(fnmatchcase(name.name, pattern) for pattern in _PRIVATE)
        or any(fnmatchcase(name.as_posix(), pattern.removeprefix("./").rstrip("/")) for pattern in exclude)
    )


def _names(source: Path, exclude: Sequence[str]) -> list[Path]:
    names = []
    for name in _walk(source, Path(), exclude) if source.is_dir() else [Path()]:
        names.append(name)
        if len(names) > MAX_FILES:
            raise BadInput(f"{source}: holds over {MAX_FILES:,} files. Exclude some, or set snapshot = false.")
    return names


def _walk(root: Path, folder: Path, exclude: Sequence[str]) -> Iterator[Path]:
    for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
        name = folder / entry.name
        if _excluded(name, exclude):
            continue
        if entry.is_symlink() or entry.is_file():
            yield name
        elif entry.is_dir() and not is_proctors(root / name):
            yield from _walk(root, name, exclude)


def is_proctors(folder: Path) -> bool:
    """Say whether a folder is a run directory or Proctor's cache. A run holds solved work, and keeps changing."""
    manifest = folder / "manifest.json"
    if manifest.is_file():
        text = manifest.read_bytes()
        return b'"format_version"' in text and b'"suite_format"' in text
    return folder == cache_folder()


def _hash(root: Path, names: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for name in names:
        path = root / name
        if path.is_symlink():
            content = b"link" + os.fsencode(path.readlink())
        else:
            with path.open("rb") as file:
                content = b"%d" % (path.stat().st_mode & 0o100) + hashlib.file_digest(file, "sha256").digest()
        digest.update(b"%s\0%s\0" % (os.fsencode(name), content))
    return digest.hexdigest()
