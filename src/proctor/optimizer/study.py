"""Planning an optimization: its variant, target, tasks and splits. Bad input is found before anything is spent."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count as counting
from pathlib import Path
from typing import Any

from proctor.core import skill_evals
from proctor.core.customizations import SKILL_FILE
from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.task import Origin, Suite, Task
from proctor.core.text import count, some
from proctor.core.userfiles import matching, read_text, unknown
from proctor.core.values import Json
from proctor.gateway import prices
from proctor.optimizer import objectives
from proctor.optimizer.markdown import Section, sections
from proctor.optimizer.results import Splits
from proctor.optimizer.settings import OptimizeSettings
from proctor.optimizer.targets import Target, Use, digest, use_of
from proctor.planning.customizations import CustomizationSettings
from proctor.planning.loading import LoadedSuite, load
from proctor.planning.plan import Plan, Planner, resolve_variants
from proctor.planning.settings import merge
from proctor.planning.variants import Resolved
from proctor.suites.filters import TaskFilter

TASKS_PER_ROUND = 4
_DEFAULT_ROUNDS = 10
_LEAST_GROWTH = 2000
_LONGEST_DESCRIPTION = 1024
"""The longest description of a skill that agents accept, in characters."""


@dataclass(frozen=True)
class Study:
    """All that is fixed before the first trial."""

    settings: OptimizeSettings
    plan: Plan
    """The plan of the original text on all the tasks."""
    suite: Suite
    target: Target
    splits: Splits
    sections: Sequence[Section]
    table: Mapping[str, Any]
    """The variant's own settings, without the target's."""
    flags: Mapping[str, Any]
    notes: Sequence[str]

    def trials_on(self, tasks: Sequence[str]) -> int:
        return sum(self.plan.tasks[task].repeats or self.plan.settings.repeats for task in tasks)

    @property
    def test_trials(self) -> int:
        return self.trials_on(self.splits.test) * (1 + (len(self.sections) or 1))

    def trials_for(self, rounds: int) -> int:
        """Return the most trials that the test and a search of so many rounds take."""
        validation = self.trials_on(self.splits.validation)
        most_repeated = sorted(self.splits.train, key=lambda task: self.trials_on([task]))[-TASKS_PER_ROUND:]
        return self.test_trials + validation + rounds * (2 * self.trials_on(most_repeated) + validation)

    @property
    def default_max_trials(self) -> int:
        return self.trials_for(_DEFAULT_ROUNDS)

    @property
    def max_length(self) -> int:
        length = len(self.target.text)
        if self.target.part == "description":
            return self.settings.max_length or max(length, _LONGEST_DESCRIPTION)
        return self.settings.max_length or length + max(length // 2, _LEAST_GROWTH)

    @property
    def identity(self) -> Json:
        """Return what must stay the same for stored trials to be used again."""
        manifest = self.plan.manifest
        variant = manifest.variants[0].variant.model_dump_json(context={"by_content": True}, exclude={"name"})
        return {
            "target": [digest(self.target.whole), self.target.part],
            "variant": digest(variant),
            "tasks": {task.id: [task.hash, task.checks] for task in manifest.tasks},
            "seed": manifest.seed,
            "repeats": manifest.repeats,
            "max_length": self.max_length,
            **self.settings.model_dump(include={"objective", "max_loss", "sections"}),
        }


def plan_study(request: RunRequest, file: Path, settings: OptimizeSettings, planner: Planner) -> Study:
    file = file / SKILL_FILE if (file / SKILL_FILE).is_file() else file
    read_text(file)
    loaded = load(request, planner.scratch)
    for key in (key for key in ("until_decided", "batch", "replay") if getattr(loaded.settings, key)):
        raise BadInput(f"`{key}` cannot be used with `optimize`, which plans each trial itself. Leave it out.")
    item, use = _user_of(file, loaded, settings)
    target = Target.read(file, use, settings.part)
    plan, notes = _plan(loaded, item, target, settings, planner)
    parts = sections(target.text) if settings.sections else []
    if settings.sections and len(parts) < 2:
        raise BadInput(
            f"{file}: has fewer than two sections or paragraphs. "
            "Use `proctor run` to compare variants with and without it."
        )
    splits = _split(list(plan.tasks), loaded.settings.seed, only_test=settings.sections)
    _refuse_too_few(len(plan.tasks), len(parts) or 1, settings)
    notes += _notes(plan, target, splits, len(parts) or 1, settings)
    variant, unwanted = item.variant, {use.key, "name", "factors", *TaskFilter.model_fields}
    table = {key: value for key, value in item.table.values.items() if key not in unwanted}
    flags = {key: value for key, value in request.flags.items() if key.partition(".")[0] not in unwanted}
    pinned: Json = {
        "agent": variant.agent,
        "model": variant.model.ref if variant.model else None,
        "tools": None if variant.tools is None else [[*variant.tools]],
        # Either may come from the suite's own variant, which the trials do without.
        "max_turns": variant.max_turns,
        "skills": None if use.key == "skills" else [skill.files.root for skill in variant.skills] or None,
    }
    flags |= {key: value for key, value in pinned.items() if value is not None}
    flags |= {"factors": {}, "precheck": False, "require_clean": False}
    return Study(settings, plan, _suite(loaded, planner.scratch), target, splits, parts, table, flags, notes)


def _user_of(file: Path, loaded: LoadedSuite, settings: OptimizeSettings) -> tuple[Resolved, Use]:
    """Return the one variant that uses the file."""
    experiment, flags = loaded.layers
    chosen = {task.id for task in loaded.chosen()}
    users = []
    for item in resolve_variants(loaded):
        instructions = merge(CustomizationSettings, [experiment, item.table, flags]).instructions
        if (use := use_of(file.resolve(), item.variant, instructions)) and item.tasks_among(loaded.suite.tasks, chosen):
            users.append((item, use))
    if len({item.tag for item, _ in users}) > 1:
        # A skill's queries test its description, and its cases test the rest.
        wanted = skill_evals.TRIGGER_TAG if settings.part == "description" else skill_evals.CASE_TAG
        users = [(item, use) for item, use in users if item.tag == wanted]
    if not users:
        raise BadInput(
            f"{file}: no variant uses this file. Name it in `instructions`, `system_prompt_file`, `tool_descriptions` "
            "or `install`, or its folder in `skills`."
        )
    if len(users) > 1:
        names = some([repr(item.variant.name) for item, _ in users])
        raise BadInput(f"{file}: {len(users)} variants use this file ({names}). Choose one with --variant.")
    return users[0]


def _plan(
    loaded: LoadedSuite, item: Resolved, target: Target, settings: OptimizeSettings, planner: Planner
) -> tuple[Plan, list[str]]:
    """Plan the variant on the tasks that can show a change of the target. The notes name the others."""
    plan, notes = planner.plan(loaded, [item]), []
    refuse_broken({task.id: task.problem for task in plan.tasks.values() if task.problem})
    names = {name for task in plan.manifest.tasks for name in task.checks}
    if settings.check is not None and settings.check not in names:
        raise BadInput(f"objective: {unknown('check', settings.check, names)}")
    matching("grader", settings.show_output, names)
    for model in item.variant.models if settings.objective == "cost" else ():
        if not prices.is_priced(model):
            raise BadInput(f"{model.ref} has no known price, so its cost cannot be lowered. Set `price`.")
    skill = target.use.skill
    left_out = {
        "they lack the check": [t.id for t in plan.manifest.tasks if settings.check not in (None, *t.checks)],
        "they test another skill": [
            task.id for task in plan.tasks.values() if skill and skill.is_tested and task.skill != skill.name
        ],
    }
    notes += [f"Left out, as {why}: {some(ids)}." for why, ids in left_out.items() if ids]
    kept = plan.tasks.keys() - {task for ids in left_out.values() for task in ids}
    return planner.plan(replace(loaded, only=kept), [item]) if notes else plan, notes


def refuse_broken(problems: Mapping[str, str]) -> None:
    if problems:
        lines = some([f"{task}: {problem}" for task, problem in problems.items()], 20, "\n  ")
        raise BadInput(f"nothing was spent, as some tasks cannot run:\n  {lines}\nFix them, or --exclude them.")


def _split(tasks: Sequence[str], seed: int, *, only_test: bool) -> Splits:
    """Split the tasks into test, validation and train. The test alone gives the verdict, so it gets half of them."""
    drawn = sorted(tasks, key=lambda task: hashlib.sha256(f"{seed} {task}".encode()).digest())
    test = len(drawn) if only_test else len(drawn) // 2
    held_out = test + (len(drawn) - test) // 2
    return Splits(
        test=tuple(sorted(drawn[:test])),
        validation=tuple(sorted(drawn[test:held_out])),
        train=tuple(sorted(drawn[held_out:])),
    )


def _refuse_too_few(tasks: int, comparisons: int, settings: OptimizeSettings) -> None:
    in_test = next(n for n in counting(1) if objectives.can_give_verdict(n, comparisons, settings))
    if tasks < (needed := in_test if settings.sections else 2 * in_test):
        other_fix = ", or raise --max-loss" if settings.objective == "cost" else ""
        raise BadInput(
            f"too few tasks for a verdict, so nothing was spent: there are {tasks}, and it takes at least {needed}, "
            f"of which the test gets {in_test}. Add tasks, as `proctor generate --kind history` does{other_fix}."
        )


def _notes(plan: Plan, target: Target, splits: Splits, comparisons: int, settings: OptimizeSettings) -> Iterator[str]:
    tasks = len(splits.test)
    if settings.objective != "cost" and (wins := objectives.least_wins(tasks, comparisons)):
        yield (
            f"With {count(tasks, 'test task')}, a verdict needs a gap of about {math.ceil(100 * wins / tasks)} points "
            f"({wins} tasks won and none lost), and more where results are noisy."
        )
    searched = {task.given_hash for task in plan.manifest.tasks if task.id not in splits.test}
    if twins := [task.id for task in plan.manifest.tasks if task.id in splits.test and task.given_hash in searched]:
        yield f"These test tasks are copies of tasks in the search, so a gain may be overfitting: {some(twins)}."
    variant, roots = plan.manifest.variants[0].variant, [task.input.root for task in plan.tasks.values() if task.input]
    has_own = any((root / target.name).exists() for root in roots)
    if has_own and variant.repo_instructions and target.use.key == "instructions":
        yield (
            f"Tasks have their own {target.name}, which the agent may read beside every text. That hides the effect "
            "of taking words out. Set repo_instructions = false to test the text alone."
        )
    if variant.simulated:
        yield "The model is simulated, and does not read the text."
    yield from (f"Suite: {revision}." for revision in plan.manifest.revisions)
    yield from plan.manifest.notes


def _suite(loaded: LoadedSuite, scratch: Path) -> Suite:
    """Return the suite as one that is loaded, so that no later trial reads it again."""
    empty = loaded.suite.model_copy(update={"tasks": (), "variants": ()})
    flags = {k: v for k, v in loaded.request.flags.items() if k in {"suite", "format", *loaded.format_keys}}
    origin = Origin(flags, loaded.format_keys, empty, scratch, loaded.request.revisions)
    tasks: list[Task] = [task.model_copy(update={"origin": origin}) for task in loaded.suite.tasks]
    return empty.model_copy(update={"tasks": tuple(tasks)})
