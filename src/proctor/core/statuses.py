"""Telling whether anything under a folder was touched, from what the file system says of it, as git's index does."""

import marshal
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from proctor.core.handles import closing

_FIELDS = attrgetter("st_mode", "st_size", "st_ctime_ns", "st_mtime_ns", "st_ino")


class Statuses(NamedTuple):
    """The entries of one folder, in columns."""

    prefix: str
    """What their paths start with: nothing, or the folder's path and a slash."""
    names: list[str]
    modes: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    changed_ns: tuple[int, ...] = ()
    """The kernel sets these at every write, and no program can choose them."""
    modified_ns: tuple[int, ...] = ()
    inodes: tuple[int, ...] = ()

    def packed(self) -> bytes:
        # Later versions of the format depend on which objects are shared.
        return marshal.dumps(tuple(self), 2)


def statuses_under(root: Path, chosen: Callable[[list[str]], list[str]] = list) -> Iterator[Statuses]:
    """Yield those of a folder and of each one in it. `chosen` picks from a folder's names. No link is followed."""
    left = [""]
    while left:
        prefix = left.pop()
        with closing(os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)) as folder:
            names = chosen(os.listdir(folder))
            # With no loop in Python, this takes half as long.
            columns = zip(*map(_FIELDS, map(partial(os.lstat, dir_fd=folder), names)), strict=True)
            found = Statuses(prefix, names, *columns)
        yield found
        if any(map(stat.S_ISDIR, found.modes)):
            left += (f"{prefix}{name}/" for name, mode in zip(names, found.modes, strict=True) if stat.S_ISDIR(mode))
