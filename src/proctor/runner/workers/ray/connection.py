"""Connecting this process to a Ray cluster, without blocking its event loop."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import ray

from proctor.core.errors import BadInput
from proctor.core.logs import TrialLogger

_SECONDS_TO_CONNECT = 10
_SET_BY_INIT = ("RAY_USAGE_STATS_ENABLED", "PYTHONBREAKPOINT")

# Ray has one connection for a process, so sessions that overlap share it. Only this thread opens and closes it.
# The thread stays, as the processes of a cluster that Ray starts here die with the thread that started them.
_thread = ThreadPoolExecutor(1, thread_name_prefix="proctor-ray")
_users: set[object] = set()

_log = TrialLogger(__name__)


@asynccontextmanager
async def connected(address: str | None) -> AsyncIterator[None]:
    """Stay connected to a cluster inside the block. A connection that the host program made is used and left open."""
    loop, user = asyncio.get_running_loop(), object()
    try:
        await loop.run_in_executor(_thread, _connect, user, address or os.environ.get("RAY_ADDRESS"))
        yield
    finally:
        await asyncio.shield(loop.run_in_executor(_thread, _disconnect, user))


def _connect(user: object, address: str | None) -> None:
    if not ray.is_initialized():
        _log.debug("connecting to Ray at %s", address or "its default address")
        if address and address not in ("auto", "local"):
            _check_address(address)
        _init(address)
    elif not _users:
        return
    _users.add(user)


def _disconnect(user: object) -> None:
    if _users == {user}:
        _log.debug("disconnecting from Ray")
        ray.shutdown()
    _users.discard(user)


def _init(address: str | None) -> None:
    before = {name: os.environ.get(name) for name in _SET_BY_INIT}
    # A cluster that Ray starts here inherits this.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise BadInput(f"Ray could not be joined ({error}). Check --ray-address with `ray status`.") from None
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _check_address(address: str) -> None:
    """Raise `BadInput` unless something listens at the address, since Ray tries a wrong one for many minutes."""
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 65536):
        raise BadInput(
            f"{address!r} is not the HOST:PORT of a Ray head. Ray Client (ray://) is not supported: "
            "run Proctor on one of the cluster's nodes."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"no Ray cluster answers at {address} ({error}). Check --ray-address.") from None
