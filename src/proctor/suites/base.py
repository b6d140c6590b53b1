"""The base class of suite readers."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import JsonValue, ValidationError

from proctor.core.errors import BadInput
from proctor.core.task import Suite, Task
from proctor.core.text import some
from proctor.core.trees import is_clutter
from proctor.core.userfiles import plain_name
from proctor.core.values import Settings

S = TypeVar("S")
T = TypeVar("T")
_NAMED_PROBLEMS = 30

Wants = Callable[[Task], bool]
"""Says, from a task's id, tags and date alone, whether the run will use it."""


def wants_all(task: Task) -> bool:
    return True


class Reader(ABC):
    """Reads one format of suite into `Task` values."""

    Options: ClassVar[type[Settings]] = Settings
    """The settings that only this format has. Each needs a default."""
    new_run_options: ClassVar[Mapping[str, JsonValue]] = {}
    """The defaults of a new run, where they differ from those in `Options`. A stored run keeps its own."""
    scratch: Path
    """A path under which `read` may make folders, as `Tree.from_files` does. They last as long as the tasks."""
    wants: Wants = staticmethod(wants_all)
    """Says whether the run uses a task. For one that it does not, `read` may return only the id and tags."""
    needs_labels: bool = True
    """Whether any filter looks at tags or dates."""
    held: Collection[str] = ()
    """The ids of the tasks of a run that has begun. `read` must return these, whatever its task lists say now."""

    def __init__(self, root: Path, name: str, shown_as: Mapping[str, str]) -> None:
        self.root = root
        self.name = name
        self._shown_as = shown_as

    @classmethod
    @abstractmethod
    def recognises(cls, root: Path) -> bool:
        """Say whether a folder or file is in this format. It must not raise `BadInput`."""

    @abstractmethod
    def read(self, options: Any) -> Suite:
        """Read the suite, or raise `BadInput` with the file, the cause and the fix."""

    def unwanted(self, name: str) -> Task | None:
        """Return a task with only an id if the run will not use that id, and None if the task must be read."""
        task = Task(id=plain_name(name), steps=())
        return None if self.needs_labels or self.wants(task) else task

    @staticmethod
    def _read_each(sources: Iterable[S], read: Callable[[S], T]) -> tuple[T, ...]:
        """Read a task from each source, or raise one `BadInput` that lists all the broken ones."""
        tasks, problems = [], []
        for source in sources:
            try:
                tasks.append(read(source))
            except (BadInput, OSError) as error:
                problems.append(str(error))
        if problems:
            raise BadInput(some(list(dict.fromkeys(problems)), _NAMED_PROBLEMS, "\n"))
        return tuple(tasks)

    def load(self, options: Settings) -> Suite:
        """Call `read`, and check what it returns."""
        try:
            suite = self.read(options)
        except ValidationError as error:
            raise BadInput(f"{self.name}: the reader {type(self).__name__} made an invalid task: {error}") from None
        except (BadInput, OSError) as error:
            message = str(error)
            for unpacked, archive in self._shown_as.items():
                message = message.replace(unpacked, archive)
            raise BadInput(message) from None
        refuse_repeated_ids(suite)
        return suite


def refuse_repeated_ids(suite: Suite) -> None:
    for task_id, times in Counter(task.id for task in suite.tasks).items():
        if times > 1:
            raise BadInput(f"{suite.name}: {times} tasks are called {task_id!r}. Rename all but one.")


def only_folder(folder: Path) -> Path | None:
    """Return a folder's only subfolder, or None if it holds anything else."""
    names = [name for name in os.listdir(folder) if not is_clutter(name)] if folder.is_dir() else []
    inner = folder / names[0] if len(names) == 1 else None
    return inner if inner and inner.is_dir() and not inner.is_symlink() else None
