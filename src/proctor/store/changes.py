"""The files of a step's stored work: tar files of what changed, and a JSON file of modes, times and folders."""

import json
import os
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from proctor.core.blobs import Blob, Extent, OpenFile, kind_of, tar_member
from proctor.core.trees import Change, changes_between
from proctor.core.work import Attributes, Work

_READ_WHOLE_BYTES = 1 << 20


def pack(changes: Iterable[Change]) -> Iterator[bytes]:
    """Yield a tar file with each changed file under `before/` and `after/`."""
    sides = ((f"{side}/{c.path}", blob) for c in changes for side, blob in (("before", c.before), ("after", c.after)))
    return pack_files((name, blob) for name, blob in sides if blob)


def unpack(path: Path | str) -> tuple[Change, ...]:
    sides: dict[str, dict[str, Blob]] = {"before": {}, "after": {}}
    for member, blob in unpack_files(path):
        side, _, name = member.partition("/")
        sides[side][name] = blob
    return changes_between(sides["before"], sides["after"])


def pack_files(files: Iterable[tuple[str, Blob]]) -> Iterator[bytes]:
    for name, blob in files:
        yield from tar_member(tarfile.TarInfo(name), blob, 0o755 if blob.kind == "executable" else 0o644)
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack_files(path: Path | str) -> Iterator[tuple[str, Blob]]:
    """Yield a tar file's files. Those of a large one are read only when they are used."""
    with open(path, "rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        source, is_small = OpenFile(os.dup(file.fileno())), os.path.getsize(path) <= _READ_WHOLE_BYTES
        for member in archive:
            if member.issym():
                yield member.name, Blob(os.fsencode(member.linkname), "link")
            elif member.isreg():
                blob = Blob(Extent(source, member.offset_data, member.size), kind_of(member.mode))
                yield member.name, Blob(blob.data, blob.kind) if is_small else blob


def pack_layout(work: Work) -> bytes:
    layout = {
        "began_ns": work.began_ns,
        "files": work.attributes,
        "folders": work.folders,
        "given": [change.path for change in work.given],
        "left_out": work.left_out,
    }
    return json.dumps(layout).encode()


def with_layout(work: Work, data: bytes) -> Work:
    """Add a stored layout to work whose `by_products` still hold the given files too."""
    layout = json.loads(data)
    given = set(layout["given"])
    return replace(
        work,
        by_products=tuple(change for change in work.by_products if change.path not in given),
        given=tuple(change for change in work.by_products if change.path in given),
        attributes={path: Attributes(*pair[:2]) for path, pair in layout["files"].items()},
        folders=layout["folders"],
        left_out=tuple(layout["left_out"]),
        began_ns=layout["began_ns"],
    )
