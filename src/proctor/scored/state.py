"""What a scored trial keeps on disk across its attempts: the workspace, the conversation, the clock and snapshots.

The agent may be changing the workspace at any moment, so it is read through open folders, and no link is followed.
"""

import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import Field, ValidationError

from proctor.core.errors import Fault, WorkspaceError
from proctor.core.journal import CallAsked, Event
from proctor.core.scored import is_source, submissions_in
from proctor.core.text import storable
from proctor.core.trees import Blob, Change
from proctor.core.values import Value
from proctor.sandboxes.base import Mount
from proctor.sandboxes.folder import OPEN_FILE, OPEN_FOLDER
from proctor.sandboxes.scratch import remove_tree
from proctor.sandboxes.workspace import MAX_DEPTH
from proctor.store.disk import write_atomically, writing

KEPT = "kept"
"""The topic of the note with which each attempt names its persistent folder."""
MAX_OUTPUT_BYTES = 16 << 30
MAX_OUTPUT_FILES = 200_000
_SOURCE_FILE_BYTES = 4 << 20
_SOURCE_BYTES = 64 << 20
_SOURCE_FILES = 5000


class ClockState(Value):
    token: str = Field(default_factory=lambda: secrets.token_urlsafe(32))
    elapsed: float = 0.0
    paused: float = 0.0


class OutputSnapshot(NamedTuple):
    output: Path
    digest: str
    left_out: list[str]
    """The paths that were not copied: links, and anything else that is not a regular file."""


@dataclass(frozen=True)
class PersistentState:
    root: Path

    @property
    def workspace(self) -> Path:
        return self.root / "workspace"

    @property
    def session(self) -> Path:
        """The folder with an agent CLI's saved conversations, and nothing else of its home."""
        return self.root / "session"

    @property
    def session_mount(self) -> Mount:
        return Mount(self.session, "/opt/proctor/session", writable=True)

    @property
    def has_session(self) -> bool:
        """Whether a conversation is saved. A folder that a container's user made unreadable counts as one."""
        closed: list[OSError] = []
        has_files = any(files for _, _, files in os.walk(self.session, onerror=closed.append))
        return has_files or any(isinstance(error, PermissionError) for error in closed)

    def make(self) -> None:
        with writing(self.root):
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A container may run as any user. The root folder keeps this machine's other users out.
            for folder in (self.workspace, self.workspace / "output", self.session):
                with suppress(FileExistsError):
                    folder.mkdir()
                    folder.chmod(0o777)

    def load(self) -> ClockState | None:
        """Return the saved clock, or None if the agent never began."""
        try:
            return ClockState.model_validate_json((self.root / "clock.json").read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            raise Fault(f"{self.root / 'clock.json'} is damaged, so the time left is unknown", retry=False) from None

    def save(self, state: ClockState) -> None:
        write_atomically(self.root / "clock.json", state.model_dump_json().encode())

    def submission(self, number: int) -> Path:
        return self.root / f"submission-{number}"

    def snapshot(self, number: int) -> OutputSnapshot:
        """Copy output/ and the source. Raises `WorkspaceError` for what the agent must fix."""
        folder = self.submission(number)
        remove_tree(folder)
        try:
            with writing(folder):
                snapshot = _copy_output(self.workspace / "output", folder / "output")
                for change in self.source():
                    if change.after:
                        (path := folder / "code" / change.path).parent.mkdir(parents=True, exist_ok=True)
                        path.write_bytes(change.after.data)
        except BaseException:
            remove_tree(folder)
            raise
        return snapshot

    def keep_only(self, best: int | None, below: int) -> None:
        """Remove the snapshots of the submissions numbered under `below`, except for the best one."""
        for folder in self.root.glob("submission-*"):
            if (number := folder.name.partition("-")[2]).isdigit() and best != int(number) < below:
                remove_tree(folder)

    def source(self) -> list[Change]:
        """Return the workspace's source files. Data and checkpoints are left out, whatever their size."""
        found: list[Change] = []
        room = _SOURCE_BYTES
        for path, file, size in _files(self.workspace, is_source):
            if file and size <= min(room, _SOURCE_FILE_BYTES) and len(found) < _SOURCE_FILES:
                found.append(Change(path, None, Blob(file.read(size))))
                room -= size
        return sorted(found, key=lambda change: change.path)


def has_begun(events: Sequence[Event]) -> bool:
    """Say whether a journal shows work: a submission or a model call."""
    return bool(submissions_in(events)) or any(isinstance(event, CallAsked) for event in events)


def _copy_output(output: Path, copy: Path) -> OutputSnapshot:
    # Unlike Path's, these do not raise when the agent has closed its workspace.
    if os.path.islink(output) or not os.path.isdir(output):
        raise WorkspaceError("the folder output/ is missing from the workspace")
    copy.mkdir(parents=True)
    digest, left_out, room = hashlib.sha256(), [], MAX_OUTPUT_BYTES
    for count, (path, file, size) in enumerate(_files(output, lambda _: True), 1):
        if (room := room - size) < 0 or count > MAX_OUTPUT_FILES:
            raise WorkspaceError(f"output/ is over {MAX_OUTPUT_BYTES >> 30} GiB or {MAX_OUTPUT_FILES:,} files")
        if file is None:
            left_out.append(storable(path))
            continue
        digest.update(b"%s\0%d\0" % (os.fsencode(path), size))
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        with (copy / path).open("wb") as written:
            while data := file.read(min(size - written.tell(), 1 << 20)):
                digest.update(data)
                written.write(data)
    return OutputSnapshot(copy, digest.hexdigest(), left_out)


_OpenFile = tuple[str, BinaryIO | None, int]
"""A path, its open file if it is a plain and readable one, and its size."""
_LONGEST_PATH = 1000
_AGENTS_DOING = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM, errno.ENXIO, errno.EWOULDBLOCK}
"""The errors that the agent can cause. Any other is the machine's, and must not count as a missing answer."""


def _files(root: Path, wanted: Callable[[str], bool]) -> Iterator[_OpenFile]:
    def walk(parent: int | None, name: str, path: str) -> Iterator[_OpenFile]:
        try:
            is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
            # A folder is worth entering if a script in it would be wanted.
            if not wanted(f"{path}/run.py" if is_folder else path):
                return
            handle = os.open(name, OPEN_FOLDER if is_folder else OPEN_FILE, dir_fd=parent)
        except OSError as error:
            if error.errno not in _AGENTS_DOING:
                raise
            yield path, None, 0
            return
        try:
            status = os.fstat(handle)
            is_near = path.count("/") < MAX_DEPTH and len(os.fsencode(path)) < _LONGEST_PATH
            if is_folder and is_near:
                for child in sorted(os.listdir(handle)):
                    yield from walk(handle, child, f"{path}/{child}".lstrip("/"))
            elif stat.S_ISREG(status.st_mode) and path:
                with open(handle, "rb", closefd=False) as file:
                    yield path, file, status.st_size
            else:
                yield path, None, 0
        finally:
            os.close(handle)

    return walk(None, str(root), "")
