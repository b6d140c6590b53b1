"""From an order to a plan. Every kind of bad input is found here, before anything is spent."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from proctor import sandboxes
from proctor.agents import AGENTS, agent_for
from proctor.analysis.sequential import refuse_without_pairs
from proctor.checks.evident import is_evidently_sound
from proctor.core.errors import BadInput
from proctor.core.lean import lean
from proctor.core.manifest import FORMAT_VERSION, Checkout, Manifest, PlannedTask, PlannedVariant, RunRequest
from proctor.core.task import FileComparison, GraderSpec, Suite, Task
from proctor.core.text import storable
from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.core.values import now
from proctor.core.variant import Variant
from proctor.core.version import VERSION
from proctor.gateway import prices, providers, simulated
from proctor.graders import grader_for
from proctor.planning import variants as variant_settings
from proctor.planning.replay import refuse_uncovered
from proctor.planning.settings import Layer, RunSettings, layers_of, merge
from proctor.store.directory import RunDirectory
from proctor.suites import batches, open_suite
from proctor.suites.filters import TaskFilter

MAX_TRIALS = 1_000_000
_PROMPT_CHARACTERS = 1000
_NAMED_FILES = 20
_LISTING_KEYS = frozenset({"tasks", "task_set"})

VariantTasks = tuple[Variant, Sequence[Task]]
"""A variant, and the tasks that it takes."""


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    settings: RunSettings
    tasks: Mapping[str, Task]
    lacks: tuple[str, ...] = ()
    sound: frozenset[str] = frozenset()
    """The tasks that the precheck need not try."""


@dataclass(frozen=True)
class LoadedSuite:
    """An order's settings, and the whole suite that they name."""

    settings: RunSettings
    suite: Suite
    layers: tuple[Layer, Layer]
    format_keys: frozenset[str]

    def chosen(self) -> list[Task]:
        """The tasks that pass the filters of the whole run. A format may have its own kind of task set."""
        return _chosen(self.suite, *(layer.without(self.format_keys) for layer in self.layers))


def read(request: RunRequest, scratch: Path) -> LoadedSuite:
    layers = layers_of(request)
    settings = merge(RunSettings, layers)
    if settings.suite is None:
        raise layers[0].error('names no suite. Add a line such as suite = "path/to/tasks".')
    reader = open_suite(settings.suite, scratch, settings.format)
    suite = reader.load(merge(reader.Options, layers))
    if settings.compare:
        suite = suite.model_copy(update={"tasks": tuple(compared_as(t, settings.compare) for t in suite.tasks)})
    return LoadedSuite(settings, suite, layers, frozenset(reader.Options.model_fields))


def make(request: RunRequest, run_id: str, scratch: Path, drawn: batches.Batches | None = None) -> Plan:
    """`drawn` holds the batches of a run that has begun."""
    plan = _planned(request, run_id, scratch, drawn)
    refuse_without_pairs(plan.manifest)
    _refuse_installed_out(plan)
    refuse_uncovered(plan.manifest, list(plan.tasks.values()))
    return plan


def _planned(request: RunRequest, run_id: str, scratch: Path, drawn: batches.Batches | None) -> Plan:
    loaded = read(request, scratch)
    try:
        resolved = variant_settings.resolve(loaded.settings, loaded.suite, *loaded.layers)
    except BadInput:
        # A mistyped key, such as `modle`, is the cause of whatever then seems to be missing.
        for layer in loaded.layers:
            layer.refuse_unknown(_known_keys(loaded, AGENTS.names()))
        raise
    _refuse_unknown_keys(loaded, [item.variant for item in resolved])
    chosen = {task.id for task in loaded.chosen()}
    assigned = [(item.variant, [t for t in _chosen(loaded.suite, item.table) if t.id in chosen]) for item in resolved]
    if not loaded.settings.batch:
        return assemble(request, run_id, loaded.settings, loaded.suite, assigned)
    ids = [{task.id for task in own_tasks} for _, own_tasks in assigned]
    takers = {task.id: tuple(task.id in own_tasks for own_tasks in ids) for task in loaded.suite.tasks}
    tasks = [task for task in loaded.suite.tasks if any(takers[task.id])]
    if drawn is None:
        drawn = batches.draw(tasks, loaded.settings.seed, takers)
    joined = batches.join(tasks, drawn, scratch)
    takers |= {name: takers[members[0]] for name, members in drawn.items() if members[0] in takers}
    assigned = [(variant, [task for task in joined if takers[task.id][n]]) for n, (variant, _) in enumerate(assigned)]
    plan = assemble(
        request, run_id, loaded.settings, loaded.suite.model_copy(update={"tasks": tuple(joined)}), assigned
    )
    return replace(plan, manifest=plan.manifest.model_copy(update={"batches": dict(drawn)}))


def assemble(
    request: RunRequest, run_id: str, settings: RunSettings, suite: Suite, assigned: Sequence[VariantTasks]
) -> Plan:
    used = {task.id for _, own_tasks in assigned for task in own_tasks}
    tasks = [task for task in suite.tasks if task.id in used]
    trials = settings.repeats * sum(len(own_tasks) for _, own_tasks in assigned)
    if not 0 < trials <= MAX_TRIALS:
        raise BadInput(f"these filters and repeats plan {trials:,} trials, and a run holds 1 to {MAX_TRIALS:,}.")
    planned = tuple(_planned_variant(variant, own_tasks, len(tasks), settings) for variant, own_tasks in assigned)
    # One pass, as both read a task's reference and only the latest few stay cached.
    surveyed = [(lean(planned_task(task)), is_evidently_sound(task)) for task in tasks]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        id=run_id,
        created=now(),
        versions={"proctor": VERSION, "python": platform.python_version(), "system": platform.system()},
        checkout=Checkout(),
        order=request,
        suite=suite.name,
        suite_format=suite.format,
        sandbox=sandbox_for(settings.sandbox, tasks, [variant for variant, _ in assigned]),
        seed=settings.seed,
        repeats=settings.repeats,
        variants=planned,
        tasks=tuple(task for task, _ in surveyed),
    )
    sound = frozenset(task.id for task, is_sound in surveyed if is_sound)
    return Plan(manifest, settings, {task.id: task for task in tasks}, suite.lacks, sound)


