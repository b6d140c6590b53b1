"""Adding to a failure what its stored work shows about the cause."""

from collections.abc import Sequence

from proctor.analysis.diagnosis import FileVersions, broke_syntax, looped, miss
from proctor.core.journal import Journal
from proctor.core.records import Grade, Grading
from proctor.core.task import Task
from proctor.core.text import storable
from proctor.core.transcript import Transcript
from proctor.core.trees import Blob, Change, differences
from proctor.trial.faults import explain

# Parsing and diffing hold up the other trials.
_MOST_BYTES = 2 << 20


def diagnosed(grading: Grading | None, task: Task, journal: Journal) -> Grading | None:
    """The same, with a `diagnosis` fact on the first grade that failed. The verdict never changes."""
    if grading is None or grading.status != "failed":
        return grading
    steps = list(grading.steps)
    number = next((n for n, step in enumerate(steps) if step.status == "failed"), 0)
    step = steps[number]
    failures = [grade for grade in step.grades if not grade.passed]
    try:
        cause = _cause(task, number, failures, journal) if failures else None
    except Exception as error:
        # This lies outside the trial function, so it would stop the run, and every resume too.
        explain(error, journal)
        return grading
    if not cause:
        return grading
    marked = failures[0].with_diagnosis(cause)
    steps[number] = step.model_copy(update={"grades": tuple(marked if g is failures[0] else g for g in step.grades)})
    return grading.model_copy(update={"steps": tuple(steps)})


def _cause(task: Task, step: int, failures: Sequence[Grade], journal: Journal) -> str | None:
    if looped([use.call for use in Transcript.from_events(journal.events()).of_step(step).tool_uses()]):
        return "looped"
    # Without a comparison of files, the reference is one right answer of many, and differing from it explains nothing.
    compared = next(filter(None, (grade.typed_facts.files for grade in failures)), None)
    files = _files(task, step, journal, with_reference=compared is not None)
    if sum(len(file.found or b"") + len(file.wanted or b"") for file in files) > _MOST_BYTES:
        return None
    if compared:
        # What the grader accepted is right, whatever its bytes.
        files = [f if storable(f.path) in compared else f._replace(found=f.wanted) for f in files]
    if broke_syntax(files):
        return "syntax_broken"
    return miss(files) if compared else None


def _files(task: Task, step: int, journal: Journal, *, with_reference: bool) -> list[FileVersions]:
    expected = task.steps[step].expected
    reference = differences(task.input, expected) if expected and with_reference else ()
    earlier, made = journal.load_changes(step - 1) if step else (), journal.load_changes(step)
    given = {change.path: _data(change.before) for change in (*reference, *earlier, *made)}

    def after(changes: Sequence[Change]) -> dict[str, bytes | None]:
        return given | {change.path: _data(change.after) for change in changes}

    start, wanted, found = after(earlier), after(reference), after(made)
    return [FileVersions(path, start[path], wanted[path], found[path]) for path in given]


def _data(blob: Blob | None) -> bytes | None:
    return blob.data if blob else None
