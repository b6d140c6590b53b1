"""Choosing some of a stored run's trials, by what the user typed."""

from collections.abc import Sequence

from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey
from proctor.core.text import some
from proctor.core.userfiles import matching, plain_name

_NAMED_CHOICES = 20


def chosen_tasks(run: Manifest, tasks: Sequence[str]) -> list[str]:
    """Return the ids that these names or globs match. A task that ran in a batch stands for that batch."""
    # A shell completes a task's folder with a slash.
    patterns = [plain_name(task).removesuffix("/") for task in _listed(tasks)]
    ids = {name: task.id for task in run.tasks for name in (task.id, *run.batches.get(task.id, ()))}
    return list(dict.fromkeys(ids[name] for name in matching("task", patterns, ids)))


def chosen_trials(run: Manifest, tasks: Sequence[str], variants: Sequence[str] = ()) -> list[TrialKey]:
    """Return the trials of the tasks and variants that these names or globs match. No variant means all."""
    ids = set(chosen_tasks(run, tasks))
    names = set(matching("variant", _listed(variants or "*"), [planned.variant.name for planned in run.variants]))
    if not (trials := [key for key in run.trials() if key.task in ids and key.variant in names]):
        raise BadInput(f"the run has no trial of {some(sorted(ids))} by {some(sorted(names))}. Name another variant.")
    return trials


def one_trial(run: Manifest, task: str, variant: str | None, repeat: int) -> TrialKey:
    """Return a single trial. The variant may be left out if only one has the task."""
    trials = chosen_trials(run, [task], [variant] if variant else ())
    for kind, names in (("task", {key.task for key in trials}), ("variant", {key.variant for key in trials})):
        if len(names) > 1:
            raise BadInput(f"name one {kind}: {some(sorted(map(repr, names)), _NAMED_CHOICES)}.")
    if (key := trials[0]._replace(repeat=repeat)) not in trials:
        repeats = some([str(number) for number in sorted(key.repeat for key in trials)], _NAMED_CHOICES)
        raise BadInput(f"{key.task} has no repeat {repeat} by the variant {key.variant}. Choose from: {repeats}.")
    return key


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
