"""Pruning the results of `prepare`."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from proctor.core.errors import Fault, RunStopped
from proctor.sandboxes.prepared.cache import Entry, Slot
from proctor.sandboxes.prepared.keepers import KEEPERS


class Pruned(NamedTuple):
    removed: list[Entry]
    kept: dict[str, str]
    """Why each entry that was due stays, by its key."""


async def prune(unused_for: timedelta) -> Pruned:
    """Remove the entries that no run has used for that long, and what killed builds left."""
    pruned = Pruned([], {})
    for slot in Slot.all():
        with slot.if_unused() as is_unused:
            entry = slot.read()
            if entry and datetime.now(UTC) - slot.last_used() < unused_for:
                continue
            if not is_unused:
                pruned.kept[slot.key] = "a run is using it"
                continue
            try:
                await KEEPERS[entry.sandbox if entry else _builder(slot)].discard(slot)
            except (Fault, RunStopped) as error:
                pruned.kept[slot.key] = str(error)
            else:
                pruned.removed.extend([entry] if entry else [])
    return pruned


def _builder(slot: Slot) -> str:
    """Return the sandbox that began an unfinished build. One that left no note has left nothing but files."""
    notes = (folder / "sandbox" for folder in (slot.partial, slot.folder))
    return next(filter(None, (note.read_text() for note in notes if note.exists())), "bubblewrap")
