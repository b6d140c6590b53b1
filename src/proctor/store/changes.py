"""Tar files of a step's work: each changed file under `before/` and `after/`, or the artifacts by their paths."""

import io
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from proctor.core.trees import Blob, Change, changes_between


def pack(changes: Sequence[Change]) -> bytes:
    sides = ((f"{side}/{c.path}", blob) for c in changes for side, blob in (("before", c.before), ("after", c.after)))
    return pack_files(sides)


def unpack(path: Path) -> tuple[Change, ...]:
    sides: dict[str, dict[str, Blob]] = {"before": {}, "after": {}}
    for member, blob in unpack_files(path):
        side, _, name = member.partition("/")
        sides[side][name] = blob
    return changes_between(sides["before"], sides["after"])


def pack_files(files: Iterable[tuple[str, Blob | None]]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, blob in files:
            if blob is None:
                continue
            member, data = tarfile.TarInfo(name), blob.data
            member.mode = 0o755 if blob.kind == "executable" else 0o644
            if blob.kind == "link":
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def unpack_files(path: Path) -> Iterator[tuple[str, Blob]]:
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes()), mode="r:") as archive:
        for member in archive:
            if member.issym():
                yield member.name, Blob(os.fsencode(member.linkname), "link")
            elif file := archive.extractfile(member):
                yield member.name, Blob(file.read(), "executable" if member.mode & 0o100 else "file")
