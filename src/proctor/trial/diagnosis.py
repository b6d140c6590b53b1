"""Finding the cause of a failed step in its stored work."""

from collections.abc import Sequence

from proctor.analysis.diagnosis import FileVersions, broke_syntax, looped, miss
from proctor.core.records import Grade
from proctor.core.text import storable
from proctor.core.trees import Blob, Change, differences
from proctor.graders.base import Evidence
from proctor.trial.faults import explain

# Parsing holds the GIL, so large files would hold up the other trials.
_MOST_BYTES = 4 << 20


def diagnosed(grades: list[Grade], evidence: Evidence) -> list[Grade]:
    """Return a failed step's grades, with the cause on the first that failed. No verdict changes."""
    try:
        cause = _cause(grades, evidence)
    except Exception as error:
        # A missing cause is no reason to lose a verdict.
        explain(error, evidence.journal)
        return grades
    if not cause:
        return grades
    first = next(grade for grade in grades if not grade.passed)
    return [first.with_diagnosis(cause) if grade is first else grade for grade in grades]


def _cause(grades: Sequence[Grade], evidence: Evidence) -> str | None:
    if looped([use.call for use in evidence.transcript.tool_uses()]):
        return "looped"
    # Without a comparison of files, the reference is one right answer of many, and differing from it explains nothing.
    compared = next(filter(None, (grade.typed_facts.files for grade in grades if not grade.passed)), None)
    files = _files(evidence, with_reference=compared is not None)
    if files is None:
        return None
    if compared:
        # What the grader accepted is right, whatever its bytes.
        files = [f if storable(f.path) in compared else f._replace(found=f.wanted) for f in files]
    if broke_syntax(files):
        return "syntax_broken"
    return miss(files) if compared else None


def _files(evidence: Evidence, *, with_reference: bool) -> list[FileVersions] | None:
    """Return each changed file's versions, or None if they are too large to examine."""
    expected, number = evidence.step.expected, evidence.number
    reference = differences(evidence.task.input, expected) if expected and with_reference else ()
    earlier = evidence.journal.load_changes(number - 1) if number else ()
    blobs = (blob for change in (*reference, *earlier, *evidence.changes) for blob in (change.before, change.after))
    if sum(blob.size for blob in blobs if blob) > _MOST_BYTES:
        return None
    given = {change.path: _data(change.before) for change in (*reference, *earlier, *evidence.changes)}

    def after(changes: Sequence[Change]) -> dict[str, bytes | None]:
        return given | {change.path: _data(change.after) for change in changes}

    start, wanted, found = after(earlier), after(reference), after(evidence.changes)
    return [FileVersions(path, start[path], wanted[path], found[path]) for path in given]


def _data(blob: Blob | None) -> bytes | None:
    return blob.data if blob else None
