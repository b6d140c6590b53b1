"""NatureBench's task packages, with its defaults."""

from pathlib import Path

from pydantic import Field

from proctor.core.errors import BadInput
from proctor.core.task import Suite, Task
from proctor.core.values import UserPath
from proctor.scored.mapping import EnvironmentMapping, read_mapping
from proctor.suites.base import Reader
from proctor.suites.naturebench.images import ImageOptions, copy_notes, environment_for
from proctor.suites.naturebench.packages import Package, PackageOptions, holds_packages, read_packages, unusable


class NatureBenchOptions(PackageOptions, ImageOptions):
    eval_env_mapping: UserPath | None = None
    """NatureBench's file of evaluator environments, for tasks that get none from another key."""
    continuations: int = Field(default=0, ge=0)
    """How often an agent that stops with time left is sent back to work."""


class NatureBenchReader(Reader):
    Options = NatureBenchOptions

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return holds_packages(root)

    def read(self, options: NatureBenchOptions) -> Suite:
        is_mapped = not (options.evaluator_python or options.evaluator_image)
        mapping = read_mapping(options.eval_env_mapping) if options.eval_env_mapping and is_mapped else None
        packages = read_packages(self.root, options, self.wants, self.held)
        tasks = tuple(_task(package, options, mapping) for package in packages)
        if not self.held and tasks and all(task.problem for task in tasks):
            raise BadInput("\n".join(dict.fromkeys(str(task.problem) for task in tasks)))
        return Suite(
            name=self.name,
            format="naturebench",
            tasks=tasks,
            agent_defaults={"builtin": {"tools": "read,ls,replace,write,bash", "max_turns": None}},
            counts_unusable=True,
        )


def _task(package: Package, options: NatureBenchOptions, mapping: EnvironmentMapping | None) -> Task:
    task, scoring = package
    if scoring is None:
        return task
    if mapping and not (scoring.interpreter or scoring.image):
        routed = mapping.of(task.id)
        scoring = scoring.model_copy(update={"interpreter": routed.python, "image": routed.image})
    try:
        environment, notes = environment_for(scoring, options, task.environment), copy_notes(scoring, options)
    except (BadInput, OSError) as error:
        return unusable(task, error)
    warnings = (*scoring.warnings, *(f"{task.id}: {note}" for note in notes))
    scoring = scoring.model_copy(update={"continuations": options.continuations, "warnings": warnings})
    return task.model_copy(update={"extension": scoring, "environment": environment, "notes": notes})
