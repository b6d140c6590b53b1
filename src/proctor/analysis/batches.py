"""A batched run's results for each of the suite's own tasks."""

from collections.abc import Iterator, Sequence

from proctor.core.manifest import Manifest, PlannedTask
from proctor.core.records import NO_SPEND, UNKNOWN_SPEND, Attempt, Grading, TrialRecord

SHARED_CONVERSATIONS = (
    "Intervals and p-values that count each task of a batch by itself may be too small, as tasks that share a "
    "conversation can pass or fail together."
)


def suite_tasks(manifest: Manifest) -> Iterator[PlannedTask]:
    """Yield the run's tasks, with each batch replaced by its members."""
    for task in manifest.tasks:
        # Until it is regraded, a run of version 0.1 knows only its members' names.
        names = (PlannedTask(id=name, hash="", given_hash="", prompt="") for name in manifest.batches.get(task.id, ()))
        yield from task.members or tuple(names) or (task,)


def split(record: TrialRecord, members: Sequence[str]) -> Iterator[TrialRecord]:
    """Yield a record for each member of a batch, with only that member's step."""
    for number, member in enumerate(members):
        attempts = tuple(_attempt_at(attempt, number) for attempt in record.attempts)
        gradings = tuple(_grading_at(grading, number, len(members)) for grading in record.gradings)
        yield record.model_copy(update={"task": member, "attempts": attempts, "gradings": gradings})


def _attempt_at(attempt: Attempt, number: int) -> Attempt:
    if number < len(attempt.steps):
        step = attempt.steps[number]
        return attempt.model_copy(update={"steps": (step,), "spend": step.spend, "stop": step.stop})
    was_cut_short = number == len(attempt.steps) and attempt.outcome != "worked"
    return attempt.model_copy(update={"steps": (), "spend": UNKNOWN_SPEND if was_cut_short else NO_SPEND})


def _grading_at(grading: Grading, number: int, steps: int) -> Grading:
    if len(grading.steps) != steps:
        return grading  # An error of the whole batch.
    verdict = grading.steps[number]
    return grading.model_copy(update={"steps": (verdict,), "status": verdict.status, "score": verdict.score})
