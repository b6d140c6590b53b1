"""A workspace's changes as a tar file, with each changed file under `before/` and `after/`."""

import io
import os
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from proctor.core.trees import Blob, Change, changes_between


def pack(changes: Sequence[Change], scrub: Callable[[bytes], bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for change in changes:
            for side, blob in (("before", change.before), ("after", change.after)):
                if blob is None:
                    continue
                member, data = tarfile.TarInfo(f"{side}/{change.path}"), scrub(blob.data)
                member.mode = 0o755 if blob.kind == "executable" else 0o644
                if blob.kind == "link":
                    member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
                else:
                    member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def unpack(path: Path) -> tuple[Change, ...]:
    sides: dict[str, dict[str, Blob]] = {"before": {}, "after": {}}
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            side, _, name = member.name.partition("/")
            if member.issym():
                sides[side][name] = Blob(os.fsencode(member.linkname), "link")
            elif file := archive.extractfile(member):
                sides[side][name] = Blob(file.read(), "executable" if member.mode & 0o100 else "file")
    return changes_between(sides["before"], sides["after"])
