"""Temporary folders for workspaces and unpacked suites."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from proctor.core.threads import offload

T = TypeVar("T")

_LEAST_FREE_BYTES = 1 << 20
_FEW_ENTRIES = 16
_FEW_BYTES = 256 << 10


@contextmanager
def scratch_folder(run_id: str) -> Iterator[Path]:
    """Give a private folder for one process's work on a run. Those that killed processes left are removed."""
    prefix = f"proctor-{run_id}-"
    for leftover in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), _locked(leftover):
            remove_tree(leftover)
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    with _locked(folder):
        try:
            yield folder
        finally:
            remove_tree(folder)


def is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    # Some file systems count neither blocks nor files, and give 0 for both the total and what is left.
    no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
    return no_bytes or (disk.f_files > 0 and disk.f_favail == 0)


async def work_on(folders: Iterable[Path | str | None], work: Callable[[], T]) -> T:
    """Do work that grows with these folders on a thread, unless they are so small that a thread costs more."""
    return work() if all(map(_is_small, filter(None, folders))) else await offload(work)


async def discard(folder: Path) -> None:
    """Remove a folder, on a thread unless it is small. The thread goes on if the caller is cancelled."""
    if _is_small(folder):
        remove_tree(folder)
    else:
        await asyncio.to_thread(remove_tree, folder)


def _is_small(folder: Path | str) -> bool:
    left, entries, size = [os.fspath(folder)], 0, 0
    with suppress(OSError):
        while left:
            with os.scandir(left.pop()) as listing:
                for entry in listing:
                    entries += 1
                    if entry.is_dir(follow_symlinks=False):
                        left.append(entry.path)
                    else:
                        size += entry.stat(follow_symlinks=False).st_size
                    # A link in a task's input may stand for a folder of any size.
                    if entries > _FEW_ENTRIES or size > _FEW_BYTES or entry.is_symlink():
                        return False
        return True
    return False


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # Agents leave read-only folders, and some deeper than Python can recurse.
        for program in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*program, "--", folder], capture_output=True, check=False)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)
