"""Improving a text that a variant uses, and testing the gain on unseen tasks."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.api.runs import AnyPath, Run
from proctor.api.session import Session
from proctor.checks.precheck import Prechecks
from proctor.core.diffs import unified
from proctor.core.errors import BadInput, RunStopped
from proctor.core.extras import needs_extra
from proctor.core.records import NO_SPEND
from proctor.core.task import Suite
from proctor.core.text import count
from proctor.core.watcher import Watcher
from proctor.gateway import prices
from proctor.optimizer import final, folder, output
from proctor.optimizer.reflection import Reflection, Reflector, reflecting_model
from proctor.optimizer.results import Optimization, OptimizationPlan, Search
from proctor.optimizer.settings import OptimizeSettings
from proctor.optimizer.study import Study, plan_study, refuse_broken
from proctor.optimizer.trials import Say, Trials
from proctor.planning import checkout, readiness
from proctor.planning.lone_model import LoneModel
from proctor.planning.plan import Planner
from proctor.planning.settings import Layer, RunSettings, layers_of, make_request, merge, storable_flags
from proctor.runner.preflight import preflight
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory


def optimize(
    experiment: AnyPath,
    *,
    target: AnyPath,
    out: AnyPath,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> Optimization:
    """Search for a better text than `target`, and test the best against it once. Call it again to resume.

    It takes the flags of `proctor optimize` and the settings of an experiment. Raises `BadInput` before anything is
    spent, and `RunStopped` if an outage or the cost cap leaves it without a verdict.
    """
    say = progress or (lambda line: None)
    with _planned(experiment, target, out, settings) as job:
        readiness.refuse(job.plan.obstacles)
        for line in output.plan_lines(job.plan):
            say(line)
        with RunDirectory(job.out).locked():
            if not folder.begun_in(job.out, job.study):
                finish(job.check_tasks)
            begun = folder.Begun(
                identity=job.study.identity,
                max_trials=job.plan.max_trials,
                max_cost=job.plan.max_cost,
                revisions=job.study.plan.manifest.revisions,
            )
            folder.write_begun(job.out, begun)
            return job.run(Trials(job.study, job.out, _Sessions(experiment, job.study), say), say)


def plan_optimization(experiment: AnyPath, *, target: AnyPath, out: AnyPath, **settings: Any) -> OptimizationPlan:
    """Return what `optimize` would do with the same arguments."""
    with _planned(experiment, target, out, settings) as job:
        return job.plan


@dataclass(frozen=True)
class _Job:
    study: Study
    plan: OptimizationPlan
    model: LoneModel | None
    planner: Planner
    out: Path

    async def check_tasks(self) -> None:
        """Check all tasks now, as a broken test task would otherwise show only when the search is paid for."""
        refuse_broken(await preflight(self.study.plan, self.planner.scratch))
        await Prechecks().check(self.study.plan, self.planner)

    def run(self, trials: Trials, say: Say) -> Optimization:
        study, cap, target = self.study, self.plan.max_cost, self.study.target
        reflector = Reflector(self.model, self.out) if self.model else None
        search = self._search(trials, reflector, say) if reflector else None
        if search is None or search.best:
            say(f"The test: {count(study.test_trials, 'trial')}.")
        if search and reflector:
            tested = final.of_best(study, search, trials, cap and cap - reflector.cost)
        else:
            tested = final.of_sections(study, trials, cap)
        whole = target.with_text(tested.text)
        hunks = unified(target.whole, whole)
        errors = f"{count(tested.errors, 'test trial')} ended in an error. The same command tries only those again."
        result = Optimization(
            **dict(tested.outcome),
            splits=study.splits,
            objective=study.settings.objective,
            target=target.name,
            text=tested.text,
            diff=hunks and f"--- a/{target.name}\n+++ b/{target.name}\n{hunks}",
            original_length=len(target.text),
            length=len(tested.text),
            max_length=study.max_length,
            search=search,
            sections=tuple(tested.sections),
            trials=trials.count(),
            errors=tested.errors,
            trial_spend=trials.spend,
            reflection_spend=reflector.spend if reflector else NO_SPEND,
            notes=(*self.plan.notes, *([errors] if tested.errors else []), *trials.caveats),
        )
        output.write(result, whole, self.out)
        return result

    def _search(self, trials: Trials, reflector: Reflector, say: Say) -> Search:
        from proctor.optimizer.search import Searcher

        if closed := folder.closed_search(self.out):
            say("The search is over, and its best text stays the one that is tested.")
            return closed
        (self.out / output.RESULT).unlink(missing_ok=True)

        def ask(number: int, prompt: str) -> Reflection:
            return finish(partial(reflector.ask, number, prompt))

        search = Searcher(self.study, trials, reflector, ask, self.plan.max_trials, self.plan.max_cost, say).search()
        if search.best:
            folder.close_search(self.out, search)
        return search


@dataclass(frozen=True)
class _Sessions:
    """Runs each step in a session of its own, which makes it an ordinary run with its own share of the cost cap."""

    experiment: AnyPath
    study: Study

    def start(self, suite: Suite, settings: Mapping[str, Any], watcher: Watcher) -> str | None:
        if make_request(self.experiment, {}).experiment != self.study.plan.manifest.order.experiment:
            raise RunStopped(f"{self.experiment} has changed. Put it back, and run the same command again.")

        async def run() -> Run:
            async with Session(**settings) as session:
                return await session.run(self.experiment, loaded=suite, watcher=watcher)

        return finish(run).stopped

    def resume(self, path: Path, suite: Suite, settings: Mapping[str, Any], watcher: Watcher) -> str | None:
        return Run(path).resume(suite=suite, watcher=watcher, **settings).stopped


@contextmanager
def _planned(experiment: AnyPath, target: AnyPath, out: AnyPath, flags: Mapping[str, Any]) -> Iterator[_Job]:
    given, path = Layer(storable_flags(flags)), Path(out).expanduser().resolve()
    own_keys = OptimizeSettings.model_fields.keys() - RunSettings.model_fields.keys()
    request = make_request(experiment, {**given.without(own_keys).values, "out": path})
    request = request.model_copy(update={"revisions": folder.revisions_in(path)})
    settings = merge(OptimizeSettings, [given])
    if not settings.sections:
        settings = settings.model_copy(update={"reflect_model": merge(RunSettings, layers_of(request)).reflect_model})
    _refuse_wrong_mode(settings)
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        planner = Planner(run_id, scratch)
        study = plan_study(request, Path(target).expanduser(), settings, planner)
        model, notes = reflecting_model(settings.reflect_model, request) if settings.reflect_model else (None, [])
        # A cap that is not given again still holds.
        begun = folder.begun_in(path, study)
        max_trials = settings.max_trials or (begun.max_trials if begun else study.default_max_trials)
        max_cost = study.plan.settings.max_cost or (begun.max_cost if begun else None)
        if max_trials < (least := study.trials_for(1)):
            with_search = f", and with one round of the search it is {least:,}" if model else ""
            raise BadInput(
                f"--max-trials {max_trials} is too few, so nothing was spent: "
                f"the test takes {study.test_trials:,}{with_search}. Raise it."
            )
        plan = OptimizationPlan(
            target=study.target.name,
            role=study.target.role,
            variant=study.plan.manifest.variants[0].variant.name,
            objective=settings.objective,
            splits=study.splits,
            length=len(study.target.text),
            max_length=study.max_length,
            test_trials=study.test_trials,
            max_trials=max_trials,
            max_cost=max_cost,
            notes=(*study.notes, *notes),
            obstacles=tuple(dict.fromkeys(_obstacles(study, model, max_cost, path))),
        )
        yield _Job(study, plan, model, planner, path)


def _refuse_wrong_mode(settings: OptimizeSettings) -> None:
    if settings.sections == bool(settings.reflect_model):
        raise BadInput("give either --reflect-model, to search for a better text, or --sections, to test each section.")
    if settings.sections and settings.objective == "cost":
        raise BadInput(
            "--sections cannot have the objective cost, and always shows each section's tokens. "
            "Use the objective pass_rate or check:NAME."
        )


def _obstacles(study: Study, model: LoneModel | None, max_cost: float | None, out: Path) -> Iterator[str]:
    yield from readiness.problems(study.plan)
    if study.plan.settings.require_clean and (refusal := checkout.refusal(checkout.inspect(Path.cwd(), out))):
        yield refusal
    if model is None:
        return
    ref = model.model.ref
    if not find_spec("gepa"):
        yield needs_extra("The search", "optimize")
    yield from (f"{name} is not set, and {ref} needs it. Export it." for name in model.connection.unset_variables)
    if max_cost and not prices.is_priced(model.model):
        yield (
            f"{ref} has no known price, so a cost cap cannot be enforced. Give dollars per million tokens under "
            f'[models."{ref}"]: price = {{input=1.0, output=4.0}}.'
        )
