"""A client for the container engine's HTTP API on its Unix socket, which is faster than starting its CLI.

aiodocker 0.27 does not fit: closing an exec's stdin loses its output, a large write to a command that has ended hangs,
an archive is read whole into memory, and bytes that are not UTF-8 are dropped from paths. Exec and attach therefore
need the raw connection below, and plain calls reuse it in fewer lines than a second client on aiohttp would take.
"""

import asyncio
import io
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any
from urllib.parse import urlencode

from proctor.core.errors import Fault

RUN_LABEL = "proctor.run"
SANDBOX_LABEL = "proctor.sandbox"
LEASE_LABEL = "proctor.lease"
_SAID_CHARACTERS = 1500


class Refusal(Fault):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the container engine answered: {message}")
        self.status = status


class EngineConnection:
    """A connection to the engine. Unlike asyncio's streams, it keeps what it has received when a write fails."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self._buffer = bytearray()

    async def send(self, data: bytes) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(self.socket, data)

    async def send_file(self, file: io.BufferedRandom) -> None:
        file.seek(0)
        while data := file.read(1 << 20):
            await self.send(data)

    async def read(self, size: int = 1 << 18) -> bytes:
        """Read up to `size` bytes, or none at the end."""
        if not self._buffer:
            with suppress(ConnectionError):
                self._buffer += await asyncio.get_running_loop().sock_recv(self.socket, 1 << 18)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    async def read_exactly(self, size: int) -> bytes:
        """Read `size` bytes, or fewer at the end."""
        data = bytearray()
        while len(data) < size and (piece := await self.read(size - len(data))):
            data += piece
        return bytes(data)

    async def read_status(self) -> int:
        head = b""
        while b"\r\n\r\n" not in head:
            if not (piece := await self.read()):
                raise Fault("the container engine hung up")
            head += piece
        self._buffer[:0] = head.partition(b"\r\n\r\n")[2]
        return int(head.split()[1])

    async def read_frame(self) -> tuple[int, bytes] | None:
        """Read a piece of a process's output, with 1 for stdout and 2 for stderr."""
        head = await self.read_exactly(8)
        return (head[0], await self.read_exactly(int.from_bytes(head[4:]))) if len(head) == 8 else None

    def shut(self, how: int) -> None:
        with suppress(OSError):
            self.socket.shutdown(how)

    def close(self) -> None:
        self.socket.close()


