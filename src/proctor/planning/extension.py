"""Planning what a stored run lacks: its requests are read again, and the trials that they now give are added."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from proctor.analysis.factors import CHOICES
from proctor.core.errors import BadInput
from proctor.core.identity import candidates, match
from proctor.core.manifest import Addition, Manifest, PlannedVariant, RunRequest, Segment
from proctor.core.records import TrialKey
from proctor.core.task import Suite
from proctor.core.text import some
from proctor.core.values import now
from proctor.core.variant import Variant
from proctor.planning import drift, stored
from proctor.planning.joining import Members, choice_labels, renamed
from proctor.planning.loading import load
from proctor.planning.plan import MAX_TRIALS, Plan, Planner
from proctor.planning.resuming import joined, relocated
from proctor.planning.segments import needs_other_sandbox
from proctor.planning.settings import RunSettings, from_config, layers_of, merge, storable_flags
from proctor.store.directory import MANIFEST, RunDirectory
from proctor.suites.filters import TaskFilter

_SIZE_KEYS = frozenset({"repeats", "variant", "precheck", "skip_refused", *TaskFilter.model_fields})
_TASK_LISTS = frozenset({"tasks", "task_set", "tags"})
_RUNNING_KEYS = frozenset({"providers", *stored.RESUME_MAY_CHANGE})
_UNNAMED_FLAGS = ("models", "price", "variants", "factors")
_FIXED_KEYS = frozenset(RunSettings.model_fields) - {*_SIZE_KEYS, *_UNNAMED_FLAGS, *_RUNNING_KEYS, "reflect_model"}
_LABEL_CHARACTERS = 24


@dataclass(frozen=True)
class Extension:
    plan: Plan
    """The plan of the whole run after it is extended, with the tasks that its requests still give."""
    added: tuple[TrialKey, ...]
    runnable: frozenset[TrialKey]
    """The run's trials, old and new, whose task and variant the requests still give."""
    notes: tuple[str, ...]

    def open_trials(self, directory: RunDirectory) -> list[TrialKey]:
        """Return the trials to run: the new ones, and those without a verdict."""
        keys = (key for key in self.plan.manifest.trials() if key in self.runnable)
        return [key for key in keys if not directory.record(key).decided]


def run_to_join(request: RunRequest) -> Path | None:
    """Return the run in a config.yaml's out_dir, or None. NatureBench's users add task sets to one folder."""
    out = merge(RunSettings, layers_of(request)).out if request.is_from_config else None
    return out if out and (out / MANIFEST).is_file() and not RunDirectory(out).manifest.refusal else None


def plan_extension(
    run: Manifest, flags: Mapping[str, Any], planner: Planner, suite: Suite | None, request: RunRequest | None = None
) -> Extension:
    """Plan the trials that a run lacks, from `request` or else from its own requests as they read now.

    Raises `BadInput` if a task or a variant that the run already holds has changed.
    """
    given = storable_flags(flags)
    for key in sorted({*map(_setting, given), *(_differences(request, run.order) if request else ())} & _FIXED_KEYS):
        raise BadInput(f"{key!r} is the same for a whole run, so `extend` cannot change it. Start a new run for it.")
    running = {key: given.pop(key) for key in list(given) if _setting(key) in _RUNNING_KEYS}
    current = stored.with_present_requests(run, running)
    growth = _Growth(current, given.get("repeats") is None)
    notes, unread = [*_overridden(run)], []
    for segment in [Segment(order=request, sandbox=None, repeats=1)] if request else _wanted(current, given):
        try:
            plan = _plan(segment.order, run, planner, suite)
        except BadInput as error:
            # A merged run's experiment may be on another machine.
            if not segment.origin:
                raise
            unread.append(error)
            notes.append(f"Nothing is added for the merged run {segment.origin}: {error}")
        else:
            growth.add(plan, segment.variant_flags)
    if not growth.plans:
        raise unread[0]
    fix = "Put that back as it was, or start a new run. A changed variant can also join under a new name."
    drift.refuse("the run cannot be extended", growth.members.conflicts, fix)
    if run.batches:
        notes.append("The run's batches were drawn when it began, so new tasks are left out.")
    is_narrowed = bool(request or given.keys() & {"variant", *TaskFilter.model_fields})
    return growth.finish([*dict.fromkeys(notes), *(() if is_narrowed else growth.left_as_they_are())])


