"""A run's plan, which is written before its trials start, and the history of commands that worked on it."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from proctor.core.profile import Profile
from proctor.core.records import TrialKey
from proctor.core.revision import Revision
from proctor.core.text import some
from proctor.core.values import Numerous, Value, now
from proctor.core.variant import Variant

FORMAT_VERSION = 1
CONFIG_SUFFIXES = (".yaml", ".yml")
TABLES_FACTOR = "variant"
"""The factor whose levels are the names of the [[variants]] tables."""
PROXY_FORMAT = "proxy"
"""The suite format of a run whose agent another runner started."""
_FIRST_GRADING = "strict"
"""The grading rules of Harbor tasks in an older run, which names none."""
_GRADINGS = {
    "harbor": "Graded as Harbor does: the agent's processes still run, and reward.json wins over reward.txt",
    "harbor-without-services": "Graded as Harbor does, except that the agent's processes were ended first",
    "strict": "Graded more strictly than Harbor does, so verdicts and scores can be lower than there",
}


class Checkout(Value):
    """The git state of the directory that a run started in. None is unknown."""

    commit: str | None = None
    dirty: bool | None = None
    changed: tuple[str, ...] = ()


class RunRequest(Value):
    """What the user asked for, kept so that `resume` can resolve it again."""

    directory: Path
    experiment_file: Path | None = None
    experiment: dict[str, JsonValue] = {}
    flags: dict[str, JsonValue] = {}
    agent_defaults: dict[str, dict[str, JsonValue]] = Field(default={}, exclude_if=lambda defaults: not defaults)
    """For each agent, the defaults that differ from the first release's. A resumed run keeps them."""
    suite_defaults: dict[str, dict[str, JsonValue]] | None = Field(default={}, exclude_if=lambda defaults: not defaults)
    """The suite's `new_run_defaults` as they were when the run started. None until the suite has been read."""
    notes: tuple[str, ...] = Field(default=(), exclude_if=lambda notes: not notes)
    """What was left out of another runner's configuration."""
    revisions: tuple[Revision, ...] = Field(default=(), exclude_if=lambda revisions: not revisions)
    """The commit of each URL that has named the suite. Later commands read that URL at that commit."""
    logins: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """The logins that were taken out of the suite's URL, by the URL without them. They are never stored."""
    left_out: dict[str, str] = Field(default={}, exclude_if=lambda tasks: not tasks)
    """The tasks that `skip_refused` left out, each with its reason."""

    @property
    def is_from_config(self) -> bool:
        """Whether its experiment was translated from NatureBench's config.yaml."""
        return self.experiment_file is not None and self.experiment_file.suffix.lower() in CONFIG_SUFFIXES


class PlannedTask(Numerous):
    id: str
    hash: str
    given_hash: str
    prompt: str
    """The start of the prompt, for reports. The transcript has all of it."""
    files: tuple[str, ...] = ()
    """The files that the reference answer changes."""
    tier: str = "required"
    tags: tuple[str, ...] = ()
    metadata: dict[str, JsonValue] = {}
    parts: dict[str, str] = {}
    """A short hash of each part of the task, to name the part that changed. Runs of version 0.1 have none."""
    repeats: int | None = Field(default=None, exclude_if=lambda repeats: repeats is None)
    """The task's own number of repeats, in place of the run's."""
    checks: dict[str, str] = Field(default={}, exclude_if=lambda checks: not checks)
    """Its named checks, each with a short hash of its graders' settings."""
    members: tuple["PlannedTask", ...] = Field(default=(), exclude_if=lambda members: not members)
    """For a batch, the suite's tasks that are its steps."""
    problem: str | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """Why the task could not run. No agent has been given it, so it may still be changed."""
    grading: str | None = Field(default=None, exclude_if=lambda grading: grading is None)
    """The name of its rules of grading, if its format has several."""

    @property
    def rules(self) -> str:
        """The name of the task's grading rules, with the default filled in."""
        return self.grading or _FIRST_GRADING

    @property
    def identity(self) -> tuple[str, str]:
        """What two tasks must share for their trials to be counted together."""
        return self.hash, self.rules


