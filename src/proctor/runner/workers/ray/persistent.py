"""A scored trial's persistent folder on a node. The driver holds a copy, so that any machine can continue the trial."""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from proctor.core.errors import ProctorError
from proctor.core.journal import CAVEAT, CONTINUED, AttemptEnded, CallAsked, Event, Noted
from proctor.core.scored import SUBMISSION
from proctor.core.values import Value
from proctor.runner.workers import mirror
from proctor.runner.workers.channel import Channel
from proctor.runner.workers.protocol import Coordinator
from proctor.runner.workers.remote_services import RemoteJournal
from proctor.sandboxes.scratch import remove_tree
from proctor.scored.state import KEPT, PersistentState

_TOPIC = "node_folder"
_SECONDS_BETWEEN_CLOCKS = 1
_SECONDS_BETWEEN_COPIES = 10
_MOST_COPYING_SHARE = 0.1
_INCOMPLETE = (
    "A scored trial went on from the driver's copy of its workspace, which may lack the last changes before a worker "
    "was lost, and files that Proctor could not read. Its submissions and its clock were kept."
)


class _Folder(Value):
    """The journal's note of an attempt's folder on its node."""

    name: str
    is_copied: bool = False
    """Whether the driver has all that the attempt left in it."""


class PersistentJournal(RemoteJournal):
    """A journal that sends the folder to the driver before each event that depends on it."""

    def __init__(self, channel: Channel, store: Path) -> None:
        super().__init__(channel)
        self._note = _Folder(name=f"kept-{secrets.token_hex(4)}")
        self.folder = store / self._note.name
        self._source = mirror.Source(self.folder, {})
        self._copying = threading.Lock()
        self._has_called_model = False
        self._ended = threading.Event()
        # Each has a thread, since a large copy must not hold back the clock.
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._send_clock, self._send_changes)]

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Bring the folder to this node, and keep the driver's copy up to date inside the block."""
        self._restore()
        for thread in self._threads:
            thread.start()
        try:
            yield
        finally:
            self._finish()

    def append(self, event: Event) -> None:
        if isinstance(event, AttemptEnded):
            self._finish()
        elif isinstance(event, Noted) and event.topic == SUBMISSION:
            self._copy()
        elif isinstance(event, CallAsked) and not self._has_called_model:
            # A trial that has begun cannot go on without its folder.
            self._has_called_model = True
            self._copy()
        super().append(event)

    def _restore(self) -> None:
        last = _last_folder(self.events())
        if last and (left := self.folder.with_name(last.name)).is_dir():
            # It is at least as new as the driver's.
            left.rename(self.folder)
        else:
            self._channel.call(Coordinator.open_folder)
            while batch := self._channel.call(Coordinator.next_updates):
                mirror.apply(batch, self.folder)
            if last and not last.is_copied:
                self.append(Noted(topic=CAVEAT, data={"text": _INCOMPLETE}))
        self.append(Noted(topic=_TOPIC, data=self._note.model_dump()))
        self._source = mirror.Source(self.folder, self._channel.call(Coordinator.list_folder))
        self._copy()

    def _copy(self) -> None:
        with self._copying:
            for batch in self._source.batches():
                self._channel.call(Coordinator.update_folder, batch)

    def _send_changes(self) -> None:
        seconds = 0.0
        while not self._ended.wait(max(_SECONDS_BETWEEN_COPIES, seconds / _MOST_COPYING_SHARE)):
            began = time.monotonic()
            # The attempt itself meets a lost driver or a full disk, at its next event.
            with suppress(ProctorError):
                self._copy()
            seconds = time.monotonic() - began

    def _send_clock(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_CLOCKS):
            with suppress(ProctorError):
                if clock := PersistentState(self.folder).load():
                    self._channel.call(Coordinator.save_clock, clock)

    def _finish(self) -> None:
        if self._ended.is_set():
            return
        self._ended.set()
        for thread in self._threads:
            thread.join()
        self._copy()
        if not self._source.left_out:
            self.append(Noted(topic=_TOPIC, data=self._note.model_dump() | {"is_copied": True}))
            remove_tree(self.folder)


def _last_folder(events: Sequence[Event]) -> _Folder | None:
    """Return the note of the last attempt that worked, if that was on a node."""
    last, has_ended = None, False
    for event in events:
        if isinstance(event, Noted) and event.topic == _TOPIC:
            last, has_ended = _Folder.model_validate(event.data), False
        elif isinstance(event, Noted) and event.topic == CONTINUED:
            has_ended = True
        elif isinstance(event, Noted) and event.topic == KEPT and has_ended:
            last = None
    return last
