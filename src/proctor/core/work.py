"""What an agent left in its workspace, as the difference from how that began."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proctor.core.trees import Blob, Change


class Attributes(NamedTuple):
    mode: int
    modified_ns: int


@dataclass(frozen=True)
class Work:
    """All that is needed to make a fresh workspace equal to the agent's."""

    changes: tuple[Change, ...] = ()
    """The edits: every change to a file that was there at the start, and the new files that are no by-products."""
    by_products: tuple[Change, ...] = ()
    """New files that a `.gitignore` of the starting state matches."""
    given: tuple[Change, ...] = ()
    """Files that Proctor wrote to the workspace: installed ones, and a step's own."""
    attributes: Mapping[str, Attributes] = field(default_factory=dict)
    """The mode and time of each file that differs from the start, even if only in those."""
    folders: Mapping[str, int | None] = field(default_factory=dict)
    """The mode of each folder that is new or whose mode changed, and None for each that was removed."""
    left_out: tuple[str, ...] = ()
    """New files and folders that would be edits, but could not be stored."""
    began_ns: int = 0
    """When the agent got the workspace."""
    caveats: tuple[str, ...] = ()
    """Warnings about what was left out. They go to the attempt's record, and are not stored with the files."""

    @property
    def all_changes(self) -> tuple[Change, ...]:
        return (*self.given, *self.by_products, *self.changes)


@dataclass(frozen=True)
class Restoration:
    """The steps that bring a workspace to another state, in the order of the fields."""

    removed: tuple[str, ...]
    """The files and folders to remove."""
    folders: Mapping[str, int]
    """The folders to create, with their modes. The modes are set after the files are written."""
    files: Mapping[str, tuple[Blob | None, Attributes]]
    """The files to write. One without a blob keeps its content, and gets only the attributes."""
