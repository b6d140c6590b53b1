"""Whether a run's verdicts all come from one set of rules, by its history of regrades."""

from collections.abc import Iterator, Sequence

from proctor.core.manifest import HistoryEntry
from proctor.core.text import some

_RULES = ("compare", "grade", "judge_model", "judge", "skip_judge")
_ALL = ""
"""Stands for all the tasks, as no id is empty."""


def is_cut_short(history: Sequence[HistoryEntry]) -> bool:
    """Say whether a regrade began for some tasks, and none has ended for them since."""
    begun: set[str] = set()
    for entry in _since_whole_regrade(history):
        if entry.action == "regrade":
            begun |= _tasks(entry)
        elif entry.action == "regraded":
            begun -= _tasks(entry)
    return bool(begun)


def regrade_notes(history: Sequence[HistoryEntry]) -> Iterator[str]:
    if is_cut_short(history):
        yield "A regrade was cut short, so verdicts may come from two sets of rules. Run `proctor regrade` again."
    for entry in _since_whole_regrade(history):
        flags, tasks = entry.details.get("changed"), _tasks(entry)
        rules = [key for key in flags if key.partition(".")[0] in _RULES] if isinstance(flags, dict) else []
        if entry.action == "regrade" and rules and _ALL not in tasks:
            yield (
                f"Only some tasks were graded again with the new setting of {some(rules)}: {some(sorted(tasks))}. "
                "`proctor regrade` without --task applies it to all."
            )


def _since_whole_regrade(history: Sequence[HistoryEntry]) -> Sequence[HistoryEntry]:
    ends = [at for at, entry in enumerate(history, 1) if entry.action == "regraded" and _ALL in _tasks(entry)]
    return history[max(ends, default=0) :]


def _tasks(entry: HistoryEntry) -> set[str]:
    return set(map(str, tasks)) if isinstance(tasks := entry.details.get("tasks"), list) else {_ALL}
