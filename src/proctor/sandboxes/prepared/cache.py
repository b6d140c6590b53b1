"""The results of `prepare` on disk."""

from proctor.core.values import Value
from proctor.sandboxes.slots import CacheSlot


class Entry(Value):
    """What one run of a `prepare` command left."""

    command: str
    sandbox: str
    folders: tuple[str, ...] = ()
    """The new folders of the workspace that hold files."""
    has_loose_files: bool = False
    """Whether anything else in the workspace is new."""
    caveats: tuple[str, ...] = ()
    size: int = 0
    """In bytes."""
    image: str | None = None
    """The id of the image that holds the files, for a container."""
    replaced: tuple[str, ...] = ()
    """The paths in the workspace that the first image had, and that the input replaced."""


class Slot(CacheSlot[Entry]):
    area = "prepared"
    kind = Entry
