"""Finding what changed in a container's large folder from its files' status, as git's index does.

The engine's own list of changes does not serve: it misses a write that keeps a file's size and time.
"""

import asyncio
import os
import tarfile
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

from proctor.core.errors import WorkspaceTooLarge
from proctor.core.threads import offload
from proctor.sandboxes.baseline import Found, Untouched
from proctor.sandboxes.docker.container import ROOT, Container, Exec, index
from proctor.sandboxes.ignore import with_parents

# It prints a row for each entry and then an end mark, and packs the entries that are named on its stdin.
_LIST_AND_PACK = r"""
unset TAR_OPTIONS
find . -name .git -prune -o -printf '%C@ %i %s %T@ %P\0' && printf '\0/\0' || exit
exec tar -cf - --no-recursion --no-unquote --null -T -
"""
_END = b"\0/\0"
_SECONDS = 120
_ROW_BYTES = 80
_MOST_LISTED_BYTES = 256 << 20

Rows = frozenset[bytes]


class Listing:
    """The status of each entry of a folder at one moment. No program can write to a file and keep its row."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.children: dict[str, list[str]] = defaultdict(list)
        for path in filter(None, map(_path, rows)):
            self.children[path.rpartition("/")[0]].append(path)

    def without_changes(self, later: Rows | None) -> "Listing | None":
        """Return the part that a later listing has too, or None if there is no later one."""
        return None if later is None else Listing(self.rows & later)


class Survey(NamedTuple):
    entries: list[Found | Untouched]
    rows: Rows


async def listed(container: Container, folder: str) -> Listing | None:
    """Return None if the image lacks GNU's `find` or `tar`, or if the file system's clock is too coarse."""
    async with _Lister.started(container, folder, None, 0) as lister:
        if (rows := await lister.rows()) is None or not await lister.pack(()):
            return None
    is_fine = any(row.partition(b" ")[0].partition(b".")[2].strip(b"0") for row in rows)
    return await offload(partial(Listing, rows)) if is_fine else None


async def survey(container: Container, folder: str, start: Listing, file: IO[bytes], limit: int) -> Survey | None:
    """Copy the entries that were touched since `start` into a file. None if the container's programs failed."""
    # The agent may have put other programs in their place.
    with suppress(IndexError, ValueError, tarfile.TarError):
        async with _Lister.started(container, folder, file, limit) as lister:
            if (rows := await lister.rows()) is None:
                return None
            touched = await offload(partial(_Touched, start, rows), len(rows) * _ROW_BYTES)
            if await lister.pack(touched.named - {""}):
                return Survey(await offload(lambda: list(touched.entries(file))), rows)
    return None


class _Touched:
    """How some rows differ from an earlier listing."""

    def __init__(self, start: Listing, rows: Rows) -> None:
        self._start = start
        self._rows = {_path(row): row for row in rows - start.rows}
        self._gone = set(map(_path, start.rows - rows)) - self._rows.keys()
        # A folder's own row stays the same when a file in it is written.
        self.named = {folder for path in ("", *self._rows, *self._gone) for folder in with_parents(path)} - self._gone
        """The entries that are new or were touched, and the folders above those and above any that are gone."""

    def entries(self, archive: IO[bytes]) -> Iterator[Found | Untouched]:
        for found in index(archive):
            # An archive's times are in whole seconds.
            row = self._rows.get(found.path)
            yield found._replace(modified_ns=_modified_ns(row)) if row else found
        for folder in self.named:
            children = self._start.children.get(folder, ())
            yield from (Untouched(path) for path in children if path not in self.named and path not in self._gone)


class _Lister:
    """One run of the script."""

    _process: Exec

    def __init__(self, folder: str, file: IO[bytes] | None, limit: int) -> None:
        self._folder, self._file, self._limit = folder, file, limit
        self._text = bytearray()
        self._is_listed = asyncio.get_running_loop().create_future()

    @classmethod
    @asynccontextmanager
    async def started(
        cls, container: Container, folder: str, file: IO[bytes] | None, limit: int
    ) -> AsyncIterator["_Lister"]:
        lister, line = cls(folder, file, limit), ("sh", "-c", f'cd "$0" || exit; {_LIST_AND_PACK}', folder)
        lister._process = await container.start(line, ROOT, {"LC_ALL": "C"}, lister._receive, lambda _: None, "/")
        try:
            yield lister
        finally:
            await lister._process.drop()

    async def rows(self) -> Rows | None:
        waits = [self._is_listed, self._process.ending]
        await asyncio.wait(waits, timeout=_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        rows = bytes(self._text).removesuffix(_END).split(b"\0")[:-1]
        # The first is the folder's own, whose path is empty.
        return frozenset(rows) if self._is_listed.done() and rows and rows[0].endswith(b" ") else None

    async def pack(self, paths: Collection[str]) -> bool:
        """Say whether all of these entries were written to the file."""
        await self._process.send(b"".join(os.fsencode(f"./{path}\0") for path in sorted(paths)))
        self._process.close_stdin()
        await asyncio.wait([self._process.ending], timeout=_SECONDS)
        return self._process.ending.done() and await self._process.wait() == 0

    def _receive(self, data: bytes) -> None:
        if not self._is_listed.done():
            self._text += data
            if self._text.endswith(_END):
                self._is_listed.set_result(None)
            elif len(self._text) > _MOST_LISTED_BYTES:
                raise WorkspaceTooLarge(f"{self._folder} holds too many files to list")
        elif self._file:
            if self._file.tell() + len(data) > self._limit:
                raise WorkspaceTooLarge(f"the changes in {self._folder} hold more than {self._limit >> 20} MiB")
            self._file.write(data)


def _path(row: bytes) -> str:
    return os.fsdecode(row.split(b" ", 4)[4])


def _modified_ns(row: bytes) -> int:
    seconds, _, fraction = row.split(b" ", 4)[3].partition(b".")
    return int(seconds) * 10**9 + int(fraction[:9].ljust(9, b"0"))
