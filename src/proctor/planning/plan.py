"""Making a plan from loaded settings and tasks. Every kind of bad input is found here, before anything is spent."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from proctor import sandboxes
from proctor.agents import AGENTS, agent_for
from proctor.analysis.sequential import refuse_without_pairs
from proctor.core.errors import BadInput
from proctor.core.machine import MachineSettings
from proctor.core.manifest import FORMAT_VERSION, Checkout, Manifest, PlannedTask, PlannedVariant, RunRequest
from proctor.core.task import Suite, Task
from proctor.core.text import some, storable
from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.core.values import now
from proctor.core.variant import Variant
from proctor.core.version import VERSION
from proctor.gateway import providers, simulated
from proctor.graders import checked_graders, grader_for, prettier
from proctor.planning import variants as variant_settings
from proctor.planning.customizations import refuse_given_answers
from proctor.planning.factors import overridden_factors
from proctor.planning.loading import LoadedSuite, filtered
from proctor.planning.refusals import tasks_to_leave_out
from proctor.planning.replay import refuse_uncovered
from proctor.planning.settings import RunSettings
from proctor.planning.tries import refuse_impossible_tries
from proctor.planning.variants import Resolved
from proctor.store import hashes
from proctor.store.directory import RunDirectory
from proctor.suites import batches
from proctor.suites.filters import TaskFilter

MAX_TRIALS = 1_000_000
_PROMPT_CHARACTERS = 1000
_NAMED_FILES = 20

VariantTasks = tuple[Variant, Sequence[Task]]
"""A variant, and the tasks that it takes."""


@dataclass(frozen=True)
class Plan:
    """The trials to run, with the tasks and settings that they need."""

    manifest: Manifest
    settings: RunSettings
    tasks: Mapping[str, Task]
    lacks: tuple[str, ...] = ()
    """Why no real model may run the suite."""
    machines: Mapping[str, MachineSettings] = field(default_factory=dict)
    """By task, in a run of several requests, as each may have listed other GPUs."""

    def machine_for(self, task: str) -> MachineSettings:
        return self.machines.get(task, self.settings)

    def with_problems(self, problems: Mapping[str, str]) -> "Plan":
        """Return the plan in which these tasks cannot run, each for its reason."""
        marked = {name: self.tasks[name].model_copy(update={"problem": why}) for name, why in problems.items()}
        planned = tuple(planned_task(marked[task.id]) if task.id in marked else task for task in self.manifest.tasks)
        return replace(
            self, manifest=self.manifest.model_copy(update={"tasks": planned}), tasks={**self.tasks, **marked}
        )


class Planner:
    """Makes the plans of one run. It tests each sandbox once."""

    def __init__(self, run_id: str, scratch: Path) -> None:
        self.run_id = run_id
        self.scratch = scratch
        self._choose_sandbox = cache(sandboxes.choose)

    def plan(
        self, loaded: LoadedSuite, variants: Sequence[Resolved] | None = None, drawn: batches.Batches | None = None
    ) -> Plan:
        """Plan each variant on its tasks. `drawn` holds the batches of a run that has begun."""
        chosen = {task.id for task in loaded.chosen()}
        variants = variants or resolve_variants(loaded)
        taken = [(item, item.tasks_among(filtered(loaded.suite, item.table), chosen)) for item in variants]
        # The user never asked for a variant of the suite's own that the filters leave idle.
        variants = [item for item, tasks in taken if tasks or not item.tag]
        assigned = [(item.variant, tasks) for item, tasks in taken if tasks or not item.tag]
        if loaded.only is None:
            left_out = tasks_to_leave_out(loaded, assigned)
            loaded = replace(loaded, request=loaded.request.model_copy(update={"left_out": left_out}))
            assigned = [(variant, [t for t in tasks if t.id not in left_out]) for variant, tasks in assigned]
        if loaded.settings.batch and loaded.suite.variants:
            raise BadInput("each of a skill's cases needs a conversation of its own. Leave --batch out.")
        if loaded.settings.batch:
            plan = self._in_batches(loaded, assigned, drawn)
        else:
            plan = self.assemble(loaded.request, loaded.settings, loaded.suite, assigned)
        plan = _with_levels(plan, variants, loaded)
        refuse_without_pairs(plan.manifest)
        _refuse_installed_out(plan)
        refuse_uncovered(plan.manifest, list(plan.tasks.values()))
        return plan

    def assemble(
        self, request: RunRequest, settings: RunSettings, suite: Suite, assigned: Sequence[VariantTasks]
    ) -> Plan:
        """Make a plan from values that are already resolved."""
        used = {task.id for _, own_tasks in assigned for task in own_tasks}
        tasks = with_graders((task for task in suite.tasks if task.id in used), settings)
        trials = sum(task.repeats or settings.repeats for _, own_tasks in assigned for task in own_tasks)
        if not 0 < trials <= MAX_TRIALS:
            raise BadInput(f"these filters and repeats plan {trials:,} trials, and a run holds 1 to {MAX_TRIALS:,}.")
        if empty := next((task for task in tasks if not task.steps), None):
            raise BadInput(f"task {empty.id}: has no step. Give it one, with a prompt and a grader.")
        planned = tuple(_planned_variant(variant, own_tasks, len(tasks), settings) for variant, own_tasks in assigned)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            id=self.run_id,
            created=now(),
            versions={"proctor": VERSION, "python": platform.python_version(), "system": platform.system()},
            checkout=Checkout(),
            order=request,
            suite=suite.name,
            suite_format=suite.format,
            sandbox=self.sandbox_for(settings.sandbox, tasks, [variant for variant, _ in assigned]),
            seed=settings.seed,
            repeats=settings.repeats,
            variants=planned,
            tasks=tuple(map(planned_task, tasks)),
            notes=(*request.notes, *suite.notes, *_task_notes(tasks)),
        )
        return Plan(manifest, settings, {task.id: task for task in tasks}, suite.lacks)

    def sandbox_for(self, wanted: str, tasks: Sequence[Task], variants: Sequence[Variant]) -> str | None:
        """Choose the sandbox, or None when no trial starts a process. On the way, each grader checks its task."""
        needed = [_starts_processes(task) for task in tasks]
        if wanted != "auto":
            sandboxes.SANDBOXES.load(wanted)
        if not any(needed) and not any(agent_for(variant).starts_processes for variant in variants):
            return None
        return self._choose_sandbox(wanted, needs_image=any(task.environment.image for task in tasks))

    def _in_batches(self, loaded: LoadedSuite, assigned: Sequence[VariantTasks], drawn: batches.Batches | None) -> Plan:
        ids = [{task.id for task in own_tasks} for _, own_tasks in assigned]
        takers = {task.id: tuple(task.id in own_ids for own_ids in ids) for task in loaded.suite.tasks}
        tasks = [task for task in loaded.suite.tasks if any(takers[task.id])]
        if drawn is None:
            drawn = batches.draw(tasks, loaded.settings.seed, takers)
        joined = batches.join(tasks, drawn, self.scratch)
        takers |= {name: takers[members[0]] for name, members in drawn.items() if members[0] in takers}
        assigned = [(variant, [t for t in joined if takers[t.id][n]]) for n, (variant, _) in enumerate(assigned)]
        suite = loaded.suite.model_copy(update={"tasks": tuple(joined)})
        plan = self.assemble(loaded.request, loaded.settings, suite, assigned)
        return replace(plan, manifest=plan.manifest.model_copy(update={"batches": dict(drawn)}))


def resolve_variants(loaded: LoadedSuite, *, finds_programs: bool = True) -> list[Resolved]:
    """Return the variants that the settings give, and refuse any key that nothing uses."""
    try:
        resolved = variant_settings.resolve(
            loaded.settings, loaded.suite, *loaded.layers, loaded.request, finds_programs=finds_programs
        )
    except BadInput:
        # A mistyped key, such as `modle`, is the cause of whatever then seems to be missing.
        for layer in loaded.layers:
            layer.refuse_unknown(_known_keys(loaded, AGENTS.names()))
        raise
    _refuse_unknown_keys(loaded, [item.variant for item in resolved])
    return resolved


def _with_levels(plan: Plan, variants: Sequence[Resolved], loaded: LoadedSuite) -> Plan:
    pairs = zip(plan.manifest.variants, variants, strict=True)
    planned = tuple(own.model_copy(update={"levels": dict(item.levels)}) for own, item in pairs)
    notes = (*plan.manifest.notes, *overridden_factors(loaded.settings, loaded.layers[1]))
    return replace(plan, manifest=plan.manifest.model_copy(update={"variants": planned, "notes": notes}))


def with_graders(tasks: Iterable[Task], settings: RunSettings) -> list[Task]:
    """Add the experiment's graders to each task. They go to its last step, which has all the work before it."""
    for number, spec in enumerate(settings.grade, 1):
        try:
            grader_for(spec)
        except BadInput as error:
            raise BadInput(f"the experiment's [[grade]] number {number}: {error}") from None

    def extended(task: Task) -> Task:
        last = [step.model_copy(update={"graders": (*step.graders, *settings.grade)}) for step in task.steps[-1:]]
        return task.model_copy(update={"steps": (*task.steps[:-1], *last)})

    return [extended(task) if settings.grade else task for task in tasks]


