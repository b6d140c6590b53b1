"""Gating a change on a suite."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proctor.analysis.gates import Gate, Thresholds, judge
from proctor.analysis.report import Report
from proctor.api import runs, session
from proctor.api.runs import AnyPath
from proctor.core.errors import BadInput, ProctorError
from proctor.core.text import storable
from proctor.core.userfiles import validate
from proctor.core.watcher import Watcher
from proctor.gates.changed_files import GateDecision, decide
from proctor.gates.selection import dependabot_lacks_keys, lacks_secrets, read_suite, tasks_in_tier
from proctor.gates.summary import claim_folder, skipped, write_summary
from proctor.planning.settings import RunSettings, layers_of, make_request, merge


def ci(
    suite: AnyPath,
    *,
    tier: str = "all",
    baseline: AnyPath | None = None,
    min_task_rate: float | None = None,
    min_pass_rate: float | None = None,
    changed_files: Sequence[str] | None = None,
    watch: Sequence[str] = (),
    force: bool = False,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Gate:
    """Run a suite unless there is a reason to skip it, judge it, and write summary.json and junit.xml.

    Bad input is not raised: it gives a gate that failed with exit code 2.
    """
    out = None
    try:
        # An experiment that cannot be read must still leave a summary where the flags want it.
        out = claim_folder(RunSettings(out=settings.get("out")))
        request = make_request(Path(suite), settings)
        wanted = merge(RunSettings, layers_of(request))
        out = None  # Nothing may be written in a folder that the next line refuses.
        out = claim_folder(wanted)
        thresholds = validate(Thresholds, {"min_task_rate": min_task_rate, "min_pass_rate": min_pass_rate}, "")
        if lacks_secrets(request):
            return write_summary(skipped("the pull request comes from a fork, which gets no secrets"), out)
        loaded = read_suite(request)
        tasks = tasks_in_tier(loaded, tier)
        if loaded.settings.until_decided:
            raise BadInput("--until-decided leaves trials out, and a gate needs them all. Remove it.")
        forced = GateDecision(True, "it was forced")
        decision = forced if force else decide(request, loaded, changed_files, watch)
        if not decision.runs:
            return write_summary(skipped(decision.reason, decision.changed_files), out)
        if dependabot_lacks_keys(request):
            reason = "Dependabot's jobs get no Actions secrets. To run them, add the key to Dependabot's secrets"
            return write_summary(skipped(reason, decision.changed_files), out)
        earlier = _baseline(baseline) if baseline else None
        run = session.run(suite, watcher=watcher, **_narrowed(settings, tier, tasks))
    except ProctorError as error:
        code = 2 if isinstance(error, BadInput) else 3
        failed = Gate(status="fail", reason=storable(str(error)), exit_code=code)
        with suppress(ProctorError):
            write_summary(failed, out)
        return failed
    facts = {"trigger": decision.reason, "changed_files": decision.changed_files, "run": storable(str(run.path))}
    return write_summary(judge(run.report, thresholds, earlier, run.stopped).model_copy(update=facts), run.path)


def gate_tasks(suite: AnyPath, *, tier: str = "all", **settings: Any) -> list[str]:
    """Return the ids of the tasks that `ci` would run."""
    return tasks_in_tier(read_suite(make_request(Path(suite), settings)), tier)


def gate_settings(suite: AnyPath, *, tier: str = "all", **settings: Any) -> dict[str, Any]:
    """Return the settings of the run that `ci` would start."""
    return _narrowed(settings, tier, gate_tasks(suite, tier=tier, **settings))


def _narrowed(settings: dict[str, Any], tier: str, tasks: list[str]) -> dict[str, Any]:
    return settings if tier == "all" else settings | {"task": None, "task_set": None, "tasks": tasks}


def _baseline(path: AnyPath) -> Report:
    report = runs.load(path).report
    if not report.passed + report.failed:
        raise BadInput(f"{path}: has no verdict, so it is no baseline. Name a finished run.")
    return report
