"""One attempt's folder: its journal, logs and changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from proctor.core.diffs import git_patch
from proctor.core.errors import Fault
from proctor.core.journal import CONTINUED, AttemptEnded, CallAsked, Event, Log, Noted, ended_attempt, is_continued
from proctor.core.records import Attempt, Stop
from proctor.core.scored import series_note, submissions_in
from proctor.core.transcript import Transcript, spend_in
from proctor.core.trees import Blob, Change
from proctor.store import changes as change_files
from proctor.store.disk import PARTIAL_SUFFIX, SHORTEST_KEY, LineFile, Scrubber, write_atomically, writing

MAX_LOG_BYTES = 32 << 20


@cache
def _event_reader() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


class AttemptFolder:
    """The `Journal` of a local run, and the way to read one back."""

    def __init__(self, path: Path, number: int, scrub: Scrubber) -> None:
        self.path = path
        self.number = number
        self._scrub = scrub
        # Changes are graded again later, so only values that cannot be ordinary text are altered.
        self._scrub_files = Scrubber(scrub.secrets, shortest=SHORTEST_KEY)
        self._journal = path / "journal.jsonl"
        self._lines = LineFile(self._journal)
        self._is_in_use = False
        self._events: list[Event] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the journal's file open while an attempt runs."""
        self._is_in_use = True
        try:
            yield
        finally:
            self._is_in_use = False
            self._lines.close()

    def create(self) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True)
        self._events = []

    def continue_from(self, earlier: "AttemptFolder") -> None:
        """In place of `create`. The folder appears only once it holds the earlier events, whatever kills Proctor."""
        events: list[Event] = [event for event in earlier.events() if not isinstance(event, AttemptEnded)]
        events.append(Noted(topic=CONTINUED, data={"attempt": earlier.number}))
        partial = self.path.with_name(self.path.name + PARTIAL_SUFFIX)
        with writing(self.path):
            partial.mkdir(exist_ok=True)
            lines = b"".join(event.model_dump_json().encode() + b"\n" for event in events)
            write_atomically(partial / self._journal.name, self._scrub(lines), durable=True)
            partial.rename(self.path)
        self._events = events

    def append(self, event: Event) -> None:
        self._lines.append(self._scrub(event.model_dump_json().encode()))
        if not self._is_in_use:
            self._lines.close()
        if self._events is not None:
            self._events.append(event)

    def events(self) -> Sequence[Event]:
        if self._events is None:
            self._events = []
            with suppress(FileNotFoundError), self._journal.open("rb") as lines:
                for line in lines:
                    # A kill can leave half a line.
                    with suppress(ValidationError):
                        self._events.append(_event_reader().validate_json(line))
        return self._events

    def transcript(self) -> Transcript:
        return Transcript.from_events(self.events())

    @contextmanager
    def log(self, name: str) -> Iterator[Log]:
        log = _CappedLog(self.path / name, self._scrub)
        try:
            yield log
        finally:
            log.close()
            if log.dropped:
                self.append(Noted(topic="log_cut", data={"log": name, "dropped_bytes": log.dropped}))

    def read_log(self, name: str) -> bytes:
        return (self.path / name).read_bytes() if (self.path / name).exists() else b""

    def save(self, name: str, data: bytes) -> None:
        write_atomically(self.path / name, self._scrub(data))

    def save_changes(self, step: int, changes: Sequence[Change]) -> None:
        # First of all, as a patch holds a binary file compressed.
        changes = [Change(c.path, self._scrubbed(c.before), self._scrubbed(c.after)) for c in changes]
        write_atomically(self._changes_file(step, "tar"), change_files.pack(changes))
        write_atomically(self._changes_file(step, "patch"), git_patch(changes))

    def load_changes(self, step: int) -> tuple[Change, ...]:
        path = self._changes_file(step, "tar")
        if not path.exists():
            raise Fault(f"{path} is missing, so the work cannot be graded again", retry=False)
        return change_files.unpack(path)

    def save_artifacts(self, step: int, artifacts: Mapping[str, Blob]) -> None:
        if artifacts:
            files = ((path.lstrip("/"), self._scrubbed(blob)) for path, blob in artifacts.items())
            write_atomically(self._artifacts_file(step), change_files.pack_files(files))

    def load_artifacts(self, step: int) -> dict[str, Blob]:
        path = self._artifacts_file(step)
        return {f"/{name}": blob for name, blob in change_files.unpack_files(path)} if path.exists() else {}

    def stored_size(self, step: int) -> int:
        paths = self._changes_file(step, "tar"), self._artifacts_file(step)
        return sum(path.stat().st_size for path in paths if path.exists())

    def patch(self, step: int) -> bytes | None:
        path = self._changes_file(step, "patch")
        return path.read_bytes() if path.exists() else None

    def recover(self) -> Attempt:
        """The attempt as its journal tells it, when a kill or a stop kept it from the trial's record."""
        events = self.events()
        if attempt := ended_attempt(events):
            return attempt
        submissions = submissions_in(events)
        touched = datetime.fromtimestamp(self.path.stat().st_mtime, UTC)
        return Attempt(
            number=self.number,
            started=next((event.at for event in events if isinstance(event, CallAsked)), touched),
            outcome="interrupted",
            stop=Stop(reason="interrupted"),
            spend=spend_in(events),
            facts=series_note(submissions).data if submissions else {},
            continues=is_continued(events),
        )

    def _scrubbed(self, blob: Blob | None) -> Blob | None:
        return blob and Blob(self._scrub_files(blob.data), blob.kind)

    def _artifacts_file(self, step: int) -> Path:
        return self.path / self._changes_file(step, "tar").name.replace("changes", "artifacts")

    def _changes_file(self, step: int, suffix: str) -> Path:
        return self.path / (f"changes.{suffix}" if step == 0 else f"changes.{step + 1}.{suffix}")


class _CappedLog:
    def __init__(self, path: Path, scrub: Scrubber) -> None:
        self._path = path
        self._scrub = scrub
        self._held = b""
        self._room = MAX_LOG_BYTES - (path.stat().st_size if path.exists() else 0)
        self.dropped = 0

    def write(self, data: bytes) -> None:
        kept = data[: max(self._room, 0)]
        self._room -= len(kept)
        self.dropped += len(data) - len(kept)
        if kept:
            # The tail is held back, since a secret may lie across two writes.
            text = self._scrub(self._held + kept)
            ready = max(len(text) - self._scrub.longest, 0)
            self._held = text[ready:]
            self._append(text[:ready])

    def close(self) -> None:
        self._append(b"\n[cut: %d more bytes]\n" % (self.dropped + len(self._held)) if self.dropped else self._held)

    def _append(self, data: bytes) -> None:
        if data:
            with writing(self._path), self._path.open("ab") as file:
                file.write(data)
