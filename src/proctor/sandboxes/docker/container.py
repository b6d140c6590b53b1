"""One container: its processes, and its files as tar archives."""

import asyncio
import os
import posixpath
import secrets
import socket
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import IO, Any

from proctor.core.blobs import Extent, OpenFile, kind_of, tar_member
from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.trees import Blob
from proctor.core.work import Attributes
from proctor.sandboxes.base import BothEnds, Finished, Sink
from proctor.sandboxes.baseline import Found
from proctor.sandboxes.docker import scripts
from proctor.sandboxes.engine import Engine, EngineConnection, Refusal
from proctor.sandboxes.workspace import MAX_FILE_BYTES

ROOT = "0"
_SCRIPT_SECONDS = 120
_KILLED = 137
_FILE_TYPES = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK}

PackedFile = tuple[str, Blob, Attributes]


class Container:
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.owner = (0, 0)
        """The user and group of the files that are put in."""
        self.kills = 0
        """How often Proctor itself has begun to kill it."""
        self.restarts = 0
        """Each one ends its processes, and gives it a new loopback and new counts in its cgroup."""

    async def call(self, method: str, action: str, body: Any = None, /, **query: Any) -> Any:
        return await self.engine.call(method, f"/containers/{self.name}/{action}", body, **query)

    async def start(
        self,
        argv: Sequence[str],
        user: str,
        variables: Mapping[str, str],
        stdout: Sink,
        stderr: Sink | None,
        workdir: str = "",
        terminal: os.terminal_size | None = None,
    ) -> "Exec":
        mark = secrets.token_hex(8)
        settings = {
            "Cmd": ["sh", "-c", 'exec "$@"' + ("" if stderr else " 2>&1"), "sh", *argv],
            "Env": [f"{name}={value}" for name, value in {**variables, "PROCTOR_COMMAND_ID": mark}.items()],
            "User": user,
            "WorkingDir": workdir,
        } | dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
        screen = {"Tty": True, "ConsoleSize": [terminal.lines, terminal.columns]} if terminal else {}
        if terminal:
            # The engine's own keys begin with Ctrl-P, which it would hold back from a shell.
            settings["DetachKeys"] = "ctrl-^,ctrl-^,ctrl-^"
        name = (await self.call("POST", "exec", settings | screen))["Id"]
        connection = await self.engine.open("POST", f"/exec/{name}/start", {"Detach": False} | screen, upgrade=True)
        return Exec(self, name, connection, user, mark, {1: stdout, 2: stderr or stdout}, in_terminal=bool(terminal))

    async def script(
        self, text: str, *arguments: str, user: str = ROOT, stdin: bytes = b"", workdir: str = "/"
    ) -> Finished:
        """Run shell of Proctor's own."""
        stdout, stderr = BothEnds(2 * MAX_FILE_BYTES), BothEnds(2000)
        process = await self.start(["sh", "-c", text, "sh", *arguments], user, {}, stdout.write, stderr.write, workdir)
        exit_code = None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCRIPT_SECONDS):
                    await process.send(stdin)
                    process.close_stdin()
                    exit_code = await process.wait()
        finally:
            await process.drop()
        return Finished(exit_code, stdout.value(), stderr.value(), bool(stdout.dropped))

    async def restart(self) -> None:
        """Restart the container, which ends every process in a way that nothing inside can avoid."""
        self.kills += 1
        with suppress(Refusal):
            await self.call("POST", "kill")
        await self.call("POST", "wait")
        await self.call("POST", "start")
        self.restarts += 1

    async def is_running(self) -> bool:
        """Say whether it can still start a command. The engine's own state lags behind a kill."""
        try:
            return (await self.script(":")).exit_code == 0
        except Fault:
            return False

    async def upload(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str] = ()) -> None:
        """Write files by their absolute paths, having first replaced `emptied` by empty folders."""
        now = time.time_ns()
        await self.extract(((path, blob, Attributes(blob.mode, now)) for path, blob in files), emptied=emptied)

    async def extract(
        self, files: Iterable[PackedFile], folders: Mapping[str, int] | None = None, emptied: Sequence[str] = ()
    ) -> None:
        """Write files with their attributes, and give folders their modes."""
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(archive.writelines, self._pack(files, folders or {}, emptied))
            await self.call("PUT", "archive", archive, path="/")

    async def download(self, path: str, file: IO[bytes], limit: int) -> list[Found]:
        """Return the files and links at a path, named from its folder on."""
        return [found for found in await self.entries(path, file, limit) if not (found.is_folder or found.is_special)]

    async def entries(self, path: str, file: IO[bytes], limit: int) -> list[Found]:
        """Copy a path into `file`, and return all that it holds. The engine gives times in whole seconds."""

        def keep(data: bytes) -> None:
            if file.tell() + len(data) > limit:
                raise WorkspaceTooLarge(f"{path.removesuffix('/.')} holds more than {limit >> 20} MiB")
            file.write(data)

        try:
            await self.engine.stream("GET", f"/containers/{self.name}/archive", keep, None, {"path": path})
        except Refusal as refusal:
            if refusal.status != 404 and "not a directory" not in str(refusal):
                raise
            # The same answer is given when the whole container is gone.
            await self.call("GET", "json")
            return []
        return await asyncio.to_thread(index, file)

    def _pack(self, files: Iterable[PackedFile], folders: Mapping[str, int], emptied: Sequence[str]) -> Iterator[bytes]:
        def member(path: str, kind: bytes = tarfile.REGTYPE, mode: int = 0o644) -> tarfile.TarInfo:
            made = tarfile.TarInfo(path.lstrip("/"))
            made.type, made.mode, made.mtime = kind, mode, int(time.time())
            made.uid, made.gid = self.owner
            return made

        for folder in emptied:
            # To make room for the file, the engine removes what is there: no program of the agent's is trusted.
            yield member(folder).tobuf()
            yield member(folder, tarfile.DIRTYPE, 0o777).tobuf()
        for path, blob, (mode, modified_ns) in files:
            file = member(path)
            # A float would round the nanoseconds.
            file.pax_headers = {"mtime": format(Decimal(modified_ns).scaleb(-9), "f")}
            yield from tar_member(file, blob, mode)
        for folder in sorted(folders, reverse=True):
            yield member(folder, tarfile.DIRTYPE, folders[folder]).tobuf()
        yield bytes(2 * tarfile.BLOCKSIZE)


