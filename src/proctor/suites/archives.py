"""Unpack a suite's archive, and refuse one that is too large or that reaches outside its folder."""

import copy
import gzip
import hashlib
import lzma
import os
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from proctor.core.errors import BadInput
from proctor.core.trees import is_clutter
from proctor.suites.cache import SuiteSlot

MAX_BYTES = 4 << 30
MAX_MEMBERS = 500_000
MAX_DEPTH = 64
CACHED_MEMBERS = 5000
"""An archive with more members than this is unpacked into the cache, so that later runs start quickly."""
_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.xz", ".tar.bz2", ".zip")
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error),
    *(EOFError, RuntimeError, LookupError, ValueError),
)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_SUFFIXES)


def stem(path: Path) -> str:
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


def unpack(archive: Path, scratch: Path) -> Path:
    """Unpack an archive, and return the folder with its files.

    A large archive is unpacked once, into the cache. Any other gets a new folder under `scratch`.
    """
    # Without a cache that can be written, it is only slower.
    with suppress(OSError):
        if _is_large(archive):
            with archive.open("rb") as file:
                slot = SuiteSlot.of(f"{archive.name}/{hashlib.file_digest(file, 'sha256').hexdigest()}")
            slot.filled(str(archive), str(archive), partial(_unpack_in, archive))
            return (slot.files / stem(archive)).resolve()
    _unpack_in(archive, parent := Path(tempfile.mkdtemp(dir=scratch)))
    return (parent / stem(archive)).resolve()


def _is_large(path: Path) -> bool:
    # Unpacking says what is wrong with one that cannot be read.
    with suppress(*_DAMAGE):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return len(archive.infolist()) > CACHED_MEMBERS
        with tarfile.open(path) as members:
            return any(islice(members, CACHED_MEMBERS, None))
    return False


def _unpack_in(archive: Path, parent: Path) -> None:
    folder = (parent / stem(archive)).resolve()
    extract = _extract_zip if archive.suffix.lower() == ".zip" else _extract_tar
    try:
        folder.mkdir(exist_ok=True)
        _make_links(extract(archive, folder), folder)
    except BadInput as error:
        raise BadInput(f"{archive}: {error}") from None
    except UnicodeDecodeError as error:
        name = error.object.decode(errors="replace")
        raise BadInput(f"{archive}: the name {name!r} is not UTF-8. Unpack the archive, and name the folder.") from None
    except _DAMAGE as error:
        raise BadInput(f"{archive}: is damaged, or not an archive ({error}). Fetch or pack it again.") from None
    except OSError as error:
        raise BadInput(f"{archive}: cannot be unpacked ({error.strerror or error}).") from None


def _extract_tar(path: Path, folder: Path) -> dict[str, str]:
    """Extract the files and folders, and return the target of each symbolic link."""
    links = {}
    with tarfile.open(path) as archive:
        _check((member.name, member.size) for member in _tar_members(archive))
        # Only the checksum at its end tells a whole archive from one that stops between two members.
        while archive.fileobj and archive.fileobj.read(1 << 20):
            pass
        # Debian 12's Python 3.11.2 has no filters, so no check here depends on this one.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        for member in _tar_members(archive):
            if member.issym():
                links[member.name] = member.linkname
            elif _is_wanted(member.name):
                archive.extract(member, folder, set_attrs=False)
                _set_mode(folder / member.name, member.mode)
    return links


def _tar_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the files, folders and symbolic links. A hard link becomes a copy of the earlier file that it names."""
    files: dict[str, tarfile.TarInfo] = {}
    for member in archive:
        if member.islnk():
            if member.linkname not in files:
                raise _bad_link(member.name, member.linkname)
            link, member = member, copy.copy(files[member.linkname])
            member.name, member.mode = link.name, link.mode
        if member.isfile():
            files[member.name] = member
        elif not (member.isdir() or member.issym()):
            raise BadInput(f"the member {member.name!r} is a device or a pipe. Pack the archive without it.")
        yield member


def _extract_zip(path: Path, folder: Path) -> dict[str, str]:
    """Extract the files and folders, and return the target of each symbolic link."""
    links = {}
    # macOS writes names in UTF-8 without saying so, and some Windows tools write backslashes.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        for member in archive.infolist():
            member.filename = member.filename.replace("\\", "/")
        _check((member.filename, member.file_size) for member in archive.infolist())
        for member in archive.infolist():
            if stat.S_ISLNK(mode := member.external_attr >> 16):
                with archive.open(member) as target:
                    links[member.filename] = os.fsdecode(target.read(4096))
            elif _is_wanted(member.filename):
                _set_mode(Path(archive.extract(member, folder)), mode)
    return links


def _check(members: Iterable[tuple[str, int]]) -> None:
    """Check the members' names and sizes, before anything is written."""
    room = MAX_BYTES
    for number, (name, size) in enumerate(members, 1):
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts:
            raise BadInput(
                f"the member {name!r} leaves its folder, as its path is absolute or has `..`. "
                "Pack it with relative paths."
            )
        if (room := room - size) < 0 or number > MAX_MEMBERS or len(parts) > MAX_DEPTH:
            limits = f"{MAX_BYTES >> 30} GiB, {MAX_MEMBERS:,} members and {MAX_DEPTH} folders deep"
            raise BadInput(f"is over the limit of {limits}. Unpack it, and name the folder.")


def _is_wanted(name: str) -> bool:
    return not any(map(is_clutter, PurePosixPath(name).parts))


def _set_mode(path: Path, mode: int) -> None:
    path.chmod(0o755 if mode & stat.S_IXUSR or path.is_dir() else 0o644)


def _make_links(links: dict[str, str], folder: Path) -> None:
    """Create the symbolic links, after all else so that nothing is written through one.

    zipfile makes no links. tarfile's filter misses one that leaves by way of a later link, and in newer Pythons it
    rewrites targets, which are part of a task's hash.
    """
    links = {name: target for name, target in links.items() if _is_wanted(name)}
    for name in links:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        if os.path.isabs(target) or (folder / name).exists():
            raise _bad_link(name, target)
        (folder / name).symlink_to(target)
    for name, target in links.items():
        if not Path(os.path.realpath(folder / name)).is_relative_to(folder):
            raise _bad_link(name, target)


def _bad_link(name: str, target: str) -> BadInput:
    return BadInput(
        f"the link {name!r} leaves its folder, as it points to {target!r}. Pack the file itself, and not a link to it."
    )
