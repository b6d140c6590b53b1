"""Running a command as an ordinary user, from a test that runs as root."""

import os
import stat
import sys
from pathlib import Path

import pytest

import proctor

from support import needs

PROJECT = Path(__file__).resolve().parents[2]
_NOBODY = "65534"


def as_ordinary_user():
    """A command prefix. In a private view of the disk, /tmp is empty and Python is readable even if it is in /root."""
    if os.getuid():
        pytest.skip("the tests already run as an ordinary user")
    needs.bubblewrap()
    python = Path(sys.executable).resolve().parents[1]
    needed = sorted({PROJECT, python, Path(sys.prefix), Path(sys.base_prefix), Path(proctor.__file__).parent})
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & stat.S_IXOTH}
    line = ["bwrap", "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/tmp"]
    for folder in sorted(closed):
        line += ["--tmpfs", str(folder)]
    for path in needed:
        for above in reversed(path.parents[:-1]):
            line += ["--dir", str(above)]
        line += ["--ro-bind", str(path), str(path)]
    return [*line, needs.program("setpriv"), "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"]
