"""Gating a change on a suite."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proctor.analysis.gates import Gate, Thresholds, judge
from proctor.analysis.report import Report
from proctor.api import runs, session
from proctor.api.runs import AnyPath
from proctor.core.errors import BadInput, ProctorError
from proctor.core.manifest import RunRequest
from proctor.core.text import storable
from proctor.core.userfiles import unknown, validate
from proctor.core.watcher import Watcher
from proctor.gates import github
from proctor.gates.changed_files import GateDecision, decide
from proctor.planning import plan as planning
from proctor.planning.loading import LoadedSuite, load
from proctor.planning.settings import RunSettings, layers_of, make_request, merge
from proctor.reports.gates import junit
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import MANIFEST
from proctor.store.disk import write_atomically, writing

SUMMARY, JUNIT = "summary.json", "junit.xml"
_TIERS = ("all", "required", "advisory")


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
        out = _claim(RunSettings(out=settings.get("out")))
        request = make_request(Path(suite), settings)
        wanted = merge(RunSettings, layers_of(request))
        out = None  # Nothing may be written in a folder that the next line refuses.
        out = _claim(wanted)
        thresholds = validate(Thresholds, {"min_task_rate": min_task_rate, "min_pass_rate": min_pass_rate}, "")
        if _lacks_secrets(request):
            return _kept(_skipped("the pull request comes from a fork, which gets no secrets"), out)
        loaded = _read(request)
        tasks = _in_tier(loaded, tier)
        if loaded.settings.until_decided:
            raise BadInput("--until-decided leaves trials out, and a gate needs them all. Remove it.")
        forced = GateDecision(True, "it was forced")
        decision = forced if force else decide(request, loaded, changed_files, watch)
        if not decision.runs:
            return _kept(_skipped(decision.reason, decision.changed_files), out)
        earlier = _baseline(baseline) if baseline else None
        run = session.run(suite, watcher=watcher, **_narrowed(settings, tier, tasks))
    except ProctorError as error:
        code = 2 if isinstance(error, BadInput) else 3
        failed = Gate(status="fail", reason=storable(str(error)), exit_code=code)
        with suppress(ProctorError):
            _kept(failed, out)
        return failed
    facts = {"trigger": decision.reason, "changed_files": decision.changed_files, "run": storable(str(run.path))}
    return _kept(judge(run.report, thresholds, earlier, run.stopped).model_copy(update=facts), run.path)


def gate_tasks(suite: AnyPath, *, tier: str = "all", **settings: Any) -> list[str]:
    """The ids of the tasks that `ci` would run."""
    return _in_tier(_read(make_request(Path(suite), settings)), tier)


def gate_settings(suite: AnyPath, *, tier: str = "all", **settings: Any) -> dict[str, Any]:
    """The settings of the run that `ci` would start."""
    return _narrowed(settings, tier, gate_tasks(suite, tier=tier, **settings))


def _narrowed(settings: dict[str, Any], tier: str, tasks: list[str]) -> dict[str, Any]:
    return settings if tier == "all" else settings | {"task": None, "task_set": None, "tasks": tasks}


def _read(request: RunRequest) -> LoadedSuite:
    with scratch_folder(secrets.token_hex(6)) as scratch:
        return load(request, scratch)


def _in_tier(loaded: LoadedSuite, tier: str) -> list[str]:
    if tier not in _TIERS:
        raise BadInput(unknown("tier", tier, _TIERS))
    if tasks := [task.id for task in loaded.chosen() if tier in ("all", task.tier)]:
        return tasks
    raise BadInput(f"{loaded.suite.name}: no task is left by --tier {tier} and the filters. Widen them.")


def _lacks_secrets(request: RunRequest) -> bool:
    event = github.GitHubEvent.current()
    return bool(event and event.from_fork) and not (request.experiment | request.flags).get("replay")


def _baseline(path: AnyPath) -> Report:
    report = runs.load(path).report
    if not report.passed + report.failed:
        raise BadInput(f"{path}: has no verdict, so it is no baseline. Name a finished run.")
    return report


def _skipped(reason: str, changed_files: tuple[str, ...] | None = None) -> Gate:
    return Gate(status="skip", reason=reason, exit_code=0, changed_files=changed_files)


def _claim(settings: RunSettings) -> Path | None:
    """Refuse a folder that is in use, but clear the verdict of a gate that ran nothing."""
    if not (out := settings.out):
        return None
    with suppress(OSError, ValueError):
        if {path.name for path in out.iterdir()} - {MANIFEST} == {SUMMARY, JUNIT}:
            Gate.model_validate_json((out / SUMMARY).read_bytes())
            for name in (SUMMARY, JUNIT):
                (out / name).unlink()
    planning.check_out(settings)
    return out


def _kept(gate: Gate, out: Path | None) -> Gate:
    if out:
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / JUNIT, junit(gate))
        write_atomically(out / SUMMARY, gate.model_dump_json(indent=1).encode())
    return gate