class _Growth:
    """Collects what each plan adds to a run."""

    def __init__(self, run: Manifest, keeps_up: bool) -> None:
        self._run = run
        self._began = now()
        self._repeats = Counter[tuple[str, str]](key[:2] for key in run.trials())
        # Unless a flag says otherwise, what is new gets as many repeats as all else has by now.
        self._least_repeats = min(self._repeats.values()) if keeps_up else 0
        self._additions: list[Addition] = []
        self._present: dict[str, Variant] = {}
        self.plans: list[Plan] = []
        self.members = Members(segment.order for segment in run.as_segments())
        self.members.tasks = {task.id: task for task in run.tasks}
        self.members.variants = {planned.variant.name: planned for planned in run.variants}

    def add(self, plan: Plan, variant_flags: Sequence[str]) -> None:
        manifest = plan.manifest
        variants = [planned for planned in manifest.variants if planned.tasks != ()]
        if variant_flags:
            variants = _distinct(variants)
        labels = {p.variant.name: self._label(p.variant, manifest.order, variant_flags) for p in variants}
        if len({*labels.values()}) < len(labels):
            labels = {name: name for name in labels}
        self.members.add_tasks(manifest.tasks)
        # A setting that a flag gives is a factor, whose other level is the run's own value.
        levels = _flag_levels(manifest.order, variant_flags)
        labelled = [
            renamed(p, labels[p.variant.name]).model_copy(update={"levels": p.levels | levels}) for p in variants
        ]
        placed = self.members.add_variants(labelled, manifest.order)
        names = {name: placed[label] for name, label in labels.items()}
        self._present |= {names[planned.variant.name]: planned.variant for planned in variants}
        self.plans.append(plan)
        if trials := self._missing(manifest, names):
            segment = Segment(
                order=manifest.order,
                sandbox=manifest.sandbox,
                repeats=manifest.repeats,
                renamed={old: new for old, new in names.items() if old != new},
                added=self._began,
                variant_flags=tuple(variant_flags),
            )
            self._repeats.update(key[:2] for key in trials)
            self._additions.append(
                Addition(
                    segment=max(len(self._run.segments), 1) + len(self._additions),
                    new_segment=segment,
                    sandbox=manifest.sandbox if needs_other_sandbox(self._run.sandbox, manifest.sandbox) else None,
                    trials=trials,
                )
            )

    def left_as_they_are(self) -> Iterator[str]:
        tasks = {name for plan in self.plans for name in plan.tasks}
        gone = [name for name in self.members.variants if name not in self._present]
        if gone := gone + [name for name in self.members.tasks if name not in tasks]:
            yield (
                "These variants or tasks are no longer listed, so they are kept as they are and get no more trials: "
                f"{some(gone)}."
            )

    def finish(self, notes: Sequence[str]) -> Extension:
        variants = relocated(self.members.variants.values(), self._present)
        manifest = self._run.model_copy(update={"tasks": tuple(self.members.tasks.values()), "variants": variants})
        if self._additions:
            manifest = manifest.model_copy(update={"segments": self._run.as_segments()}).with_additions(self._additions)
        plan = joined(manifest, self.plans)
        runnable = frozenset(
            key for key in manifest.trials() if key.task in plan.tasks and key.variant in self._present
        )
        return Extension(plan, tuple(key for added in self._additions for key in added.trials), runnable, tuple(notes))

    def _missing(self, manifest: Manifest, names: Mapping[str, str]) -> tuple[TrialKey, ...]:
        repeats = max(manifest.repeats, self._least_repeats)
        trials = []
        for task, name, repeat in manifest.model_copy(update={"repeats": repeats}).trials():
            if name in names and repeat >= self._repeats[task, names[name]]:
                trials.append(TrialKey(task, names[name], repeat))
        if self._repeats.total() + len(trials) > MAX_TRIALS:
            raise BadInput(f"a run holds at most {MAX_TRIALS:,} trials. Add fewer.")
        return tuple(trials)

    def _label(self, variant: Variant, request: RunRequest, flags: Sequence[str]) -> str:
        """Name a variant that flags made after the variant that it came from, adding what the flags changed."""
        choices, words = choice_labels(variant), variant.name.split(" ")
        for pair in candidates([planned.variant for planned in self._run.variants], [variant]) if flags else ():
            model, theirs = choice_labels(pair.old)["model"], pair.old.name.split(" ")
            if model in theirs and pair.has_like_name and all(c.setting.startswith("model.") for c in pair.changes):
                words = [choices["model"] if word == model else word for word in theirs]
                break
        more = [choices[key] for key in flags if key in choices]
        more += (f"{key}={level}" for key, level in _flag_levels(request, flags).items())
        return " ".join([*words, *(label for label in more if label and label not in words)])


