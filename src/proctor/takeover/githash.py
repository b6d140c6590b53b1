"""The takeover proxy's hash of a git checkout.

This file also runs as a script inside sandboxes, so it keeps to the standard library and to Python 3.5.
"""

import hashlib
import json
import os
import subprocess

DIFF_OPTIONS = ("--binary", "--no-ext-diff", "--no-color", "--no-renames")
# Otherwise `git diff` locks and rewrites the agent's index, even without optional locks, and may start a file monitor.
_READ_ONLY = ("git", "-c", "diff.autoRefreshIndex=false", "-c", "core.fsmonitor=")


def state_of(diff: bytes, untracked: "dict[bytes, bytes]") -> "dict[str, object]":
    """Return the hash and its two figures, from git's diff and the raw SHA-256 of each untracked path's content."""
    whole = hashlib.sha256(b"tracked\0" + hashlib.sha256(diff).digest())
    for path in sorted(untracked):
        whole.update(b"untracked\0" + path + b"\0" + untracked[path])
    return {"sha256": whole.hexdigest(), "tracked_diff_bytes": len(diff), "untracked_files": len(untracked)}


def link_digest(target: bytes) -> bytes:
    return hashlib.sha256(b"link\0" + target).digest()


def checkout_state(folder: str) -> "dict[str, object]":
    """Measure the checkout in a folder against its HEAD. Raises if git fails."""

    def git(*arguments: str) -> bytes:
        return subprocess.check_output(_READ_ONLY + arguments, cwd=folder, env=dict(os.environ, GIT_OPTIONAL_LOCKS="0"))

    paths = git("ls-files", "--others", "--exclude-standard", "-z").split(b"\0")[:-1]
    untracked = {path: _content_digest(os.path.join(os.fsencode(folder), path)) for path in paths}
    return state_of(git("diff", *DIFF_OPTIONS, "HEAD", "--"), untracked)


def _content_digest(path: bytes) -> bytes:
    try:
        if os.path.islink(path):
            return link_digest(os.readlink(path))
        content = hashlib.sha256()
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(1 << 20), b""):
                content.update(chunk)
        return content.digest()
    except OSError as error:
        return hashlib.sha256(b"unreadable\0" + str(error.errno).encode()).digest()


if __name__ == "__main__":
    print(json.dumps(checkout_state(".")))