def planned_task(task: Task) -> PlannedTask:
    return PlannedTask(
        id=task.id,
        hash=hashes.content_hash(task),
        given_hash=hashes.given_hash(task),
        prompt=task.steps[0].prompt[:_PROMPT_CHARACTERS],
        files=tuple(map(storable, sorted(task.reference_paths())[:_NAMED_FILES])),
        tier=task.tier,
        tags=task.tags,
        metadata=task.metadata,
        parts=hashes.part_hashes(task),
        checks=hashes.check_hashes(task),
        repeats=task.repeats,
        members=tuple(map(planned_task, task.members)),
        problem=task.problem,
        grading=task.grading,
    )


def _task_notes(tasks: Iterable[Task]) -> list[str]:
    """Return each note once, with the tasks that have it."""
    noted = defaultdict(list)
    for task in (member for whole in tasks for member in whole.unbatched):
        for note in task.notes:
            noted[note].append(task.id)
    return [f"{note} ({some(ids)})" for note, ids in noted.items()]


def _starts_processes(task: Task) -> bool:
    """Say whether a task needs a sandbox whatever the agent does, and raise for a step that cannot be graded."""
    if task.problem:
        return False
    environment = task.environment
    needed = bool(environment.image or environment.prepare or environment.set_up or environment.health)
    try:
        for step in task.steps:
            needed |= bool(step.set_up or step.health or (step.solution and not step.expected))
            needed |= any(grader.runs_in(step) != "stored_work" for grader in checked_graders(step))
    except BadInput as error:
        where = f"{task.graders_file}: " if task.graders_file else ""
        raise BadInput(f"{where}task {task.id}: {error}") from None
    return needed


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
    trees = {item.source for install in installs for item in install}
    trees.update(tree for planned in plan.manifest.variants for tree in planned.variant.customization_files)
    for tree in (tree for tree in trees if out.is_relative_to(tree.root)):
        root, inner = tree.root, out.relative_to(tree.root)
        if DEFAULT_RUNS_FOLDER not in inner.parts and not tree.leaves_out(inner.as_posix()):
            raise BadInput(f"{out}: lies inside {root}, which is installed for the agent. Choose another --out.")


