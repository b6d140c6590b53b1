"""Files in a folder on the host.

The agent may swap a folder for a link at any moment, so each path is opened one part at a time.
"""

import asyncio
import errno
import os
import posixpath
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from proctor.core.errors import Fault, WorkspaceError
from proctor.core.handles import closing, read_bytes, write_bytes
from proctor.core.trees import Blob
from proctor.core.work import Attributes
from proctor.sandboxes.baseline import FOLDER_MODE
from proctor.sandboxes.workspace import MAX_DEPTH, MAX_FILE_BYTES, Entry, Files

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would wait for ever.
OPEN_FILE = os.O_NOFOLLOW | os.O_NONBLOCK
_MAX_LINKS = 40
_MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ENOMEM}


class Folder(Files):
    through = ""
    """Put before a host path, for a folder in another mount namespace."""

    def __init__(self, root: Path, path: str) -> None:
        self.root = root.resolve()
        self.path = path

    async def resolve(self, path: str) -> str:
        return self._inside(path, follow=True)

    async def read(self, path: str) -> bytes | None:
        inner = self._inside(path, follow=True)
        with explained(path), suppress(FileNotFoundError), self._open(inner, os.O_RDONLY) as handle:
            if (size := os.fstat(handle).st_size) > MAX_FILE_BYTES:
                raise WorkspaceError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            return read_bytes(handle, size)
        return None

    async def write(self, path: str, data: bytes) -> None:
        inner = self._inside(path, follow=True)
        with explained(path), self._open(inner, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as handle:
            write_bytes(handle, data)

    async def delete(self, path: str) -> None:
        with explained(path), self._parent(self._inside(path, follow=False)) as (parent, name):
            os.unlink(name, dir_fd=parent)

    async def move(self, path: str, target: str) -> None:
        with (
            explained(path),
            self._parent(self._inside(path, follow=False)) as (parent, name),
            self._parent(self._inside(target, follow=False), make=True) as (new_parent, new_name),
        ):
            try:
                os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=new_parent)
            except OSError as error:
                # An overlay renames no folder of its shared layer, and mv then copies it.
                line = ["mv", "-T", f"/proc/self/fd/{parent}/{name}", f"/proc/self/fd/{new_parent}/{new_name}"]
                moving = partial(subprocess.run, line, pass_fds=(parent, new_parent), capture_output=True)
                if error.errno != errno.EXDEV or (await asyncio.to_thread(moving)).returncode:
                    raise

    async def list(self, path: str) -> Sequence[Entry]:
        inner = posixpath.join(self._inside(path, follow=True), "any")
        with explained(path), self._parent(inner) as (folder, _), os.scandir(folder) as entries:
            return sorted(Entry(e.name, e.is_dir(follow_symlinks=False), e.is_symlink()) for e in entries)

    async def write_many(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        # Removals come first, since a new file may take the place of an emptied folder.
        await asyncio.to_thread(lambda: self._write_all(sorted(files, key=lambda item: item[1] is not None)))

    def _write_all(self, files: Iterable[tuple[str, Blob | None]]) -> None:
        for path, blob in files:
            self._put(path, blob)

    def _put(self, path: str, blob: Blob | None, attributes: Attributes | None = None) -> None:
        """Replace whatever is at a path by a file, or by nothing."""
        if {"", ".", ".."} & set(path.split("/")):
            raise WorkspaceError(f"{path} is outside the workspace")
        if blob is None:
            # There is nothing to remove below a file, a link or a missing folder.
            with explained(path), suppress(FileNotFoundError, NotADirectoryError), self._parent(path) as (parent, name):
                _clear(parent, name)
            return
        with explained(path), self._parent(path, make=True, force=True) as (parent, name):
            _clear(parent, name)
            if blob.kind == "link":
                os.symlink(blob.data, name, dir_fd=parent)
            else:
                with closing(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)) as handle:
                    for chunk in blob.chunks():
                        write_bytes(handle, chunk)
                    os.fchmod(handle, attributes.mode if attributes else blob.mode)
            if attributes:
                os.utime(name, ns=(attributes.modified_ns,) * 2, dir_fd=parent, follow_symlinks=False)

    def _inside(self, path: str, *, follow: bool) -> str:
        # Prompts call the workspace /workspace, whatever it is called on the host.
        prefix = next((p for p in (self.path, "/workspace") if f"{path}/".startswith(f"{p}/")), "")
        with explained(path):
            full = os.path.join(self.root, path[len(prefix) :].lstrip("/") if prefix else path)
            folder, name = (full, "") if follow else os.path.split(full)
            real = os.path.normpath(os.path.join(self._real(folder), name))
        root = os.path.join(self.root, "")
        if not f"{real}/".startswith(root):
            raise WorkspaceError(f"{path} is outside the workspace. Use a path relative to it")
        inner = real[len(root) :] or "."
        if inner.count("/") >= MAX_DEPTH:
            raise WorkspaceError(f"{path} is more than {MAX_DEPTH} folders deep")
        return inner

    def _real(self, path: str) -> str:
        """Resolve links as `os.path.realpath` does. That would follow `through` back out of its namespace."""
        root, links = str(self.root), 0
        # The root was resolved once, and `_parent` refuses it if it has become a link since.
        real, rest = (root, path[len(root) :]) if path.startswith(f"{root}/") else ("/", path)
        left = [name for name in rest.split("/") if name]
        while left:
            step = posixpath.normpath(posixpath.join(real, left.pop(0)))
            try:
                target = os.readlink(self.through + step)
            except OSError:
                real = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            real, left = "/" if target.startswith("/") else real, target.split("/") + left
        return real

    @contextmanager
    def _parent(self, path: str, *, make: bool = False, force: bool = False) -> Iterator[tuple[int, str]]:
        *folders, name = path.split("/")
        handle = os.open(f"{self.through}{self.root}", OPEN_FOLDER)
        try:
            for folder in folders:
                if make:
                    _make_folder(handle, folder, force=force)
                handle, outer = os.open(folder, OPEN_FOLDER, dir_fd=handle), handle
                os.close(outer)
            yield handle, name
        finally:
            os.close(handle)

    @contextmanager
    def _open(self, path: str, flags: int) -> Iterator[int]:
        with self._parent(path, make=bool(flags & os.O_CREAT)) as (parent, name):
            handle = os.open(name, flags | OPEN_FILE, 0o644, dir_fd=parent)
        try:
            mode = os.fstat(handle).st_mode
            if not stat.S_ISREG(mode):
                raise WorkspaceError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}")
            yield handle
        finally:
            os.close(handle)


def _make_folder(parent: int, name: str, *, force: bool) -> None:
    try:
        os.mkdir(name, dir_fd=parent)
    except FileExistsError:
        if not force or stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return
        os.unlink(name, dir_fd=parent)
        os.mkdir(name, dir_fd=parent)
    # Whatever the user's umask is, every workspace is the same.
    with closing(os.open(name, OPEN_FOLDER, dir_fd=parent)) as folder:
        os.fchmod(folder, FOLDER_MODE)


def _clear(parent: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            shutil.rmtree(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Tell the agent's mistakes from the machine's, and keep host paths out of the message."""
    try:
        yield
    except OSError as error:
        if error.errno in _MACHINE_FAULTS:
            raise Fault(f"the workspace's disk failed: {error.strerror}") from error
        raise WorkspaceError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise WorkspaceError(f"{path!r} is not a valid path") from None
