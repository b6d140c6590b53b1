"""A reference answer that is given as a patch. Git reads it, so renames, modes and binary files all work."""

import os
import re
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.trees import Blob, Change, Tree, changes_between


class PatchFailed(BadInput):
    """Git cannot read a patch, or cannot apply it to these files."""


def text_of(patch: Tree) -> bytes:
    """Return a patch's bytes, undoing any UTF-16, byte-order mark or CRLF that an editor on Windows added."""
    ((_, blob),) = patch.files()
    data = blob.data
    data = data.decode("utf-16", "replace").encode() if data.startswith((b"\xff\xfe", b"\xfe\xff")) else data
    data = data.removeprefix(b"\xef\xbb\xbf")
    # The patch of a CRLF file has plain line ends on its own headers.
    if re.search(rb"^@@ -[\d,]+ \+[\d,]+ @@[^\n]*\r$", data, re.MULTILINE) and b"\n" not in data.replace(b"\r\n", b""):
        data = data.replace(b"\r\n", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


@lru_cache(maxsize=1024)
def paths_in(patch: Tree) -> frozenset[str]:
    """Return the paths that a patch changes, with both names of a renamed file."""
    with tempfile.TemporaryDirectory() as folder:
        listed = b"".join(_apply(patch, folder, "--numstat", "-z", *way) for way in ([], ["--reverse"]))
    return frozenset(os.fsdecode(line.split(b"\t", 2)[2]) for line in listed.split(b"\0") if line)


@lru_cache(maxsize=64)
def changes_of(patch: Tree, start: Tree | None) -> tuple[Change, ...]:
    """Return the changes that a patch makes to a tree. Only the files that it names are read."""
    paths = paths_in(patch)
    before = {path: Blob.read(start.root / path) for path in paths.intersection(start.paths())} if start else {}
    with tempfile.TemporaryDirectory() as folder:
        for path, blob in before.items():
            blob.write(Path(folder, path))
        _apply(patch, folder)
        found = (path for path in paths if Path(folder, path).is_file() or Path(folder, path).is_symlink())
        # The bytes are taken now, as the folder is about to go.
        after = {path: Blob((blob := Blob.read(Path(folder, path))).data, blob.kind) for path in found}
    return changes_between(before, after)


def _apply(patch: Tree, folder: str, *flags: str) -> bytes:
    # Neither the user's settings nor a repository above the folder may change the result.
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": os.path.dirname(os.path.realpath(folder)),
    }
    line = ["git", "apply", "--whitespace=nowarn", *flags]
    try:
        done = subprocess.run(line, input=text_of(patch), cwd=folder, env=variables, capture_output=True, check=False)
    except FileNotFoundError:
        raise BadInput(f"{patch.root}: git is needed to read it. Install git.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise PatchFailed(f"{patch.root}: does not apply to input/ ({said}). Recreate it with `git diff --binary`.")
    return done.stdout
