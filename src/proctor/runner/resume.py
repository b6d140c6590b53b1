"""What `resume` can do for scored tasks: continue chosen ones, give them more time, or start them afresh."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from proctor.agents import AGENTS
from proctor.core.errors import BadInput, DamagedJournal, Fault
from proctor.core.manifest import HistoryEntry
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.resources import cache_folder
from proctor.core.userfiles import validate
from proctor.core.values import Duration, Settings, Texts, now
from proctor.core.variant import Variant
from proctor.planning.plan import Plan
from proctor.scored.state import PersistentState, has_begun
from proctor.store.directory import RunDirectory
from proctor.store.disk import writing
from proctor.suites.filters import TaskFilter


class ResumeOptions(Settings):
    tasks: Texts = ()
    """Run only these tasks. Scored ones continue even if they have a verdict."""
    timeout: Duration | None = None
    """A scored trial's total time, including what it has used."""
    afresh: Texts = ()
    """Scored tasks whose trials are archived and start again."""


@dataclass(frozen=True)
class ResumePlan:
    """Which trials a resume may run, continue or start again, and their new time limits."""

    only: frozenset[str] | None = None
    reopened: frozenset[TrialKey] = frozenset()
    afresh: tuple[TrialRecord, ...] = ()
    time_limits: Mapping[str, float | None] = field(default_factory=dict)
    """The limits by task. None restores the run's own limit."""
    trials: frozenset[TrialKey] | None = None
    """The trials that can run, or None if all can."""

    def includes(self, key: TrialKey) -> bool:
        return (self.only is None or key.task in self.only) and (self.trials is None or key in self.trials)

    def details(self) -> dict[str, JsonValue]:
        """Return the entry for the run's history, where later commands find the time limits and archived spend."""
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
            clock = persistent_folder(directory, plan.manifest.id, _variant(plan, record), record.key)
            directory.archive(record.key, name)
            if clock.exists():
                with writing(clock):
                    clock.rename(clock.with_name(f"{clock.name}-{name}"))


def cost_of(record: TrialRecord) -> float:
    """Return what counts against the run's cap: the agent's spend and the judge's."""
    return sum(spend.cost_usd or 0 for spend in (record.spend, *record.grader_spends))


def archived_cost(history: Sequence[HistoryEntry]) -> float:
    return sum(cost for entry in history if isinstance(cost := entry.details.get("archived_cost_usd"), int | float))


def time_limits(history: Sequence[HistoryEntry]) -> dict[str, Any]:
    given = (entry.details.get("time_limits") for entry in history)
    return {task: limit for limits in given if isinstance(limits, dict) for task, limit in limits.items()}


def persistent_folder(directory: RunDirectory, run_id: str, variant: Variant, key: TrialKey) -> Path:
    """Return where a resumable trial keeps its workspace, conversation and clock."""
    folder = directory.trial_folder(key) / "kept"
    if variant.agent in AGENTS and AGENTS.load(variant.agent).is_given_secrets(variant):
        # The agent can copy them into its workspace and its conversation, which nothing scrubs.
        return cache_folder() / "kept" / run_id / folder.relative_to(directory.path)
    return folder


def plan_scored_tasks(given: Mapping[str, Any], plan: Plan, directory: RunDirectory) -> ResumePlan:
    """Work out what to resume. One `BadInput` lists every obstacle, before anything is moved or started."""
    options = validate(ResumeOptions, given, "")
    scored = {task.id for task in plan.tasks.values() if task.is_resumable}
    if not scored and not given:
        return ResumePlan()
    chosen, afresh = _matching(options.tasks, plan), _matching(options.afresh, plan)
    only = chosen | afresh if chosen else None
    problems = [f"{task} is to go on and also to start afresh. Choose one" for task in sorted(chosen & afresh)]
    problems += (f"{task} is no scored task, so it cannot start afresh" for task in sorted(afresh - scored))
    limits: dict[str, float | None] = dict.fromkeys(afresh)
    if options.timeout:
        problems += (f"{task} is no scored task, so its time cannot change" for task in sorted(chosen - scored))
        if not scored:
            problems.append("only a scored task's time can change. Start a new run for another timeout")
        limits |= dict.fromkeys(sorted(only or scored), options.timeout)
    in_force = time_limits(directory.history()) | limits
    begun = [r for r in directory.records() if r.task in scored and r.attempts and (only is None or r.task in only)]
    reopened = set()
    for record in (record for record in begun if record.task not in afresh):
        has_ended = record.has_work
        timed_out = record.attempt is not None and record.attempt.stop.reason == "timeout"
        if has_ended and (record.task in chosen or (options.timeout and timed_out)):
            reopened.add(record.key)
        if record.key in reopened or not has_ended:
            must_have_time = record.key in reopened or bool(options.timeout)
            found = _obstacles(record, plan, directory, in_force.get(record.task), must_have_time)
            problems += (f"{record.task} ({record.variant}, repeat {record.repeat}) {problem}" for problem in found)
    if problems:
        raise BadInput("nothing was started:" + "".join(f"\n  {problem}." for problem in problems))
    return ResumePlan(only, frozenset(reopened), tuple(record for record in begun if record.task in afresh), limits)


def _obstacles(
    record: TrialRecord, plan: Plan, directory: RunDirectory, limit: float | None, must_have_time: bool
) -> Iterator[str]:
    variant = _variant(plan, record)
    state = PersistentState(persistent_folder(directory, plan.manifest.id, variant, record.key))
    fix = f"or start again with --afresh {record.task}"
    try:
        clock = state.load()
    except Fault as fault:
        yield f"cannot go on: {fault}. Restore it, {fix}"
        return
    try:
        journal = directory.last_attempt(record)
    except DamagedJournal:
        return  # The scheduler makes this one trial an error.
    if (clock or has_begun(journal.events())) and not (clock and state.workspace.is_dir()):
        yield f"has lost its workspace or its clock, in {state.root}. Put that back, {fix}"
    limit = limit or variant.timeout or plan.tasks[record.task].steps[0].timeout
    if clock and limit and must_have_time and clock.elapsed >= limit:
        yield f"has used {clock.elapsed:.0f} s, so {limit:g} s leave it no time. Give a larger --timeout, {fix}"


def _matching(globs: tuple[str, ...], plan: Plan) -> frozenset[str]:
    return frozenset(task.id for task in (TaskFilter(tasks=globs).apply([*plan.tasks.values()]) if globs else ()))


def _variant(plan: Plan, record: TrialRecord) -> Variant:
    return next(planned.variant for planned in plan.manifest.variants if planned.variant.name == record.variant)