class Engine:
    def __init__(self, path: str) -> None:
        self.path = path

    @classmethod
    def find(cls) -> "Engine":
        address = os.environ.get("DOCKER_HOST") or os.environ.get("CONTAINER_HOST") or _usual_address()
        if not address.startswith("unix://"):
            raise Fault(f"the engine at {address} is not on a Unix socket. Set DOCKER_HOST to a local one.")
        return cls(address.removeprefix("unix://"))

    async def open(
        self, method: str, path: str, body: Any = None, /, *, upgrade: bool = False, **query: Any
    ) -> EngineConnection:
        """Send a request, and return the connection at the start of the answer's body."""
        file = body if isinstance(body, io.BufferedRandom) else None
        is_tar = file or isinstance(body, bytes)
        data = b"" if file or body is None else body if is_tar else json.dumps(body).encode()
        length = file.seek(0, os.SEEK_END) if file else len(data)
        # An answer to HTTP/1.0 is never sent in chunks.
        version = "1.1\r\nConnection: Upgrade\r\nUpgrade: tcp" if upgrade else "1.0"
        head = (
            f"{method} {path}?{urlencode(query, errors='surrogateescape')} HTTP/{version}\r\nHost: engine\r\n"
            f"Content-Type: application/{'x-tar' if is_tar else 'json'}\r\nContent-Length: {length}\r\n\r\n"
        )
        connection = EngineConnection()
        try:
            await self._connect(connection.socket)
            await connection.send(head.encode() + data)
            if file:
                await connection.send_file(file)
            if (status := await connection.read_status()) >= 400:
                said = (await connection.read()).decode(errors="replace").strip()
                with suppress(ValueError, KeyError, TypeError):
                    said = json.loads(said)["message"]
                raise Refusal(status, said)
        except BaseException:
            connection.close()
            raise
        return connection

    async def stream(self, method: str, path: str, sink: Callable[[bytes], object], body: Any, query: Any) -> None:
        with closing(await self.open(method, path, body, **query)) as connection:
            while data := await connection.read():
                sink(data)

    async def call(self, method: str, path: str, body: Any = None, /, **query: Any) -> Any:
        pieces: list[bytes] = []
        await self.stream(method, path, pieces.append, body, query)
        text = b"".join(pieces).strip()
        return json.loads(text.splitlines()[-1]) if text else None

    async def labelled(self, kind: str, *labels: str) -> list[dict[str, Any]]:
        """Return the `containers`, `networks` or `volumes` that have every `name=value`."""
        path = "/containers/json" if kind == "containers" else f"/{kind}"
        found = await self.call("GET", path, all=1, filters=json.dumps({"label": labels}))
        return (found["Volumes"] if kind == "volumes" else found) or []

    async def remove(self, kind: str, name: str) -> None:
        """Remove a container, network or volume, or wait for a removal that is already under way."""
        for tries_left in reversed(range(100)):
            try:
                if kind == "containers":
                    # Podman would first give it ten seconds to stop.
                    with suppress(Refusal):
                        await self.call("POST", f"/containers/{name}/kill")
                await self.call("DELETE", f"/{kind}/{name}", force=1, v=1)
                return
            except Refusal as refusal:
                if refusal.status == 404:
                    return
                if not tries_left:
                    raise
                await asyncio.sleep(0.1)

    async def remove_labelled(self, label: str, kinds: Sequence[str] = ("containers", "networks", "volumes")) -> None:
        for kind in kinds:
            found = await self.labelled(kind, label)
            await asyncio.gather(*(self.remove(kind, item.get("Id") or item["Name"]) for item in found))

    async def cli(self, *arguments: str, variables: Mapping[str, str]) -> bytes:
        """Run the engine's CLI, which knows the builder and the user's logins for builds and pulls."""
        program = ["docker"] if shutil.which("docker") else ["podman", "--url", f"unix://{self.path}"]
        return await self.run([*program, *arguments], {**os.environ, **variables})

    async def run(self, line: Sequence[str], variables: Mapping[str, str]) -> bytes:
        process = await asyncio.create_subprocess_exec(
            *line,
            env={**variables, "DOCKER_HOST": f"unix://{self.path}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            stdout, stderr = await process.communicate()
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()
        if process.returncode:
            said = (stdout + stderr).decode(errors="replace").strip()[-_SAID_CHARACTERS:]
            raise Fault(f"`{' '.join(line[:2])}` failed: {said}")
        return stdout

    async def _connect(self, client: socket.socket) -> None:
        client.setblocking(False)
        while True:
            try:
                return client.connect(self.path)
            except BlockingIOError:
                await asyncio.sleep(0.05)
            except OSError as error:
                raise Fault(f"the container engine at {self.path} cannot be reached: {error.strerror}") from error


@cache
def _usual_address() -> str:
    """Return the address of Docker's current context, or else Podman's."""
    address = "unix:///var/run/docker.sock"
    if shutil.which("docker"):
        line = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
        address = subprocess.run(line, capture_output=True, text=True, check=False).stdout.strip() or address
    podman = f"{os.environ.get('XDG_RUNTIME_DIR', '/run') if os.getuid() else '/run'}/podman/podman.sock"
    is_missing = address.startswith("unix://") and not os.path.exists(address.removeprefix("unix://"))
    return f"unix://{podman}" if is_missing and os.path.exists(podman) else address
