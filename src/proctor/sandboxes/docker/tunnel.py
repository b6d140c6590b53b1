"""Listeners on the loopback of a container that has no network.

A second container shares that loopback and runs the relay. So the image needs no program for it, the agent cannot
end it, and it needs neither root on the host nor a route from the engine.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from proctor.core.errors import Fault
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.docker import images, relay
from proctor.sandboxes.docker.container import Container
from proctor.sandboxes.engine import Engine, EngineConnection

_EMPTY_IMAGE = "proctor-relay"
_PYTHON_IMAGE = "python:3.12-alpine"
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store")


class Tunnel:
    def __init__(self, to: Container, connection: EngineConnection) -> None:
        self._to, self._restarts = to, to.restarts
        self._relay = relay.Multiplexer(connection.send)
        self._addresses: list[tuple[str, int]] = []
        self._ports: list[asyncio.Future[int]] = []
        self._said = b""
        self.running = asyncio.create_task(self._run(connection))

    @classmethod
    @asynccontextmanager
    async def open(cls, to: Container, spec: SandboxSpec, labels: Mapping[str, str]) -> AsyncIterator["Tunnel"]:
        engine = to.engine
        name, python, binds = await _python(engine, spec)
        settings: dict[str, Any] = {
            "Image": name,
            "Entrypoint": [python, "-I", "-S", "-c", Path(relay.__file__).read_text()],
            "Labels": labels,
            "HostConfig": {"NetworkMode": f"container:{to.name}", "Binds": binds, "LogConfig": {"Type": "none"}},
        } | dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True)
        helper = Container(engine, (await engine.call("POST", "/containers/create", settings))["Id"])
        try:
            attach = f"/containers/{helper.name}/attach"
            with closing(
                await engine.open("POST", attach, upgrade=True, stream=1, stdin=1, stdout=1, stderr=1)
            ) as link:
                await helper.call("POST", "start")
                tunnel = cls(to, link)
                try:
                    yield tunnel
                finally:
                    tunnel.running.cancel()
                    await asyncio.wait([tunnel.running])
        finally:
            await engine.remove("containers", helper.name)

    @property
    def is_stranded(self) -> bool:
        """A restarted container has a new loopback, and the relay is still on the old one."""
        return self._to.restarts != self._restarts

    async def listen(self) -> tuple[socket.socket, str]:
        """Return a listening socket on the host, and the URL in the container that leads to it."""
        server = socket.create_server(("127.0.0.1", 0))
        try:
            return server, f"http://127.0.0.1:{await self._forward(server.getsockname(), 0)}"
        except BaseException:
            server.close()
            raise

    async def take_over(self, stranded: "Tunnel") -> None:
        """Listen on the ports of a stranded tunnel, since the agent already knows them."""
        for address, port in zip(stranded._addresses, stranded._ports, strict=True):
            await self._forward(address, port.result())

    def check(self) -> None:
        """Raise `Fault` if the relay has ended, since an agent that lost its endpoint has not failed."""
        if self.running.done():
            raise Fault(f"the relay to the container ended: {self._said.decode(errors='replace').strip()}")

    async def _forward(self, address: tuple[str, int], wanted: int) -> int:
        """Forward a port in the container to an address, and return the port. If `wanted` is 0, any will do."""
        port = asyncio.get_running_loop().create_future()
        self._addresses.append(address)
        self._ports.append(port)
        await self._relay.send(relay.LISTEN, len(self._ports) - 1, b"%d" % wanted)
        await asyncio.wait([port, self.running], return_when=asyncio.FIRST_COMPLETED)
        if not port.done():
            self.check()
        return int(port.result())

    async def _run(self, connection: EngineConnection) -> None:
        stream = asyncio.StreamReader()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._relay.serve(stream, self._answer))
            while frame := await connection.read_frame():
                if frame[0] == 1:
                    stream.feed_data(frame[1])
                else:
                    self._said = (self._said + frame[1])[-1000:]
            stream.feed_eof()

    async def _answer(self, kind: int, number: int, data: bytes) -> None:
        if kind == relay.LISTEN:
            self._ports[number].set_result(int(data))
            return
        try:
            self._relay.carry(number, *await asyncio.open_connection(*self._addresses[int(data)]))
        except OSError:
            await self._relay.send(relay.CLOSE, number)


async def _python(engine: Engine, spec: SandboxSpec) -> tuple[str, str, list[str]]:
    """Return the relay's image, interpreter and mounts. On Linux it uses this Python, so nothing is pulled."""
    chosen = os.environ.get("PROCTOR_RELAY_IMAGE") or (None if sys.platform == "linux" else _PYTHON_IMAGE)
    if chosen:
        return (await images.image(engine, spec, chosen))["Id"], "python3", []
    nothing = partial(engine.call, "POST", "/images/create", bytes(1024), fromSrc="-", repo=_EMPTY_IMAGE)
    image = await images.ensure(engine, spec.resources, _EMPTY_IMAGE, nothing)
    paths = sorted({*_SYSTEM, sys.base_prefix, os.path.realpath(sys.base_prefix)})
    binds = [f"{os.path.realpath(path)}:{path}:ro" for path in paths if os.path.exists(path)]
    return image["Id"], os.path.realpath(sys.executable), binds