def index(file: IO[bytes]) -> list[Found]:
    file.seek(0)
    source = OpenFile(os.dup(file.fileno()))

    def read(member: tarfile.TarInfo) -> Blob:
        if member.issym():
            return Blob(os.fsencode(member.linkname), "link")
        return Blob(Extent(source, member.offset_data, member.size), kind_of(member.mode))

    def describe(name: str, member: tarfile.TarInfo) -> Found:
        size = len(os.fsencode(member.linkname)) if member.issym() else member.size
        kind = stat.S_IFREG if member.isreg() else _FILE_TYPES.get(member.type, stat.S_IFIFO)
        return Found(name, size, partial(read, member), kind | stat.S_IMODE(member.mode), int(member.mtime) * 10**9)

    members: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            if content := members.get(_plain(member.linkname)) if member.islnk() else member:
                members[_plain(member.name)] = content
    return [describe(name, member) for name, member in sorted(members.items()) if name]


def _plain(name: str) -> str:
    return posixpath.normpath(f"/{name.lstrip('/')}")[1:]


class Exec:
    """A `Process` in a container."""

    def __init__(
        self,
        container: Container,
        name: str,
        connection: EngineConnection,
        user: str,
        mark: str,
        sinks: Mapping[int, Sink],
        *,
        in_terminal: bool = False,
    ) -> None:
        self._name = name
        self._in_terminal = in_terminal
        self._container = container
        self._connection = connection
        self._user = user
        self._mark = mark
        self._complain = sinks[2]
        self._cutting: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()
        self.ending = asyncio.create_task(self._follow(name, sinks))

    async def send(self, data: bytes) -> None:
        async with self._sending:
            await self._connection.send(data)

    def close_stdin(self) -> None:
        self._connection.shut(socket.SHUT_WR)

    async def resize(self, size: os.terminal_size) -> None:
        # The command may have ended.
        with suppress(Refusal):
            await self._container.engine.call("POST", f"/exec/{self._name}/resize", h=size.lines, w=size.columns)

    async def wait(self) -> int:
        await asyncio.wait([self.ending])
        if self._cutting:
            await asyncio.shield(self._cutting)
        return 137 if self.ending.cancelled() else self.ending.result()

    @property
    def has_succeeded(self) -> bool:
        ending = self.ending
        return ending.done() and not ending.cancelled() and not ending.exception() and ending.result() == 0

    def cut(self, line: bytes, restarting: asyncio.Task[None]) -> None:
        """Report the command as killed, once the container can take commands again."""
        if self.ending.cancel():
            self._cutting = restarting
            self._complain(line)

    async def kill(self) -> None:
        # Dropping the connection would leave the command running.
        if (await self._container.script(scripts.END_COMMAND, self._mark, user=self._user)).exit_code != 0:
            await self._container.restart()
        await self.drop(after=5)

    async def drop(self, after: float = 0) -> None:
        """Stop listening, once its last output has had some seconds to arrive."""
        await asyncio.wait([self.ending], timeout=after)
        self.ending.cancel()
        await asyncio.gather(self.ending, return_exceptions=True)

    async def _follow(self, name: str, sinks: Mapping[int, Sink]) -> int:
        kills = self._container.kills
        try:
            # A terminal has one stream, so its output comes without frames.
            while self._in_terminal and (data := await self._connection.read()):
                sinks[1](data)
            while frame := await self._connection.read_frame():
                sinks.get(frame[0], sinks[2])(frame[1])
        finally:
            self._connection.shut(socket.SHUT_RDWR)
            async with self._sending:
                self._connection.close()
        pause = 0.005
        while (state := await self._container.engine.call("GET", f"/exec/{name}/json"))["Running"]:
            await asyncio.sleep(pause := min(pause * 2, 0.5))
        is_doubtful = state["ExitCode"] == _KILLED and kills == self._container.kills
        # Being killed from outside looks like any other exit code, but says nothing about the command.
        if state["ExitCode"] is None or (is_doubtful and not await self._container.is_running()):
            raise Fault("the container ended while a command was running")
        return int(state["ExitCode"])