class PlannedVariant(Value):
    variant: Variant
    profile: Profile = Profile()
    tasks: tuple[str, ...] | None = None
    """The ids of the variant's tasks, or None for all of the run's tasks."""
    levels: dict[str, str] = Field(default={}, exclude_if=lambda levels: not levels)
    """The variant's level of each of the experiment's [factors], and of `TABLES_FACTOR`. They are only labels."""


class Segment(Value):
    """The trials that came from one request, in a run that was given more than one."""

    order: RunRequest
    sandbox: str | None
    repeats: int
    renamed: dict[str, str] = {}
    """The names that the request's variants have in the run, where those differ."""
    trials: tuple[TrialKey, ...] = ()
    added: datetime | None = Field(default=None, exclude_if=lambda added: added is None)
    """When these trials were planned, if `extend` or `merge` put them in the run."""
    origin: str | None = Field(default=None, exclude_if=lambda origin: origin is None)
    """The id of the run that planned them, if they were merged from there."""
    variant_flags: tuple[str, ...] = Field(default=(), exclude_if=lambda flags: not flags)
    """The flags by which `extend` made new variants of the run's own."""


class Addition(Value):
    """Trials that were added to a run, with any tasks and variants that the run did not yet have."""

    segment: int
    new_segment: Segment | None = None
    sandbox: str | None = None
    """The run's sandbox from now on, if these trials need more than the earlier ones."""
    variants: tuple[PlannedVariant, ...] = ()
    tasks: tuple[PlannedTask, ...] = ()
    trials: tuple[TrialKey, ...]


