"""One attempt's folder: its journal, logs and changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from proctor.core.diffs import fits_patch, patch_chunks
from proctor.core.errors import DamagedJournal, Fault
from proctor.core.journal import (
    CONTINUED,
    JUDGE_LOG,
    METERED,
    AttemptEnded,
    CallAsked,
    CallEnded,
    Event,
    Log,
    Noted,
    dangling,
    ended_attempt,
    is_continued,
    noted_facts,
)
from proctor.core.records import UNKNOWN_SPEND, Attempt, Spend, Stop
from proctor.core.scored import SUBMISSION, Submission, series_in, series_note, submissions_in
from proctor.core.takeover import ROUTED, Routed
from proctor.core.transcript import Transcript, spend_in
from proctor.core.trees import Blob, Change
from proctor.core.work import Work
from proctor.store import changes as change_files
from proctor.store.disk import PARTIAL_SUFFIX, SHORTEST_KEY, LineFile, Scrubber, write_atomically, writing
from proctor.store.lines import read_lines

MAX_LOG_BYTES = 32 << 20
_TYPED_NOTES: dict[str, type[Submission | Routed]] = {SUBMISSION: Submission, ROUTED: Routed}


@cache
def _event_reader() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def _parse_event(line: bytes) -> Event:
    event = _event_reader().validate_json(line)
    if isinstance(event, Noted) and event.topic in _TYPED_NOTES:
        _TYPED_NOTES[event.topic].model_validate(event.data)
    return event


class AttemptFolder:
    """An attempt's folder on disk. It implements `Journal`, and reads a stored attempt back."""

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
        self._problems: list[str] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the journal's file open inside the block."""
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
        """Create the folder with a copy of an earlier attempt's events, in place of `create`.

        The folder appears only once it holds them all, even if Proctor is killed.
        """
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
        """Return the journal's events. Raises `DamagedJournal` if a line is bad, or refers to one that is lost."""
        events = self._valid_events()
        if self._problems:
            raise self._damaged(self._problems[0])
        return events

    def verify(self, recorded: Attempt) -> None:
        """Raise `DamagedJournal` unless the journal is valid and holds all that the trial's record says it does."""
        events = self.events()
        if recorded.outcome != "interrupted" and not ended_attempt(events):
            raise self._damaged("its end is missing" if self._journal.exists() else "the file is missing")
        if noted_facts(events).get(METERED, True) and (calls := spend_in(events).calls) < recorded.spend.calls:
            raise self._damaged(f"it holds {calls} of {recorded.spend.calls} model replies")
        if (found := len(submissions_in(events))) < (made := len(series_in(recorded.facts))):
            raise self._damaged(f"it holds {found} of {made} submissions")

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
        return _content(f"{self.path}/{name}") or b""

    def save(self, name: str, data: bytes) -> None:
        write_atomically(self.path / name, self._scrub(data))

    def save_work(self, step: int, work: Work) -> None:
        # Secrets are scrubbed first, as they could not be found in a patch's compressed binary files.
        changes, others = self._scrubbed(work.changes), self._scrubbed((*work.given, *work.by_products))
        write_atomically(self._step_file("changes", step, "tar"), change_files.pack(changes))
        if others:
            write_atomically(self._step_file("by-products", step, "tar"), change_files.pack(others))
        if work.began_ns:
            write_atomically(self._step_file("layout", step, "json"), self._scrub_files(change_files.pack_layout(work)))
        write_atomically(self._step_file("changes", step, "patch"), patch_chunks(filter(fits_patch, changes)))

    def load_work(self, step: int) -> Work:
        others, layout = self._step_file("by-products", step, "tar"), self._step_file("layout", step, "json")
        work = Work(self.load_changes(step), change_files.unpack(others) if os.path.exists(others) else ())
        # Version 0.1 stored the changes alone.
        return work if (data := _content(layout)) is None else change_files.with_layout(work, data)

    def load_changes(self, step: int) -> tuple[Change, ...]:
        path = self._step_file("changes", step, "tar")
        if not os.path.exists(path):
            raise Fault(f"{path} is missing, so the work cannot be graded again", retry=False)
        return change_files.unpack(path)

    def save_artifacts(self, step: int, artifacts: Mapping[str, Blob]) -> None:
        if artifacts:
            files = ((path.lstrip("/"), self._scrub_files.blob(blob)) for path, blob in artifacts.items())
            write_atomically(self._step_file("artifacts", step, "tar"), change_files.pack_files(files))

    def load_artifacts(self, step: int) -> dict[str, Blob]:
        path = self._step_file("artifacts", step, "tar")
        return {f"/{name}": blob for name, blob in change_files.unpack_files(path)} if os.path.exists(path) else {}

    def stored_size(self, step: int) -> int:
        paths = (self._step_file(name, step, "tar") for name in ("changes", "by-products", "artifacts"))
        return sum(os.path.getsize(path) for path in paths if os.path.exists(path))

    def patch(self, step: int) -> bytes | None:
        return _content(self._step_file("changes", step, "patch"))

    def judge_spend(self) -> Spend:
        """Return what judges have spent on this attempt, by their log. A call that never ended has an unknown cost."""
        events = [event for _, event in read_lines(self.path / JUDGE_LOG, _parse_event, [], "event")]
        spends = [event.spend for event in events if isinstance(event, CallEnded)]
        is_cut = sum(isinstance(event, CallAsked) for event in events) > len(spends)
        return Spend.total([*spends, UNKNOWN_SPEND] if is_cut else spends)

    def recover(self) -> Attempt:
        """Rebuild an attempt that is not in the trial's record. Damage to its journal becomes a caveat."""
        events = self._valid_events()
        caveats = [str(self._damaged(problem)) for problem in self._problems[:1]]
        if attempt := ended_attempt(events):
            return attempt.model_copy(update={"caveats": (*attempt.caveats, *caveats)})
        submissions, spend = submissions_in(events), spend_in(events)
        touched = datetime.fromtimestamp(self.path.stat().st_mtime, UTC)
        return Attempt(
            number=self.number,
            started=next((event.at for event in events if isinstance(event, CallAsked)), touched),
            outcome="interrupted",
            stop=Stop(reason="interrupted"),
            spend=Spend.total([spend, UNKNOWN_SPEND]) if caveats else spend,
            caveats=tuple(caveats),
            facts=series_note(submissions).data if submissions else {},
            continues=is_continued(events),
        )

    def _valid_events(self) -> Sequence[Event]:
        if self._events is None:
            lines = list(read_lines(self._journal, _parse_event, self._problems, "event"))
            self._problems += dangling(lines)
            self._events = [event for _, event in lines]
        return self._events

    def _damaged(self, problem: str) -> DamagedJournal:
        # The message reaches published reports, so the path starts at trials/.
        return DamagedJournal(f"{Path(*self._journal.parts[-6:])} is damaged: {problem}.", retry=False)

    def _scrubbed(self, changes: Sequence[Change]) -> list[Change]:
        scrub = self._scrub_files.blob
        return [Change(c.path, c.before and scrub(c.before), c.after and scrub(c.after)) for c in changes]

    def _step_file(self, name: str, step: int, suffix: str) -> str:
        return f"{self.path}/{name}.{suffix}" if step == 0 else f"{self.path}/{name}.{step + 1}.{suffix}"


def _content(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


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
