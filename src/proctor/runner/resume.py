"""What `resume` can do for scored tasks: take up chosen ones, give them more time, or start them afresh."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from proctor.core.errors import BadInput, DamagedJournal, Fault
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.resources import cache_folder
from proctor.core.userfiles import validate
from proctor.core.values import Duration, Settings, Texts, now
from proctor.core.variant import Variant
from proctor.planning.plan import Plan
from proctor.scored.continuing import has_begun
from proctor.scored.state import PersistentState
from proctor.store.directory import RunDirectory
from proctor.store.disk import writing
from proctor.suites.filters import TaskFilter

_SECRET_NAME = re.compile(r"(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)


class ResumeOptions(Settings):
    tasks: Texts = ()
    """Only these run. Scored ones go on even if they have a verdict."""
    timeout: Duration | None = None
    """A scored trial's time in all."""
    afresh: Texts = ()


@dataclass(frozen=True)
class ResumePlan:
    only: frozenset[str] | None = None
    reopened: frozenset[TrialKey] = frozenset()
    afresh: tuple[TrialRecord, ...] = ()
    time_limits: Mapping[str, float | None] = field(default_factory=dict)
    """By task. None goes back to the run's own."""

    def details(self) -> dict[str, JsonValue]:
        """For the run's history, which is where later commands find the time limits and the archived spend."""
        details: dict[str, JsonValue] = {
            "time_limits": {**self.time_limits},
            "reopened": [*sorted({key.task for key in self.reopened})],
            "afresh": [*sorted({record.task for record in self.afresh})],
            "archived_cost_usd": sum(map(cost_of, self.afresh)),
        }
        return {key: value for key, value in details.items() if value}

    def archive(self, plan: Plan, directory: RunDirectory) -> None:
        name = f"{now():%Y%m%d-%H%M%S-%f}"
        for record in self.afresh:
            kept = persistent_folder(directory, _variant(plan, record), record.key)
            directory.archive(record.key, name)
            if kept.exists():
                with writing(kept):
                    kept.rename(kept.with_name(f"{kept.name}-{name}"))


def cost_of(record: TrialRecord) -> float:
    """What counts against the run's cap: the agent's spend and the judge's."""
    judged = (grade.spend for grading in record.gradings for grade in grading.grades)
    return sum(spend.cost_usd or 0 for spend in (record.spend, *judged))


def archived_cost(history: Sequence[HistoryEntry]) -> float:
    return sum(cost for entry in history if isinstance(cost := entry.details.get("archived_cost_usd"), int | float))


def time_limits(history: Sequence[HistoryEntry]) -> dict[str, Any]:
    given = (entry.details.get("time_limits") for entry in history)
    return {task: limit for limits in given if isinstance(limits, dict) for task, limit in limits.items()}


def persistent_folder(directory: RunDirectory, variant: Variant, key: TrialKey) -> Path:
    folder = directory.trial_folder(key) / "kept"
    if _is_given_a_secret(variant):
        # It can copy that into its workspace and its conversation, which nothing scrubs.
        return cache_folder() / "kept" / directory.manifest.id / folder.relative_to(directory.path)
    return folder


def _is_given_a_secret(variant: Variant) -> bool:
    variables = variant.options.get("variables")
    names = variables if isinstance(variables, dict) else ()
    return bool(variant.options.get("login")) or any(map(_SECRET_NAME.search, names))


def checked(given: Mapping[str, Any], plan: Plan, directory: RunDirectory) -> ResumePlan:
    """One `BadInput` lists all that stands in the way, before anything is moved or started."""
    wishes = validate(ResumeOptions, given, "")
    scored = {task.id for task in plan.tasks.values() if task.scoring}
    if not scored and not given:
        return ResumePlan()
    chosen, afresh = _matching(wishes.tasks, plan), _matching(wishes.afresh, plan)
    only = chosen | afresh if chosen else None
    problems = [f"{task} is to go on and also to start afresh. Choose one" for task in sorted(chosen & afresh)]
    problems += (f"{task} is no scored task, so it cannot start afresh" for task in sorted(afresh - scored))
    limits: dict[str, float | None] = dict.fromkeys(afresh)
    if wishes.timeout:
        problems += (f"{task} is no scored task, so its time cannot change" for task in sorted(chosen - scored))
        problems += ["only a scored task's time can change. Start a new run for another timeout"] * (not scored)
        limits |= dict.fromkeys(sorted(only or scored), wishes.timeout)
    in_force = time_limits(directory.history()) | limits
    begun = [r for r in directory.records() if r.task in scored and r.attempts and (only is None or r.task in only)]
    reopened = set()
    for record in (record for record in begun if record.task not in afresh):
        has_ended = record.attempt is not None and record.attempt.outcome == "worked"
        timed_out = record.attempt is not None and record.attempt.stop.reason == "timeout"
        if has_ended and (record.task in chosen or (wishes.timeout and timed_out)):
            reopened.add(record.key)
        if record.key in reopened or not has_ended:
            must_have_time = record.key in reopened or bool(wishes.timeout)
            found = _obstacles(record, plan, directory, in_force.get(record.task), must_have_time)
            problems += (f"{record.task} ({record.variant}, repeat {record.repeat}) {problem}" for problem in found)
    if problems:
        raise BadInput("nothing was started:" + "".join(f"\n  {problem}." for problem in problems))
    return ResumePlan(only, frozenset(reopened), tuple(record for record in begun if record.task in afresh), limits)


def _obstacles(
    record: TrialRecord, plan: Plan, directory: RunDirectory, limit: float | None, must_have_time: bool
) -> Iterator[str]:
    variant = _variant(plan, record)
    kept, mend = (
        PersistentState(persistent_folder(directory, variant, record.key)),
        f"or start again with --afresh {record.task}",
    )
    try:
        state = kept.load()
    except Fault as fault:
        yield f"cannot go on: {fault}. Restore it, {mend}"
        return
    try:
        journal = directory.last_attempt(record)
    except DamagedJournal:
        return  # The scheduler makes this one trial an error.
    if (state or has_begun(journal.events())) and not (state and kept.workspace.is_dir()):
        yield f"has lost its workspace or its clock, in {kept.root}. Put that back, {mend}"
    limit = limit or variant.timeout or plan.tasks[record.task].steps[0].timeout
    if state and limit and must_have_time and state.elapsed >= limit:
        yield f"has used {state.elapsed:.0f} s, so {limit:g} s leave it no time. Give a larger --timeout, {mend}"


def _matching(globs: tuple[str, ...], plan: Plan) -> frozenset[str]:
    return frozenset(task.id for task in (TaskFilter(tasks=globs).apply([*plan.tasks.values()]) if globs else ()))


def _variant(plan: Plan, record: TrialRecord) -> Variant:
    return next(planned.variant for planned in plan.manifest.variants if planned.variant.name == record.variant)
