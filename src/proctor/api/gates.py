"""Gating a change on a suite, or on a run that is stored."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proctor.analysis.baselines import Baseline
from proctor.analysis.gates import Gate, Thresholds, judge
from proctor.analysis.report import Report, from_rows
from proctor.analysis.skill_gates import refuse_uncheckable
from proctor.analysis.skills import roles_of
from proctor.api import runs, session
from proctor.api.runs import AnyPath, as_list
from proctor.core.errors import BadInput, ProctorError
from proctor.core.manifest import Manifest
from proctor.core.skill_evals import CONTROLS
from proctor.core.text import storable
from proctor.core.userfiles import validate
from proctor.core.watcher import Watcher
from proctor.gates.changed_files import GateDecision, decide
from proctor.gates.selection import dependabot_lacks_keys, in_tier, lacks_secrets, plan_of, read_suite, tasks_in_tier
from proctor.gates.smoke import Invocation
from proctor.gates.summary import claim_folder, skipped, write_summary
from proctor.gateway import prices
from proctor.planning.settings import RunSettings, layers_of, make_request, merge, storable_flags
from proctor.store.directory import RunDirectory, is_run

_NEEDS_ALL_TRIALS = "--until-decided leaves trials out, and a gate needs them all."


def ci(
    suite: AnyPath,
    *,
    tier: str = "all",
    baseline: AnyPath | None = None,
    min_task_rate: float | None = None,
    min_pass_rate: float | None = None,
    min_score: float | None = None,
    min_gain: float | None = None,
    max_cost_increase: float | None = None,
    changed_files: Sequence[str] | None = None,
    watch: Sequence[str] = (),
    force: bool = False,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Gate:
    """Run a suite unless there is a reason to skip it, judge it, and write summary.json and junit.xml.

    `suite` may also be a stored run, which is judged as it stands. Bad input is not raised: it gives a gate that failed
    with exit code 2.
    """
    changed_files, watch = None if changed_files is None else as_list(changed_files), as_list(watch)
    out, invocation = None, Invocation(tier, force, changed_files)
    limits = {"min_task_rate": min_task_rate, "min_pass_rate": min_pass_rate, "max_cost_increase": max_cost_increase}
    limits |= {"min_score": min_score, "min_gain": min_gain}
    try:
        if is_run(path := Path(suite).expanduser()):
            named = RunSettings(out=settings.pop("out", None))
            out = path if named.out in (None, path.resolve()) else claim_folder(named)
            unused = storable_flags(settings | {"changed_files": changed_files, "watch": tuple(watch)})
            gate = _judge_stored(path, tier, _thresholds(limits, baseline), baseline, unused)
            return write_summary(gate, out, invocation)
        # An experiment that cannot be read must still leave a summary where the flags want it.
        out = claim_folder(RunSettings(out=settings.get("out")))
        request = make_request(suite, settings)
        invocation = invocation._replace(request=request)
        wanted = merge(RunSettings, layers_of(request))
        out = None  # Nothing may be written in a folder that the next line refuses.
        out = claim_folder(wanted)
        thresholds = _thresholds(limits, baseline)
        if lacks_secrets(request):
            return write_summary(skipped("the pull request comes from a fork, which gets no secrets"), out, invocation)
        loaded = read_suite(request)
        tasks = tasks_in_tier(loaded, tier)
        if loaded.settings.until_decided:
            raise BadInput(f"{_NEEDS_ALL_TRIALS} Remove it.")
        forced = GateDecision(True, "it was forced")
        decision = forced if force else decide(request, loaded, changed_files, watch)
        if not decision.runs:
            return write_summary(skipped(decision.reason, decision.changed_files), out, invocation)
        if dependabot_lacks_keys(request):
            reason = "Dependabot's jobs get no Actions secrets. To run them, add the key to Dependabot's secrets"
            return write_summary(skipped(reason, decision.changed_files), out, invocation)
        earlier = _baseline(baseline) if baseline else None
        settings = _narrowed(settings, tier, tasks)
        if earlier or loaded.suite.variants or min_score is not None or min_gain is not None:
            _refuse_useless(earlier, plan_of(make_request(suite, settings)).manifest, thresholds)
        run = session.run(suite, watcher=watcher, **settings)
        out = run.path
        gate = judge(run.report, thresholds, earlier, run.stopped)
    except ProctorError as error:
        code = 2 if isinstance(error, BadInput) else 3
        failed = Gate(status="fail", reason=storable(str(error)), exit_code=code)
        with suppress(ProctorError):
            write_summary(failed, out, invocation)
        return failed
    facts = {"trigger": decision.reason, "changed_files": decision.changed_files, "run": storable(str(run.path))}
    return write_summary(gate.model_copy(update=facts), run.path, invocation)


def gate_tasks(suite: AnyPath, *, tier: str = "all", **settings: Any) -> list[str]:
    """Return the ids of the tasks that `ci` would run."""
    if is_run(Path(suite).expanduser()):
        manifest = runs.load(suite).manifest
        return in_tier(manifest.suite, manifest.tasks, tier)
    return tasks_in_tier(read_suite(make_request(suite, settings)), tier)


def gate_settings(suite: AnyPath, *, tier: str = "all", **settings: Any) -> dict[str, Any]:
    """Return the settings of the run that `ci` would start."""
    if is_run(Path(suite).expanduser()):
        raise BadInput(f"{suite}: is a stored run, and gating it starts nothing. Leave --dry-run out.")
    return _narrowed(settings, tier, gate_tasks(suite, tier=tier, **settings))


def _narrowed(settings: dict[str, Any], tier: str, tasks: list[str]) -> dict[str, Any]:
    return settings if tier == "all" else settings | {"task": None, "task_set": None, "tasks": tasks}


def _thresholds(limits: dict[str, float | None], baseline: AnyPath | None) -> Thresholds:
    thresholds = validate(Thresholds, limits, "")
    if thresholds.max_cost_increase is not None and not baseline:
        raise BadInput("--max-cost-increase needs a cost to compare with. Add --baseline RUN.")
    return thresholds


def _judge_stored(
    path: Path, tier: str, thresholds: Thresholds, baseline: AnyPath | None, unused: Collection[str]
) -> Gate:
    if unused:
        raise BadInput(f"{path}: is a stored run, which is judged as it stands. Leave out {', '.join(unused)}.")
    run = runs.load(path)
    if baseline and Path(baseline).expanduser().resolve() == path.resolve():
        raise BadInput(f"{path}: is its own baseline, so it could never show a regression. Name an earlier run.")
    report = run.report
    if report.sequential:
        raise BadInput(f"{path}: {_NEEDS_ALL_TRIALS} Gate a run that was started without it.")
    if tier != "all":
        ids = set(in_tier(report.suite, report.tasks, tier))
        manifest = run.manifest.model_copy(update={"tasks": tuple(task for task in report.tasks if task.id in ids)})
        report = from_rows(manifest, (row for row in report.trials if row.task in ids), RunDirectory(path).history())
    gate = judge(report, thresholds, _baseline(baseline) if baseline else None, None)
    return gate.model_copy(update={"trigger": "a stored run was named", "run": storable(str(run.path))})


def _refuse_useless(baseline: Report | None, plan: Manifest, thresholds: Thresholds) -> None:
    """Refuse, before anything is spent, a baseline that pairs with nothing or a limit that cannot be checked."""
    roles = roles_of(plan)
    refuse_uncheckable(roles.values(), thresholds.min_score, thresholds.min_gain)
    if baseline is None:
        return
    variants = [planned.variant for planned in plan.variants if roles.get(planned.variant.name) not in CONTROLS]
    paired = Baseline(baseline, variants, plan.tasks)
    if thresholds.max_cost_increase is None:
        return
    for variant in (variant for variant in variants if variant.name in paired.earlier):
        for model in variant.live_models:
            if not prices.is_priced(model):
                raise BadInput(
                    f"{model.ref} has no known price, so --max-cost-increase cannot be checked. Give dollars per "
                    "million tokens, in both runs: --set 'price={input=1.0, output=4.0}'."
                )


def _baseline(path: AnyPath) -> Report:
    report = runs.load(path).report
    if not report.passed + report.failed:
        raise BadInput(f"{path}: has no verdict, so it cannot be a baseline. Name a finished run.")
    return report
