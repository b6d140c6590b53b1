"""Reading a request's settings and its suite, from files or from a suite that is already loaded."""

import glob
import tempfile
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from proctor.core.errors import BadInput
from proctor.core.git import is_url
from proctor.core.manifest import RunRequest
from proctor.core.task import FileComparison, GraderSpec, Origin, Suite, Task
from proctor.graders import compares_files
from proctor.planning import fetching
from proctor.planning.settings import Layer, RunSettings, layers_of, make_request, merge
from proctor.sandboxes.scratch import remove_tree
from proctor.suites import open_suite
from proctor.suites.base import refuse_repeated_ids
from proctor.suites.filters import TaskFilter

_FILTER_KEYS = frozenset(TaskFilter.model_fields)
_LISTING_KEYS = frozenset({"tasks", "task_set"})
_READER = "(reader)"
"""Its key among a suite's defaults, whose other keys are agents."""


@dataclass(frozen=True)
class LoadedSuite:
    """A request's settings, and the suite that they name. Tasks that are not chosen may have only an id."""

    request: RunRequest
    settings: RunSettings
    suite: Suite
    layers: tuple[Layer, Layer]
    format_keys: frozenset[str]
    only: Collection[str] | None = None
    """The ids of the tasks that were read, if the filters did not decide that."""

    def chosen(self) -> list[Task]:
        """Return the tasks that pass the filters of the whole run. A format may have its own kind of task set."""
        tasks = filtered(self.suite, *(layer.without(self.format_keys) for layer in self.layers))
        return [task for task in tasks if self.only is None or task.id in self.only]

    def with_task(self, task: Task) -> "LoadedSuite":
        """Return the same settings for another task of the same origin."""
        compared = compared_as(task, self.settings.compare) if self.settings.compare else task
        return replace(self, suite=self.suite.model_copy(update={"tasks": (compared,)}))


def load(
    request: RunRequest, scratch: Path, suite: Suite | None = None, only: Collection[str] | None = None
) -> LoadedSuite:
    """Read the suite that a request names, unless it is given. `only` has the tasks of a run that has begun."""
    loaded = _from_files(request, scratch, only) if suite is None else _from_value(request, suite, only)
    if loaded.request.suite_defaults is None:
        started = loaded.request.model_copy(update={"suite_defaults": loaded.suite.new_run_defaults})
        loaded = replace(loaded, request=started)
    if file := loaded.settings.shared_gpu_task_file:
        loaded = replace(loaded, settings=_with_shared_tasks(loaded.settings, file))
    if comparison := loaded.settings.compare:
        tasks = tuple(compared_as(task, comparison) for task in loaded.suite.tasks)
        return replace(loaded, suite=loaded.suite.model_copy(update={"tasks": tasks}))
    return loaded


def load_suite(path: str, flags: Mapping[str, Any]) -> Suite:
    """Read a suite whose tasks can be run many times, and alone, without being read again."""
    request = make_request(path if is_url(path) else Path(path).expanduser().absolute(), flags)
    if request.experiment_file:
        raise BadInput(f"{path}: is an experiment. Give it to `run`, or give `load_suite` the suite's folder.")
    scratch = Path(tempfile.mkdtemp(prefix="proctor-suite-")).resolve()
    try:
        loaded = load(request, scratch)
        loaded.layers[1].refuse_unknown({"suite", "format", *_FILTER_KEYS, *loaded.format_keys})
        chosen = loaded.chosen()
    except BaseException:
        remove_tree(scratch)
        raise
    empty = loaded.suite.model_copy(update={"tasks": ()})
    origin = Origin(request.flags, loaded.format_keys, empty, scratch, loaded.request.revisions)
    weakref.finalize(origin, remove_tree, scratch)
    return loaded.suite.model_copy(update={"tasks": tuple(t.model_copy(update={"origin": origin}) for t in chosen)})


def suite_of(task: Task) -> Suite:
    """Return a suite of one task, with the defaults of the suite that it was loaded from."""
    empty = task.origin.suite if task.origin else Suite(name="python", format="python", tasks=())
    return empty.model_copy(update={"tasks": (task,)})


def filtered(suite: Suite, file: Layer, flags: Layer | None = None) -> list[Task]:
    """Return the tasks that pass the filters in these layers."""
    wanted = _filter_in(file, flags)
    try:
        return wanted.apply(suite.tasks)
    except BadInput as error:
        raise (error if flags and flags.values.keys() & _FILTER_KEYS else file.error(error)) from None


