"""The tasks that passed a precheck on this machine, kept in the cache so that a slow suite is checked once."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from proctor.core.resources import cache_folder
from proctor.core.task import Task
from proctor.core.version import VERSION
from proctor.store import hashes

# Installing or removing a program or a system package touches one of these.
_SYSTEM = ("/usr/bin", "/usr/local/bin", "/var/lib/dpkg/status", "/var/lib/rpm", "/var/lib/pacman/local")


class PassedTasks:
    """The cached set of tasks that passed a precheck. Failures are not cached, as a fix may change no hash."""

    def __init__(self, sandbox: str | None) -> None:
        self._sandbox = sandbox
        self._system = [os.stat(path).st_mtime_ns for path in _SYSTEM if os.path.exists(path)]

    def __contains__(self, task: Task) -> bool:
        return os.path.exists(self._path_of(task))

    def add(self, task: Task) -> None:
        path = self._path_of(task)
        # A cache that cannot be written only costs another check.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    def _path_of(self, task: Task) -> Path:
        place = task.environment
        host = [] if place.image else [self._system, os.environ.get("PATH") if self._sandbox == "none" else None]
        unset = [name for name in place.host_variables if name not in os.environ]
        deciding = [VERSION, hashes.content_hash(task), self._sandbox, host, unset, task.grading]
        return cache_folder() / "prechecks" / hashlib.sha256(json.dumps(deciding).encode()).hexdigest()