def planned_task(task: Task) -> PlannedTask:
    changed = {change.path for step in range(len(task.steps)) for change in task.reference(step) or ()}
    return PlannedTask(
        id=task.id,
        hash=task.content_hash(),
        given_hash=task.given_hash(),
        prompt=task.steps[0].prompt[:_PROMPT_CHARACTERS],
        files=tuple(map(storable, sorted(changed)[:_NAMED_FILES])),
        tier=task.tier,
        tags=task.tags,
        metadata=task.metadata,
    )


def sandbox_for(wanted: str, tasks: Sequence[Task], variants: Sequence[Variant]) -> str | None:
    """None when no trial starts a process. On the way, each grader checks its task."""
    needs_image = any(task.environment.image for task in tasks)
    needed = needs_image or any(agent_for(variant).starts_processes for variant in variants)
    for task in tasks:
        try:
            for step in task.steps:
                for grader in map(grader_for, step.graders):
                    grader.check(step)
                    needed |= grader.starts_processes
        except BadInput as error:
            where = f"{task.graders_file}: " if task.graders_file else ""
            raise BadInput(f"{where}task {task.id}: {error}") from None
    if wanted != "auto":
        sandboxes.SANDBOXES.load(wanted)
    return sandboxes.choose(wanted, needs_image=needs_image) if needed else None


def check_out(settings: RunSettings) -> None:
    out, suite = settings.out, settings.suite
    if out is None:
        return
    if suite and out.is_relative_to(suite) and not out.is_relative_to(suite / DEFAULT_RUNS_FOLDER):
        raise BadInput(f"{out}: lies inside the suite, where it would pass for a task. Choose another --out.")
    RunDirectory(out).check_vacant()


def _refuse_installed_out(plan: Plan) -> None:
    if (out := plan.settings.out) is None:
        return
    installs = [task.install for task in plan.tasks.values()] + [p.variant.install for p in plan.manifest.variants]
    for root in {item.source.root for install in installs for item in install}:
        if out.is_relative_to(root) and DEFAULT_RUNS_FOLDER not in out.relative_to(root).parts:
            raise BadInput(f"{out}: lies inside {root}, which is installed for the agent. Choose another --out.")


def _chosen(suite: Suite, file: Layer, flags: Layer | None = None) -> list[Task]:
    given = flags.values.keys() & TaskFilter.model_fields if flags else set()
    # Both keys list tasks, so a flag for either replaces the file's list, and never adds to it.
    if given & _LISTING_KEYS:
        file = file.without(_LISTING_KEYS)
    wanted = merge(TaskFilter, [file, flags] if flags else [file])
    try:
        return wanted.apply(suite.tasks)
    except BadInput as error:
        raise (error if given else file.error(error)) from None


def _planned_variant(variant: Variant, tasks: Sequence[Task], all_tasks: int, settings: RunSettings) -> PlannedVariant:
    agent = agent_for(variant)
    for task in tasks:
        agent.check(task)
    if variant.require_edit and not any(tool.kind == "edit" for tool in agent.profile.tools.values()):
        raise BadInput(f"variant {variant.name}: requires an edit call, but has no edit tool. Add one.")
    for model in variant.models:
        if model.simulated:
            simulated.check(model, agent.profile, tasks)
        else:
            providers.connect(model.provider, settings.providers)
        if (settings.max_cost or variant.max_trial_cost) and not (variant.replay or prices.is_priced(model)):
            raise BadInput(
                f"{model.ref} has no known price, so a cost cap cannot be kept. Give dollars per million "
                "tokens: --set 'price={input=1.0, output=4.0}'."
            )
    own_tasks = None if len(tasks) == all_tasks else tuple(task.id for task in tasks)
    return PlannedVariant(variant=variant, profile=agent.profile, tasks=own_tasks)


def _known_keys(loaded: LoadedSuite, agents: Iterable[str]) -> set[str]:
    known = {*RunSettings.model_fields, *TaskFilter.model_fields, *variant_settings.VARIANT_KEYS, *loaded.format_keys}
    return known | {key for name in agents for key in AGENTS.load(name).Options.model_fields}


def _refuse_unknown_keys(loaded: LoadedSuite, variants: Sequence[Variant]) -> None:
    experiment, flags = loaded.layers
    known = _known_keys(loaded, (variant.agent for variant in variants))
    variant_settings.refuse_unknown(flags, known)
    if "agent" in flags.values:
        known = _known_keys(loaded, AGENTS.names())
    variant_settings.refuse_unknown(experiment, known)
    used = {model.ref for variant in variants for model in variant.models}
    for ref in loaded.settings.models.keys() - used if not {"model", "agent"} & flags.values.keys() else ():
        raise experiment.error(f"[models] has settings for {ref!r}, which no variant uses. Check its spelling.")


def compared_as(task: Task, comparison: FileComparison) -> Task:
    def changed(spec: GraderSpec) -> GraderSpec:
        return GraderSpec.model_validate(spec.model_dump() | {"compare": comparison}) if spec.type == "files" else spec

    steps = tuple(step.model_copy(update={"graders": tuple(map(changed, step.graders))}) for step in task.steps)
    return task.model_copy(update={"steps": steps})
