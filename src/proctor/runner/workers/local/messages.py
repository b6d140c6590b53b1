"""What the driver and a local worker send each other over their socket."""

import pickle
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from proctor.runner.workers.channel import encode
from proctor.runner.workers.protocol import WorkerResult
from proctor.trial.run import Outcome

_LENGTH_BYTES = 8


class Setup(NamedTuple):
    """The driver's first message."""

    run: Path
    scratch: Path
    has_cost_cap: bool
    log_level: int
    gc_thresholds: tuple[int, int, int]


class Secrets(NamedTuple):
    """The driver's environment, and the values to scrub from the run's files. A session may change both."""

    variables: dict[str, str]
    scrubbed: tuple[str, ...]


class Start(NamedTuple):
    """An attempt to run."""

    attempt_id: int
    variant: str
    fields: dict[str, Any]
    """The fields of its spec that differ from those of the variant's previous one."""
    task: bytes
    """Pickled apart, as it may name a class that the worker cannot import."""


class Dismiss(NamedTuple):
    """Stop an attempt."""

    attempt_id: int


class Reply(NamedTuple):
    """The answer to an `Ask`."""

    request_id: int
    data: bytes


class TakeSlots(NamedTuple):
    """A provider has a limit, so each model call needs a slot from now on."""


class CloseResources(NamedTuple):
    """Call `Resources.close_under`."""

    start: tuple[Hashable, ...]


class Ready(NamedTuple):
    """The worker's first message. Before it, no attempt has begun."""


class Ask(NamedTuple):
    """A request of a `Channel`, for the coordinator of an attempt."""

    request_id: int
    attempt_id: int
    data: bytes


class Ended(NamedTuple):
    """An attempt is over, and the worker writes no more of its files."""

    attempt_id: int
    result: WorkerResult | None
    """None if its task could not be loaded, so that it has not begun."""


class Logged(NamedTuple):
    """A line for the driver's log."""

    logger: str
    level: int
    text: str


ToWorker = Setup | Secrets | Start | Dismiss | Reply | TakeSlots | CloseResources
ToDriver = Ready | Ask | Ended | Logged


def framed(message: ToWorker | ToDriver) -> bytes:
    """Return a message as it is sent: its length, then its pickle."""
    # Only errors need the slower pickler.
    has_error = isinstance(message, Ended) and not isinstance(message.result, Outcome)
    data = encode(message) if has_error else pickle.dumps(message)
    return len(data).to_bytes(_LENGTH_BYTES) + data


class Inbox:
    """Turns the bytes from a socket into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def add(self, data: bytes) -> Iterator[Any]:
        """Yield each message that these bytes complete."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
            message = buffer[_LENGTH_BYTES:end]
            del buffer[:end]
            yield pickle.loads(message)