def _flag_levels(request: RunRequest, flags: Sequence[str]) -> dict[str, str]:
    """Return a short label for each flag's value, except the agent, model and tools, which names already show."""
    keys = (key for key in flags if _setting(key) not in (*CHOICES, *_UNNAMED_FLAGS))
    return {key: "-".join(re.findall(r"[\w./]+", str(request.flags[key])))[-_LABEL_CHARACTERS:] for key in keys}


def _wanted(run: Manifest, flags: dict[str, JsonValue]) -> list[Segment]:
    """Return each request of the run once, the latest first, and then again with any flags that make new variants."""
    size = {key: value for key, value in flags.items() if _setting(key) in _SIZE_KEYS}
    replaced = _TASK_LISTS if size.keys() & _TASK_LISTS else ()
    segments = stored.located_segments(run)
    segments = [*(s for s in reversed(segments) if not s.origin), *(s for s in segments if s.origin)]
    if segments[0].order.is_from_config:
        # Each task set had its own GPUs, so new tasks get the settings of the configuration as it is now.
        segments[0] = segments[0].model_copy(update={"order": _reconfigured(segments[0].order)})
    wanted: dict[str, Segment] = {}
    for more in (size, flags):
        for segment in segments:
            kept = {key: value for key, value in segment.order.flags.items() if key not in replaced}
            request = segment.order.model_copy(update={"flags": kept | more})
            variant_flags = tuple(dict.fromkeys([*segment.variant_flags, *(key for key in more if key not in size)]))
            changed = segment.model_copy(update={"order": request, "variant_flags": variant_flags})
            wanted.setdefault(request.model_dump_json(), changed)
    return list(wanted.values())


def _reconfigured(request: RunRequest) -> RunRequest:
    """Return a request with its config.yaml as that is now, unless the file has gone on to another out_dir."""
    present = from_config(request) if request.experiment_file and request.experiment_file.is_file() else request
    return present if present.experiment.get("out") == request.experiment.get("out") else request


def _differences(one: RunRequest, other: RunRequest) -> set[str]:
    """Return the run's settings in which two requests for the same folder differ."""
    ours, theirs = (merge(RunSettings, layers_of(request)) for request in (one, other))
    return {key for key, value in ours if value != getattr(theirs, key)} - {"out", "format"}


def _plan(request: RunRequest, run: Manifest, planner: Planner, suite: Suite | None) -> Plan:
    stored.refuse_proxy(run)
    only = {member for members in run.batches.values() for member in members} | {task.id for task in run.tasks}
    loaded = load(request, planner.scratch, suite, only if run.batches else None)
    if run.sandbox and not any(task.environment.image for task in loaded.chosen()):
        # The same sandbox, whatever `auto` would choose today.
        loaded = replace(loaded, settings=loaded.settings.model_copy(update={"sandbox": run.sandbox}))
    return planner.plan(loaded, drawn=run.batches)


def _distinct(variants: Sequence[PlannedVariant]) -> list[PlannedVariant]:
    """Leave out the variants that a flag has made the same as an earlier one."""
    kept: list[PlannedVariant] = []
    for planned in variants:
        if not match([other.variant for other in kept if other.tasks == planned.tasks], [planned.variant]):
            kept.append(planned)
    return kept


def _overridden(run: Manifest) -> Iterator[str]:
    """Yield a note for each edit of the experiment file that has no effect, as a flag of the run overrides it."""
    first, present = run.order, stored.with_present_requests(run, {}).order
    for key in sorted(first.flags.keys() & present.experiment.keys()):
        if present.experiment[key] not in (first.experiment.get(key), first.flags[key]):
            yield (
                f"The experiment's {key!r} has changed, but the run began with a flag for it. "
                "To change it, give that flag to `extend`."
            )


def _setting(key: str) -> str:
    return key.partition(".")[0]
