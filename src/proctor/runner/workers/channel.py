"""Calling a `Coordinator` from another process, over any transport that answers bytes with bytes."""

import asyncio
import io
import pickle
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from proctor.core.errors import ProctorError
from proctor.runner.workers.protocol import Coordinator

P = ParamSpec("P")
T = TypeVar("T")

Method = Callable[Concatenate[Coordinator, P], Awaitable[T]]


class Disconnected(ProctorError):
    """The driver is gone, or has given this attempt up."""


class Request(Generic[P, T]):
    """A method of `Coordinator` with its arguments."""

    def __init__(self, method: Method[P, T], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._method = method
        self._args = args
        self._kwargs = kwargs

    async def apply(self, coordinator: Coordinator) -> T:
        return await self._method(coordinator, *self._args, **self._kwargs)


@dataclass(frozen=True)
class Channel:
    """A worker's connection to its coordinator.

    A call returns once the driver has carried it out, so a lost worker loses none.
    """

    send: Callable[[bytes], Future[bytes]]
    """Sends a request, and returns the future of its reply: the encoded result, or the exception to raise."""
    wait: Callable[[Future[bytes]], object] = Future.exception
    """Blocks until a reply has come."""

    def call(self, method: Method[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method in the driver, and block until it returns."""
        self.wait(reply := self.send(encode(Request(method, *args, **kwargs))))
        result: T = _result_of(reply)
        return result

    def notify(self, method: Method[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call a method without waiting for it."""
        self.send(encode(Request(method, *args, **kwargs)))

    async def call_async(self, method: Method[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method that may wait for long, without blocking the event loop."""
        reply = asyncio.wrap_future(self.send(encode(Request(method, *args, **kwargs))))
        # Unlike a plain await, this does not cancel the transport's future when the caller is cancelled.
        await asyncio.wait([reply])
        result: T = _result_of(reply)
        return result


def encode(message: object) -> bytes:
    """Pickle a request or a reply."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(message)
    return buffer.getvalue()


def _result_of(reply: Future[bytes] | asyncio.Future[bytes]) -> Any:
    if reply.exception():
        raise Disconnected("the driver is gone")
    result = pickle.loads(reply.result())
    if isinstance(result, Exception):
        raise result
    return result


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickle would call the constructor with the message alone, and some errors take more.
        if isinstance(value, ProctorError):
            return _new_error, (type(value), value.args), vars(value)
        return NotImplemented


def _new_error(kind: type[ProctorError], arguments: tuple[Any, ...]) -> ProctorError:
    return kind.__new__(kind, *arguments)
