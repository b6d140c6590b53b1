"""What a suite reader is to the pipeline."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from proctor.core.errors import BadInput
from proctor.core.task import Suite
from proctor.core.values import Settings


class Reader(ABC):
    Options: ClassVar[type[Settings]] = Settings
    """The settings that only this format has. Each needs a default."""

    def __init__(self, root: Path, name: str, shown_as: Mapping[str, str]) -> None:
        self.root = root
        self.name = name
        self._shown_as = shown_as

    @classmethod
    @abstractmethod
    def recognises(cls, root: Path) -> bool:
        """Whether a folder or file is in this format. It looks at names, and raises no `BadInput`."""

    @abstractmethod
    def read(self, options: Any) -> Suite:
        """Raises `BadInput` with the file, the cause and the mend."""

    def load(self, options: Settings) -> Suite:
        try:
            suite = self.read(options)
        except (BadInput, OSError) as error:
            message = str(error)
            for unpacked, archive in self._shown_as.items():
                message = message.replace(unpacked, archive)
            raise BadInput(message) from None
        for task_id, times in Counter(task.id for task in suite.tasks).items():
            if times > 1:
                raise BadInput(f"{self.name}: {times} tasks are called {task_id!r}. Rename all but one.")
        return suite
