"""Comparing the agent's patch with the task's reference patch."""

from collections.abc import Sequence

from proctor.core.diffs import diff_size
from proctor.core.errors import Fault
from proctor.core.layout import is_test
from proctor.core.patches import PatchFailed, text_of
from proctor.core.records import BesideReference
from proctor.core.text import clip, storable
from proctor.core.trees import Change
from proctor.graders.base import Evidence

_STORED_FILES = 200
_STORED_CHARACTERS = 150_000
_UNREADABLE = (Fault, OSError)
"""What reading a task's files raises once they have changed or gone. No verdict depends on what is read here."""


def store_reference(evidence: Evidence) -> None:
    """Store the step's reference patch with the attempt, so that reports can show it without the suite."""
    if not evidence.step.patch:
        return
    try:
        text = text_of(evidence.step.patch).decode(errors="replace")
    except _UNREADABLE:
        return
    name = f"reference.{evidence.number + 1}.diff" if evidence.number else "reference.diff"
    evidence.journal.save(name, clip(text, _STORED_CHARACTERS).encode())


def beside_reference(evidence: Evidence) -> BesideReference | None:
    """Compare the work of a task of one step with its patch. None if it has no patch that applies to its input."""
    task, step = evidence.task, evidence.step
    try:
        reference = task.reference(0) if step.patch and not step.expected and len(task.steps) == 1 else None
        tests = step.tests.paths() if reference is not None and step.tests else ()
    except (PatchFailed, *_UNREADABLE):
        return None
    if reference is None:
        return None
    # The hidden tests were part of the real change.
    real = {change.path for change in reference}.union(tests)
    others = [storable(change.path) for change in evidence.changes if change.path not in real]
    return BesideReference(
        lines=_lines(evidence.changes), reference_lines=_lines(reference), other_files=tuple(others[:_STORED_FILES])
    )


def _lines(changes: Sequence[Change]) -> int | None:
    size = diff_size([change for change in changes if not is_test(change.path)])
    return None if size.added is None or size.removed is None else size.added + size.removed
