"""One container: its processes, and its files as tar archives."""

import asyncio
import io
import os
import posixpath
import secrets
import socket
import tarfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

from proctor.core.errors import Fault, WorkspaceTooLarge
from proctor.core.trees import Blob
from proctor.sandboxes.base import BothEnds, Finished, Sink
from proctor.sandboxes.docker import scripts
from proctor.sandboxes.docker.engine import Engine, EngineConnection, Refusal
from proctor.sandboxes.snapshot import Found
from proctor.sandboxes.workspace import MAX_FILE_BYTES

ROOT = "0"
_SCRIPT_SECONDS = 120


class Container:
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.owner = (0, 0)
        """The user and group of the files that are put in."""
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
    ) -> "Exec":
        mark = secrets.token_hex(8)
        settings = {
            "Cmd": ["sh", "-c", 'exec "$@"' + ("" if stderr else " 2>&1"), "sh", *argv],
            "Env": [f"{name}={value}" for name, value in {**variables, "PROCTOR_COMMAND_ID": mark}.items()],
            "User": user,
            "WorkingDir": workdir,
        } | dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
        name = (await self.call("POST", "exec", settings))["Id"]
        connection = await self.engine.open("POST", f"/exec/{name}/start", {"Detach": False}, upgrade=True)
        return Exec(self, name, connection, user, mark, {1: stdout, 2: stderr or stdout})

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
        """The engine's own way to end every process, which nothing inside can get around."""
        with suppress(Refusal):
            await self.call("POST", "kill")
        await self.call("POST", "wait")
        await self.call("POST", "start")
        self.restarts += 1

    async def upload(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str] = ()) -> None:
        await self.call("PUT", "archive", await asyncio.to_thread(self._pack, files, emptied), path="/")

    async def download(self, path: str, file: IO[bytes], limit: int) -> list[Found]:
        """The files at a path, named from its folder on. They can be read while `file` is open."""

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
        return await asyncio.to_thread(_index, file)

    def _pack(self, files: Iterable[tuple[str, Blob]], emptied: Sequence[str]) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:

            def add(path: str, kind: bytes, mode: int, data: bytes = b"", link: bytes = b"") -> None:
                member = tarfile.TarInfo(path.lstrip("/"))
                member.type, member.mode, member.size, member.linkname = kind, mode, len(data), os.fsdecode(link)
                (member.uid, member.gid), member.mtime = self.owner, time.time()
                archive.addfile(member, io.BytesIO(data))

            for folder in emptied:
                # To make room for the file, the engine removes what is there: no program of the agent's is trusted.
                add(folder, tarfile.REGTYPE, 0o644)
                add(folder, tarfile.DIRTYPE, 0o777)
            for path, blob in files:
                if blob.kind == "link":
                    add(path, tarfile.SYMTYPE, 0o777, link=blob.data)
                else:
                    add(path, tarfile.REGTYPE, 0o755 if blob.kind == "executable" else 0o644, blob.data)
        return packed.getvalue()


def _index(file: IO[bytes]) -> list[Found]:
    def read(member: tarfile.TarInfo) -> Blob:
        if member.issym():
            return Blob(os.fsencode(member.linkname), "link")
        data = os.pread(file.fileno(), member.size, member.offset_data)
        return Blob(data, "executable" if member.mode & 0o100 else "file")

    file.seek(0)
    members: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            content = members.get(_plain(member.linkname)) if member.islnk() else member
            if content and (content.isreg() or content.issym()):
                members[_plain(member.name)] = content
    return [
        Found(name, len(os.fsencode(member.linkname)) if member.issym() else member.size, partial(read, member))
        for name, member in sorted(members.items())
    ]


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
    ) -> None:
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
        """It counts as killed, but only once the container can take commands again."""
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
        try:
            while frame := await self._connection.read_frame():
                sinks.get(frame[0], sinks[2])(frame[1])
        finally:
            self._connection.shut(socket.SHUT_RDWR)
            async with self._sending:
                self._connection.close()
        pause = 0.005
        while (state := await self._container.engine.call("GET", f"/exec/{name}/json"))["Running"]:
            await asyncio.sleep(pause := min(pause * 2, 0.5))
        if state["ExitCode"] is None:
            raise Fault("the container ended while a command was running")
        return int(state["ExitCode"])
