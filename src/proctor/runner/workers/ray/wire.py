"""Calls from a worker to the driver. They pass through an actor, since Ray cannot call a driver."""

import asyncio
import io
import itertools
import pickle
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from proctor.core.errors import ProctorError

DESK = 0
"""The handle of the one object that a worker knows from the start."""


class HungUp(ProctorError):
    """The driver is gone, or has given this attempt up."""


class RemoteCall(NamedTuple):
    handle: int
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Answer(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    handle: int | None = None
    """In place of a value that must stay in the driver, such as an open log."""


class Switchboard:
    """The actor. It belongs to the driver and dies with it, and it never reads what it passes on."""

    def __init__(self) -> None:
        self._calls: asyncio.Queue[tuple[int, int, bytes]] = asyncio.Queue()
        self._waiting: dict[int, asyncio.Future[bytes]] = {}
        self._tickets = itertools.count()

    async def ask(self, line: int, call: bytes) -> bytes:
        ticket = next(self._tickets)
        self._waiting[ticket] = asyncio.get_running_loop().create_future()
        self._calls.put_nowait((ticket, line, call))
        return await self._waiting[ticket]

    async def take(self) -> list[tuple[int, int, bytes]]:
        first = await self._calls.get()
        return [first, *(self._calls.get_nowait() for _ in range(self._calls.qsize()))]

    async def answer(self, ticket: int, answer: bytes) -> None:
        self._waiting.pop(ticket).set_result(answer)


@dataclass(frozen=True)
class Proxy:
    """An object in the driver. A call returns once the driver has carried it out, so a lost node loses none."""

    _board: Any
    _line: int
    _handle: int = DESK

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def __enter__(self) -> Any:
        return self._call("__enter__")

    def __exit__(self, *_: object) -> None:
        self._call("close")

    async def awaited(self, method: str, *arguments: Any) -> Any:
        """For a call that may take long."""
        waiting = asyncio.wrap_future(self._send(method, arguments, {}))
        await asyncio.wait([waiting])
        return self._opened(waiting)

    def _call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._opened(self._send(method, arguments, keywords))

    def _send(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Future[bytes]:
        # Not ray.get, during which Ray would lend this trial's CPUs to another.
        call = encode(RemoteCall(self._handle, method, arguments, keywords))
        sent: Future[bytes] = self._board.ask.remote(self._line, call).future()
        return sent

    def _opened(self, sent: Future[bytes] | asyncio.Future[bytes]) -> Any:
        if sent.exception():
            raise HungUp("the driver is gone")
        answer: Answer = pickle.loads(sent.result())
        if answer.error:
            raise answer.error
        return answer.value if answer.handle is None else Proxy(self._board, self._line, answer.handle)


def encode(message: RemoteCall | Answer) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(message)
    return buffer.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickle would call the constructor with the message alone, and some errors take more.
        if isinstance(value, ProctorError):
            return _blank, (type(value), value.args), vars(value)
        return NotImplemented


def _blank(kind: type[ProctorError], arguments: tuple[Any, ...]) -> ProctorError:
    return kind.__new__(kind, *arguments)