def _planned_variant(variant: Variant, tasks: Sequence[Task], all_tasks: int, settings: RunSettings) -> PlannedVariant:
    agent = agent_for(variant)
    for task in (task for task in tasks if not task.problem):
        agent.check(task)
    refuse_given_answers(variant, tasks)
    refuse_impossible_tries(agent, tasks)
    if variant.require_edit and not any(tool.kind == "edit" for tool in agent.profile.tools.values()):
        raise BadInput(f"variant {variant.name}: requires an edit call, but has no edit tool. Add one.")
    if variant.auto_format:
        _check_auto_format(tasks)
    for model in variant.models:
        if model.simulated:
            simulated.check(model, agent.profile, tasks)
        else:
            providers.connect(model.provider, settings.providers)
    own_tasks = None if len(tasks) == all_tasks else tuple(task.id for task in tasks)
    return PlannedVariant(variant=variant, profile=agent.profile, tasks=own_tasks)


def _check_auto_format(tasks: Sequence[Task]) -> None:
    """Refuse where the formatting itself would fail a task."""
    for task in tasks:
        specs = (spec for step in task.steps for spec in step.required_graders)
        if not all(spec.type == "files" and spec.settings.get("compare") == "prettier" for spec in specs):
            raise BadInput(
                f"auto_format needs files to be compared after Prettier, unlike those of task {task.id}. "
                "Add --compare prettier, or leave it out."
            )
    if not prettier.find():
        raise BadInput("auto_format needs Prettier. Run `proctor install prettier`.")


def _known_keys(loaded: LoadedSuite, agents: Iterable[str]) -> set[str]:
    known = {*RunSettings.model_fields, *TaskFilter.model_fields, *variant_settings.VARIANT_KEYS, *loaded.format_keys}
    return known | {key for name in agents for key in AGENTS.load(name).Options.model_fields}


def _refuse_unknown_keys(loaded: LoadedSuite, variants: Sequence[Variant]) -> None:
    experiment, flags = loaded.layers
    known = _known_keys(loaded, (variant.agent for variant in variants))
    variant_settings.refuse_unknown(flags, known)
    if "agent" in flags.values or loaded.settings.variant:
        known = _known_keys(loaded, AGENTS.names())
    variant_settings.refuse_unknown(experiment, known)
    is_narrowed = bool({"model", "agent"} & flags.values.keys() or loaded.settings.variant)
    used = {model.ref for variant in variants for model in variant.models}
    reflecting = {layer.values.get("reflect_model") for layer in loaded.layers}
    for ref in loaded.settings.models.keys() - used - reflecting if not is_narrowed else ():
        raise experiment.error(
            f"[models] has settings for {ref!r}, which no variant uses. Check its spelling. "
            "If it is for `proctor optimize`, name it as `reflect_model`."
        )