def compared_as(task: Task, comparison: FileComparison) -> Task:
    """Return the task with another way of comparing files."""

    def changed(spec: GraderSpec) -> GraderSpec:
        return GraderSpec.model_validate(spec.model_dump() | {"compare": comparison}) if compares_files(spec) else spec

    steps = tuple(step.model_copy(update={"graders": tuple(map(changed, step.graders))}) for step in task.steps)
    return task.model_copy(update={"steps": steps})


def _with_shared_tasks(settings: RunSettings, file: Path) -> RunSettings:
    from proctor.suites.naturebench.listings import task_set

    if not settings.shared_gpus:
        raise BadInput(f"{file}: lists the tasks that share a GPU, and none is named. Set shared_gpus.")
    globs = settings.shared_gpu_tasks if "shared_gpu_tasks" in settings.model_fields_set else ()
    return settings.model_copy(update={"shared_gpu_tasks": (*globs, *map(glob.escape, task_set(file)))})


def _from_files(request: RunRequest, scratch: Path, only: Collection[str] | None) -> LoadedSuite:
    layers = layers_of(request)
    settings = merge(RunSettings, layers)
    if settings.suite is None and request.experiment_file:
        raise layers[0].error('names no suite. Add a line such as suite = "path/to/tasks".')
    if settings.suite is None:
        raise BadInput("the run's tasks were built in Python, so give them again: proctor.load(RUN).resume(suite=...).")
    request = fetching.pinned(request)
    path, notes = fetching.local_copy(request) or (settings.suite, ())
    settings = settings.model_copy(update={"suite": path})
    reader = open_suite(path, scratch, settings.format)
    format_keys = frozenset(reader.Options.model_fields)
    reader.needs_labels = any(_filters_by_label(dict(layer.values)) for layer in layers)
    if only is None:
        reader.wants = _filter_in(*(layer.without(format_keys) for layer in layers)).matcher()
    else:
        reader.wants, reader.held = lambda task: task.id in only, only
    started = request.suite_defaults
    defaults = dict(reader.new_run_options) if started is None else started.get(_READER, {})
    # `--task` narrows a format's own task set. Only over a config.yaml does it replace the set, as its launcher's does.
    given = _with_one_listing(*layers) if request.is_from_config else layers
    suite = reader.load(merge(reader.Options, [Layer(defaults), *given]))
    new_run_defaults = suite.new_run_defaults | ({_READER: defaults} if defaults else {})
    suite = suite.model_copy(update={"notes": (*notes, *suite.notes), "new_run_defaults": new_run_defaults})
    return LoadedSuite(request, settings, suite, layers, format_keys, only)


def _from_value(request: RunRequest, suite: Suite, only: Collection[str] | None) -> LoadedSuite:
    """Apply a request to a loaded suite. The request gains the settings that `resume` needs to read it again."""
    refuse_repeated_ids(suite)
    origin = suite.tasks[0].origin if suite.tasks else None
    if any(task.origin is not origin for task in suite.tasks):
        origin = None
    read_with, format_keys = (dict(origin.flags), origin.format_keys - _FILTER_KEYS) if origin else ({}, frozenset())
    if only is not None:
        # The stored filters were applied when the run began.
        experiment, flags = (layer.without(_FILTER_KEYS) for layer in layers_of(request))
        return LoadedSuite(
            request, merge(RunSettings, [experiment, flags]), suite, (experiment, flags), format_keys, only
        )
    for key in request.flags.keys() & {"suite", "format", *format_keys}:
        if request.flags[key] != read_with.get(key):
            raise BadInput(f"{key!r} decides how the suite is read, and it is loaded already. Give it to `load_suite`.")
    revisions = origin.revisions if origin else request.revisions
    stored = request.model_copy(update={"flags": read_with | request.flags, "revisions": revisions})
    experiment, flags = layers_of(stored)
    layers = experiment, flags.without(_FILTER_KEYS - request.flags.keys())
    return LoadedSuite(stored, merge(RunSettings, layers), suite, layers, format_keys)


def _filters_by_label(settings: object) -> bool:
    """Say whether tags or dates choose tasks, for the run or for any variant or level."""
    if isinstance(settings, dict):
        return bool(settings.keys() & {"tags", "since"}) or _filters_by_label([*settings.values()])
    return isinstance(settings, list) and any(map(_filters_by_label, settings))


def _filter_in(file: Layer, flags: Layer | None = None) -> TaskFilter:
    return merge(TaskFilter, _with_one_listing(file, flags) if flags else [file])


def _with_one_listing(file: Layer, flags: Layer) -> list[Layer]:
    """Let a flag for either key that lists tasks replace the file's list, and never add to it."""
    return [file.without(_LISTING_KEYS) if flags.values.keys() & _LISTING_KEYS else file, flags]