class Manifest(Value):
    """A run's plan. Without segments, it is every repeat of each variant on each of its tasks."""

    format_version: int
    id: str
    created: datetime
    versions: dict[str, str]
    checkout: Checkout
    order: RunRequest
    suite: str
    suite_format: str
    sandbox: str | None
    """None when no trial starts a process."""
    seed: int
    repeats: int
    variants: tuple[PlannedVariant, ...]
    tasks: tuple[PlannedTask, ...]
    batches: dict[str, tuple[str, ...]] = {}
    """For each task that is a batch, the suite's tasks that are its steps."""
    refusal: str | None = None
    """Why the run never started."""
    rerun_of: str | None = Field(default=None, exclude_if=lambda run: run is None)
    """The id of the run from which `rerun` chose its trials."""
    notes: tuple[str, ...] = Field(default=(), exclude_if=lambda notes: not notes)
    """What the suite's reader left out or assumed."""
    segments: tuple[Segment, ...] = Field(default=(), exclude_if=lambda segments: not segments)
    """If there are any, they list all the trials, and `repeats` is the most that any task has."""

    def trials(self) -> Iterator[TrialKey]:
        """Yield every planned trial in running order: tasks shuffled by the seed, their variants side by side."""
        if self.segments:
            yield from (key for segment in self.segments for key in segment.trials)
            return
        shuffler = random.Random(self.seed)
        chosen = {p.variant.name: None if p.tasks is None else set(p.tasks) for p in self.variants}
        for task in shuffler.sample(self.tasks, len(self.tasks)):
            names = [name for name, ids in chosen.items() if ids is None or task.id in ids]
            for repeat in range(task.repeats or self.repeats):
                for name in shuffler.sample(names, len(names)):
                    yield TrialKey(task.id, name, repeat)

    @property
    def all_notes(self) -> list[str]:
        """The notes for reports: on grading, from the suite and later requests, and on tasks that do not run."""
        later = (note for segment in self.segments for note in segment.order.notes)
        unusable = (f"Task {t.id} cannot run, so its trials are errors: {t.problem}" for t in self.tasks if t.problem)
        held = {task.id for task in self.tasks}
        left_out = (f"Task {name} was left out: {why}" for name, why in self.left_out.items() if name not in held)
        return [*self._grading_notes(), *dict.fromkeys([*self.notes, *later]), *unusable, *left_out]

    @property
    def left_out(self) -> dict[str, str]:
        """The tasks that any of its requests left out."""
        requests = (self.order, *(segment.order for segment in self.segments))
        return {name: why for request in requests for name, why in request.left_out.items()}

    def _grading_notes(self) -> Iterator[str]:
        is_older = self.suite_format == "harbor" and not self.order.suite_defaults
        graded = defaultdict(list)
        for task in (task for task in self.tasks if task.grading or is_older):
            graded[task.rules].append(task.id)
        for name, ids in graded.items():
            which = "" if len(ids) == len(self.tasks) else f": {some(ids)}"
            yield f"{_GRADINGS.get(name, 'Graded by the rules of its format')} (grading = {name}){which}."

    @property
    def revisions(self) -> tuple[Revision, ...]:
        """The commits at which its remote suites were read."""
        requests = (self.order, *(segment.order for segment in self.segments))
        return tuple(dict.fromkeys(revision for request in requests for revision in request.revisions))

    @property
    def has_grown(self) -> bool:
        """Whether it was extended or merged."""
        return any(segment.added for segment in self.segments)

    def limited_to(self, trials: Collection[TrialKey]) -> "Manifest":
        """Return the part of the plan that holds these trials, with only their tasks and variants."""
        ids, names, wanted = {key.task for key in trials}, {key.variant for key in trials}, set(trials)
        part = {
            "tasks": tuple(task for task in self.tasks if task.id in ids),
            "variants": tuple(planned for planned in self.variants if planned.variant.name in names),
            "batches": {name: members for name, members in self.batches.items() if name in ids},
            "segments": tuple(
                segment.model_copy(update={"trials": tuple(key for key in segment.trials if key in wanted)})
                for segment in self.as_segments()
            ),
        }
        return self.model_copy(update=part).with_additions(())

    def as_segments(self) -> tuple[Segment, ...]:
        """Return the segments, or the whole plan as one."""
        if self.segments:
            return self.segments
        return (Segment(order=self.order, sandbox=self.sandbox, repeats=self.repeats, trials=tuple(self.trials())),)

    def with_additions(self, additions: Sequence[Addition]) -> "Manifest":
        """Return the plan with these trials added. Adding the same ones twice changes nothing."""
        segments = list(self.as_segments())
        trials = [dict.fromkeys(segment.trials) for segment in segments]
        tasks, variants = {task.id: task for task in self.tasks}, {p.variant.name: p for p in self.variants}
        for addition in additions:
            if addition.new_segment and addition.segment == len(segments):
                segments.append(addition.new_segment)
                trials.append({})
            trials[addition.segment].update(dict.fromkeys(addition.trials))
            for task in addition.tasks:
                tasks.setdefault(task.id, task)
            for planned in addition.variants:
                variants.setdefault(planned.variant.name, planned)
        taken: dict[str, dict[str, None]] = {name: {} for name in variants}
        for key in chain.from_iterable(trials):
            taken[key.variant][key.task] = None
        own_tasks = {name: None if len(ids) == len(tasks) else tuple(ids) for name, ids in taken.items()}
        changed = {
            "sandbox": next((added.sandbox for added in reversed(additions) if added.sandbox), self.sandbox),
            "repeats": 1 + max((key.repeat for key in chain.from_iterable(trials)), default=0),
            "variants": tuple(p.model_copy(update={"tasks": own_tasks[name]}) for name, p in variants.items()),
            "tasks": tuple(tasks.values()),
            "segments": tuple(
                segment.model_copy(update={"trials": tuple(keys)})
                for segment, keys in zip(segments, trials, strict=True)
            ),
        }
        return self.model_copy(update=changed)


class Preview(Value):
    """What a run would do."""

    manifest: Manifest
    settings: dict[str, JsonValue]
    commands: dict[str, str]
    """The agent's command for each variant."""
    graders: dict[str, int]
    """How many tasks each type of grader grades."""
    timeouts: tuple[float, ...]
    """The time limits that the tasks themselves set."""
    obstacles: tuple[str, ...] = ()
    """What would keep the real run from starting."""


class HistoryEntry(Value):
    """A command that worked on the run, or the reason why one stopped it early."""

    action: Literal["run", "resume", "extend", "merge", "regrade", "regraded", "stopped", "damaged"]
    at: datetime = Field(default_factory=now)
    details: dict[str, JsonValue] = {}
