"""A run's directory: its manifest, its history and its trials' records."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

from proctor.core.errors import BadInput
from proctor.core.handles import closing
from proctor.core.journal import JUDGE_LOG
from proctor.core.manifest import FORMAT_VERSION, Addition, HistoryEntry, Manifest
from proctor.core.records import Spend, TrialKey, TrialRecord
from proctor.core.trees import is_clutter
from proctor.store.attempts import AttemptFolder
from proctor.store.disk import PARTIAL_SUFFIX, Scrubber, append_line, write_atomically, writing
from proctor.store.lines import read_lines

MANIFEST = "manifest.json"
_ADDITIONS, _HISTORY, _TRIALS, _ARCHIVE = "additions.jsonl", "history.jsonl", "trials", "archive"


class RunDirectory:
    """Reads and writes a run's directory. Known secrets are scrubbed from all that it writes."""

    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        self.path = path.absolute()
        self._scrub = Scrubber(secrets)

    @cached_property
    def manifest(self) -> Manifest:
        """The run's plan, with the trials that have been added since manifest.json was written."""
        path = self.path / MANIFEST
        try:
            # First, since a writer removes this file once the manifest holds what it did.
            added = self._additions()
            stored = json.loads(path.read_bytes())
            version = stored["format_version"]
            if version > FORMAT_VERSION:
                raise BadInput(
                    f"{self.path}: has format version {version}, and this Proctor reads up to "
                    f"{FORMAT_VERSION}. Upgrade Proctor."
                )
            # A later release may add keys within a version.
            manifest = Manifest.model_validate(stored, extra="ignore")
            return manifest.with_additions(added) if added else manifest
        except (FileNotFoundError, NotADirectoryError):
            lack = f"it has no {MANIFEST}" if self.path.exists() else "it does not exist"
            inside = max((manifest.parent for manifest in self.path.glob(f"*/{MANIFEST}")), default=None)
            fix = f"Name one of the runs in it, such as {inside}" if inside else "Check the path."
            raise BadInput(f"{self.path}: is not a run, as {lack}. {fix}") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BadInput(f"{path}: is not a run's manifest, or is damaged: {error}") from None

    def _additions(self) -> list[Addition]:
        problems: list[str] = []
        parse = partial(Addition.model_validate_json, extra="ignore")
        additions = [addition for _, addition in read_lines(self.path / _ADDITIONS, parse, problems)]
        if problems and self.path.is_dir():
            raise BadInput(
                f"{self.path / _ADDITIONS}: is damaged, so the run's plan is unknown: {problems[0]}. Restore the file."
            )
        return additions

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(self._scrub.secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Scrub these values too from all that is written from now on."""
        if new := set(secrets).difference(self._scrub.secrets):
            self._scrub = Scrubber([*self._scrub.secrets, *new])

    def owns(self, path: Path) -> bool:
        """Say whether writing at this resolved path would damage the run."""
        root = self.path.resolve()
        return path == root or any(
            path.is_relative_to(root / n) for n in (MANIFEST, _ADDITIONS, _HISTORY, _TRIALS, _ARCHIVE)
        )

    def check_vacant(self) -> None:
        """Refuse a folder that holds anything but a run that never started."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise BadInput(f"{self.path}: is a file. Give --out a new or empty folder.")
        names = {name for name in os.listdir(self.path) if not is_clutter(name)} - {MANIFEST + PARTIAL_SUFFIX}
        try:
            stored = RunDirectory(self.path).manifest if MANIFEST in names else None
        except BadInput:
            stored = None
        if stored and not stored.refusal:
            raise BadInput(
                f"{self.path}: already holds a run. Continue it with `proctor resume`, add to it with "
                "`proctor extend`, or choose another --out."
            )
        if names - ({MANIFEST} if stored else set()):
            raise BadInput(f"{self.path}: is not empty. Give --out a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from working on the run. The lock is released if this process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise BadInput(f"{self.path}: cannot be used ({error.strerror}). Choose another folder.") from None
        try:
            if not _lock_soon(handle):
                raise BadInput(f"{self.path}: another Proctor is working on this run. Wait for it.")
            yield
        finally:
            os.close(handle)
            # Another process may now change it. Nor should a large one stay in memory beside the run's report.
            vars(self).pop("manifest", None)

    def is_locked(self) -> bool:
        """Say whether a process is working on the run."""
        with closing(os.open(self.path, os.O_RDONLY)) as handle:
            return not _lock(handle, fcntl.LOCK_SH)

    def plan_files(self) -> tuple[Path, Path]:
        """Return the files that `manifest` is read from."""
        return self.path / MANIFEST, self.path / _ADDITIONS

    def write_manifest(self, manifest: Manifest) -> None:
        data = self._scrub(to_json(manifest, indent=1))
        write_atomically(self.path / MANIFEST, data, durable=True)
        with writing(self.path / _ADDITIONS):
            (self.path / _ADDITIONS).unlink(missing_ok=True)
        self.manifest = manifest

    def add_trials(self, addition: Addition) -> None:
        """Add to the plan with one line, which costs the same however large the run is."""
        line = addition.model_dump_json(exclude={key for key, value in addition if value in (None, ())})
        append_line(self.path / _ADDITIONS, self._scrub(line.encode()))
        vars(self).pop("manifest", None)

    def add_history(self, entry: HistoryEntry) -> None:
        append_line(self.path / _HISTORY, self._scrub(entry.model_dump_json().encode()))

    def history(self) -> list[HistoryEntry]:
        """Return the history's entries, after a `damaged` one for each bad line."""
        problems: list[str] = []
        lines = list(read_lines(self.path / _HISTORY, HistoryEntry.model_validate_json, problems, "action"))
        reasons = (f"{_HISTORY} is damaged: {problem}." for problem in problems)
        damaged = [HistoryEntry(action="damaged", at=self.manifest.created, details={"reason": r}) for r in reasons]
        return damaged + [entry for _, entry in lines]

    def providers(self) -> dict[str, str]:
        """Return the address at which each provider was last called."""
        used = (entry.details.get("providers") for entry in self.history())
        return {name: str(url) for urls in used if isinstance(urls, dict) for name, url in urls.items()}

    def trial_folder(self, key: TrialKey) -> Path:
        return Path(self._folder(key))

    def _folder(self, key: TrialKey) -> str:
        """Return a trial's folder as a string, since building `Path`s would double the time to read a large run."""
        return f"{self.path}/{_TRIALS}/{folder_name(key.task)}/{folder_name(key.variant)}/{key.repeat}"

    def _attempt_folder(self, key: TrialKey, number: int) -> str:
        return f"{self._folder(key)}/attempt-{number}"

    def archive(self, key: TrialKey, name: str) -> Path:
        """Move a trial's folder aside, which makes the trial pending. Returns where it now is."""
        folder = self.trial_folder(key)
        target = self.path / _ARCHIVE / name / folder.relative_to(self.path / _TRIALS)
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            return folder.rename(target)

    def copy_trial(self, source: "RunDirectory", old: TrialKey, new: TrialKey) -> None:
        """Copy a trial of another run, under the key that it has in this one."""
        folder = self.trial_folder(new)
        with writing(folder):
            shutil.copytree(source.trial_folder(old), folder, symlinks=True)
            if old != new and (path := folder / "record.json").exists():
                # As plain JSON, so that the keys of a later release stay.
                write_atomically(path, to_json(json.loads(path.read_bytes()) | new._asdict()))

    def attempt(self, key: TrialKey, number: int) -> AttemptFolder:
        return AttemptFolder(Path(self._attempt_folder(key, number)), number, self._scrub)

    def last_attempt(self, record: TrialRecord) -> AttemptFolder:
        """Return the folder of a trial's last attempt. Raises `DamagedJournal` unless its journal is complete."""
        folder = self.attempt(record.key, len(record.attempts))
        folder.verify(record.attempts[-1])
        return folder

    def record(self, key: TrialKey) -> TrialRecord:
        """Return a trial's record, with any attempt that has begun but is not in it yet."""
        path = f"{self._folder(key)}/record.json"
        try:
            with open(path, "rb", buffering=0) as file:
                record = TrialRecord.model_validate_json(file.read())
        except FileNotFoundError:
            record = TrialRecord.pending(key)
        except (OSError, ValidationError) as error:
            raise BadInput(
                f"{path}: is damaged. Delete it, and `proctor resume` rebuilds it from the attempts. ({error})"
            ) from None
        while os.path.exists(self._attempt_folder(key, number := len(record.attempts) + 1)):
            record = record.extended(self.attempt(key, number).recover())
        return record if record.decided else self.with_judge_spend(record)

    def with_judge_spend(self, record: TrialRecord) -> TrialRecord:
        """Add to a record what its judges were paid for gradings that never reached it."""
        numbers = range(1, len(record.attempts) + 1)
        judged = [n for n in numbers if os.path.exists(f"{self._attempt_folder(record.key, n)}/{JUDGE_LOG}")]
        if not judged:
            return record
        return record.with_judge_spend(Spend.total(self.attempt(record.key, n).judge_spend() for n in judged))

    def records(self) -> Iterator[TrialRecord]:
        """Return the record of every planned trial, in running order."""
        return map(self.record, self.manifest.trials())

    def write_record(self, record: TrialRecord) -> None:
        data = self._scrub(record.model_dump_json().encode())
        write_atomically(f"{self._folder(record.key)}/record.json", data, durable=True)


def _lock(handle: int, kind: int) -> bool:
    try:
        fcntl.flock(handle, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock_soon(handle: int) -> bool:
    """Try for a quarter of a second to take the lock, since `is_locked` holds it for a moment."""
    for _ in range(25):
        if _lock(handle, fcntl.LOCK_EX):
            return True
        time.sleep(0.01)
    return False


def is_run(path: Path) -> bool:
    """Say whether a folder holds a run. A suite may have a manifest.json of its own."""
    try:
        stored = json.loads((path / MANIFEST).read_bytes())
        return isinstance(stored, dict) and {"format_version", "order"} <= stored.keys()
    except (OSError, ValueError):
        return os.path.isfile(path / _HISTORY)


@lru_cache(maxsize=256)
def folder_name(name: str) -> str:
    """Return a name that is safe for a folder, and distinct even on a disk that ignores case."""
    plain = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip(".-")[:80]
    return name if plain == name else f"{plain}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"
