"""A package's data, which may be too large to read whole, and may come in archives."""

import gzip
import hashlib
import os
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.resources import cache_folder
from proctor.core.trees import CACHES, Tree, is_clutter

ARCHIVES = "data_archives"
_END_BYTES = 4 << 20


def large_tree(root: Path) -> Tree:
    """Return a tree to mount, with a quick digest. A large file is hashed by its size and its two ends."""
    root, digest = root.resolve(), hashlib.sha256()
    for path in _files(root):
        digest.update(os.fsencode(path.relative_to(root)) + b"\0")
        if not path.is_symlink():
            digest.update(_fingerprint(path))
        elif os.path.isabs(target := os.readlink(path)) or not Path(os.path.realpath(path)).is_relative_to(root):
            raise BadInput(
                f"{path}: is a link that would lead nowhere in a sandbox, as its target is absolute or outside {root}. "
                "Put the file itself there."
            )
        else:
            digest.update(os.fsencode(target) + b"\0")
    return Tree(root=root, digest=digest.hexdigest())


def _files(folder: Path) -> Iterator[Path]:
    if folder.is_file():
        yield folder
        return
    for path in sorted(folder.iterdir()):
        if path.name in CACHES or is_clutter(path.name):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _files(path)


def _fingerprint(path: Path) -> bytes:
    with path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(_END_BYTES)
        file.seek(max(size - _END_BYTES, len(start)))
        return hashlib.sha256(b"%d\0%s%s" % (size, start, file.read())).digest()


def problem_folder(problem: Path) -> Path:
    """Return a package's problem folder or, if its data is in archives, an unpacked copy in the cache."""
    archives = sorted(path for path in (problem / ARCHIVES).glob("*.tar.gz") if not is_clutter(path.name))
    if not archives:
        return problem
    unpacked = cache_folder() / "naturebench" / large_tree(problem).digest[:32]
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent, prefix="unpacking-") as scratch:
            copy = Path(scratch) / "problem"
            shutil.copytree(
                problem, copy, symlinks=True, ignore=lambda at, _: ("data", ARCHIVES) if at == str(problem) else ()
            )
            copy.chmod(0o755)
            for archive in archives:
                _unpack(archive, copy)
            if not (copy / "data").is_dir():
                raise BadInput(f"{problem / ARCHIVES}: unpacks to no data/ folder. Pack the files under data/.")
            try:
                copy.rename(unpacked)
            except OSError:
                # Another run may have finished the same work first.
                if not unpacked.exists():
                    raise
    return unpacked


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            for member in members:
                if re.search(r"^/|(^|/)\.\.(/|$)", member.name) or not (member.isfile() or member.isdir()):
                    raise BadInput(
                        f"{archive}: {member.name!r} is no plain file under data/. "
                        "Pack the archive again, without links or `..`."
                    )
                members.extract(member, folder, set_attrs=False, **_SAFELY)
            # Only the checksum at its end tells a whole archive from one that was cut short.
            while stream.read(1 << 20):
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadInput(f"{archive}: is damaged ({error}). Fetch it again.") from None
    except OSError as error:
        raise BadInput(f"{archive}: cannot be unpacked in {folder.parents[1]} ({error.strerror}).") from None


_SAFELY: dict[str, Any] = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}
"""Tarfile's safety filter, which Python has had since 3.11.4. The check in `_unpack` does not depend on it."""
