"""The only way out of a closed sandbox: an HTTP proxy that lets allowed hosts through, and reports each contact.

A program that ignores the proxy variables finds no route at all, so it is stopped but not reported.
"""

import asyncio
import base64
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from proctor.core.network import Network, allows
from proctor.sandboxes.base import Sandbox

_SECONDS_TO_CONNECT = 30
_REPORTED_CONTACTS = 200
_HOP_HEADERS = (b"connection:", b"proxy-", b"keep-alive:", b"host:")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Contact(NamedTuple):
    host: str
    port: int
    allowed: bool


@asynccontextmanager
async def proxied(sandbox: Sandbox, network: Network, report: Callable[[Contact], None]) -> AsyncIterator[None]:
    """Point the sandbox's commands at a proxy, until the sandbox is halted. Each contact is reported once."""
    seen: set[Contact] = set()
    handling: set[asyncio.Task[None]] = set()

    def admit(host: str, port: int) -> bool:
        contact = Contact(host[:253], port, allows(network, host))
        if contact not in seen and len(seen) < _REPORTED_CONTACTS:
            seen.add(contact)
            report(contact)
        return contact.allowed

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_serve((reader, writer), admit))
        handling.add(task)
        task.add_done_callback(handling.discard)

    async with sandbox.expose(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)) as url:
        direct = ",".join(dict.fromkeys(["localhost", "127.0.0.1", urlsplit(url).hostname or "", *sandbox.neighbours]))
        variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": direct}
        earlier = sandbox.variables
        sandbox.variables = {**earlier, **variables, **{name.lower(): value for name, value in variables.items()}}
        try:
            yield
        finally:
            sandbox.variables = earlier
            for task in handling:
                task.cancel()
            await asyncio.gather(*handling, return_exceptions=True)


async def _serve(client: Streams, admit: Callable[[str, int], bool]) -> None:
    reader, writer = client
    try:
        first, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
        method, target, version = first.decode("ascii").split()
        tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if tunnel else target)
        host, port = url.hostname or "", url.port or (443 if tunnel else 80)
        if not admit(host, port):
            writer.write(_answer("403 This trial may not reach that host"))
            return
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            far = await _connect(host, port)
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        else:
            # One request for each connection, since the next might name another host.
            line = f"{method} {url.path or '/'}{'?' * bool(url.query)}{url.query} {version}"
            own = [f"Host: {url.netloc.rpartition('@')[2]}".encode(), b"Connection: close"]
            kept = [header for header in headers if not header.lower().startswith(_HOP_HEADERS)]
            far[1].write(b"\r\n".join([line.encode(), *own, *kept]) + b"\r\n\r\n")
        await _join(client, far)
    except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        writer.write(_answer("502 The host could not be reached"))
    finally:
        writer.close()


async def _connect(host: str, port: int) -> Streams:
    """Connect to a host, through the machine's own proxy if it has one."""
    proxy = None if proxy_bypass(host) else getproxies_environment().get("https")
    if not proxy:
        return await asyncio.open_connection(host, port)
    url = urlsplit(proxy if "//" in proxy else f"//{proxy}")
    reader, writer = await asyncio.open_connection(url.hostname, url.port or 80, ssl=url.scheme == "https" or None)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
    authorization = f"Proxy-Authorization: Basic {login}\r\n" if url.username else ""
    writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n".encode())
    if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
        writer.close()
        raise ConnectionRefusedError(target)
    return reader, writer


async def _join(client: Streams, far: Streams) -> None:
    sending = asyncio.create_task(_copy(client[0], far[1]))
    try:
        await _copy(far[0], client[1])
    finally:
        sending.cancel()
        far[1].close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()


def _answer(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()
