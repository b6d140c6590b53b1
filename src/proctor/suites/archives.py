"""Unpacking a suite, without letting any member leave its folder."""

import gzip
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from proctor.core.errors import BadInput
from proctor.core.trees import is_clutter

MAX_BYTES = 4 << 30
MAX_MEMBERS = 500_000
MAX_DEPTH = 64
_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.xz", ".tar.bz2", ".zip")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link", "special"]
    mode: int
    size: int
    open: Callable[[], IO[bytes] | None]
    target: str = ""


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_SUFFIXES)


def stem(path: Path) -> str:
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


def unpack(archive: Path, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / stem(archive)
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    try:
        folder.mkdir(exist_ok=True)
        _check(members(archive))
        _place(members(archive), folder.resolve())
    except BadInput as error:
        raise BadInput(f"{archive}: {error}") from None
    except UnicodeDecodeError as error:
        name = error.object.decode(errors="replace")
        raise BadInput(f"{archive}: the name {name!r} is not UTF-8. Unpack the archive, and name the folder.") from None
    except (*_DAMAGE, RuntimeError, KeyError) as error:
        raise BadInput(f"{archive}: is damaged, or not an archive ({error}). Fetch or pack it again.") from None
    except OSError as error:
        raise BadInput(f"{archive}: cannot be unpacked ({error.strerror or error}).") from None
    return folder.resolve()


def _check(members: Iterator[_Member]) -> None:
    """A pass of its own, so that an archive over a limit is refused before anything is written."""
    room = MAX_BYTES
    for number, member in enumerate(members, 1):
        parts = PurePosixPath(member.name).parts
        if member.name.startswith("/") or ".." in parts:
            raise BadInput(f"the member {member.name!r} leaves its folder. Pack it with relative paths.")
        if (room := room - member.size) < 0 or number > MAX_MEMBERS or len(parts) > MAX_DEPTH:
            limits = f"{MAX_BYTES >> 30} GiB, {MAX_MEMBERS:,} members and {MAX_DEPTH} folders deep"
            raise BadInput(f"is over the limit of {limits}. Unpack it, and name the folder.")


def _place(members: Iterator[_Member], folder: Path) -> None:
    links: dict[Path, _Member] = {}
    for member in members:
        parts = PurePosixPath(member.name).parts
        path = folder.joinpath(*parts)
        if any(map(is_clutter, parts)):
            continue
        if member.kind == "special":
            raise BadInput(f"the member {member.name!r} is a device or a pipe. Leave it out.")
        (path if member.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
        if member.kind == "link":
            links[path] = member
        elif member.kind == "file" and (source := member.open()):
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)
            path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
    # Links come last, so that no member is written through one.
    for path, member in links.items():
        if posixpath.isabs(member.target) or path.exists():
            raise _leaves(member)
        path.symlink_to(member.target)
    for path, member in links.items():
        if not Path(os.path.realpath(path)).is_relative_to(folder):
            raise _leaves(member)


def _leaves(link: _Member) -> BadInput:
    return BadInput(f"the link {link.name!r} leaves its folder, for {link.target!r}. Pack the file itself.")


def _tar_members(path: Path) -> Iterator[_Member]:
    sizes: dict[str, int] = {}
    with tarfile.open(path) as archive:
        for info in archive:
            content = partial(archive.extractfile, info)
            if info.islnk() and info.linkname not in sizes:
                raise _leaves(_Member(info.name, "link", 0, 0, content, info.linkname))
            if info.isfile() or info.islnk():
                sizes[info.name] = sizes[info.linkname] if info.islnk() else info.size
                yield _Member(info.name, "file", info.mode, sizes[info.name], content)
            elif info.issym():
                yield _Member(info.name, "link", info.mode, 0, content, info.linkname)
            else:
                yield _Member(info.name, "folder" if info.isdir() else "special", info.mode, 0, content)
        # Only the checksum at its end tells a whole archive from one that stops between two members.
        while archive.fileobj and archive.fileobj.read(1 << 20):
            pass


def _zip_members(path: Path) -> Iterator[_Member]:
    # macOS writes names in UTF-8 without saying so.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        for info in archive.infolist():
            name, mode, content = (
                info.filename.replace("\\", "/"),
                info.external_attr >> 16,
                partial(archive.open, info),
            )
            if stat.S_ISLNK(mode):
                with content() as target:
                    yield _Member(name, "link", mode, 0, content, os.fsdecode(target.read(4096)))
            else:
                yield _Member(name, "folder" if name.endswith("/") else "file", mode, info.file_size, content)
