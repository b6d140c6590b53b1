"""The things that can be done to a run directory: start it, resume it, and grade it again."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from proctor.analysis.report import build
from proctor.analysis.scored import is_scored
from proctor.checks.suite import precheck
from proctor.core.errors import BadInput
from proctor.core.machine import MachineSettings
from proctor.core.manifest import HistoryEntry, Manifest, RunRequest
from proctor.core.trees import DEFAULT_RUNS_FOLDER
from proctor.core.version import VERSION
from proctor.core.watcher import Watcher
from proctor.planning import checkout, drift, readiness
from proctor.planning import plan as planning
from proctor.planning.plan import Plan
from proctor.planning.settings import renewed, storable_flags
from proctor.runner import scrubbing
from proctor.runner.preflight import preflight
from proctor.runner.resume import ResumeOptions, checked
from proctor.runner.scheduler import Scheduler
from proctor.runner.workers.executors import check_executor
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory, folder_name
from proctor.suites import batches

_MAY_CHANGE = ("jobs", "max_cost", "suite", "executor", "ray_address")
RESUME_MAY_CHANGE = (*_MAY_CHANGE, "retries", *MachineSettings.model_fields)
REGRADE_MAY_CHANGE = (*_MAY_CHANGE, "compare", "sandbox", "judge_model", "judge", "skip_judge")


class Ending(NamedTuple):
    path: Path
    stopped: str | None
    """Why trials were left undone, if something stopped the whole run."""


async def start(request: RunRequest, watcher: Watcher) -> Ending:
    run_id = secrets.token_hex(6)
    with scratch_folder(run_id) as scratch:
        plan = planning.make(request, run_id, scratch)
        _refuse(readiness.problems(plan))
        check_executor(plan)
        planning.check_out(plan.settings)
        directory = _directory(plan.settings.out or _default_out(plan.manifest), plan)
        state = checkout.inspect(request.directory, directory.path)
        refusal = checkout.refusal(state) if plan.settings.require_clean else None
        if not refusal:
            await preflight(plan, scratch)
            await precheck(plan, scratch)
        plan = replace(plan, manifest=plan.manifest.model_copy(update={"checkout": state, "refusal": refusal}))
        with directory.locked():
            directory.check_vacant()
            directory.write_manifest(plan.manifest)
            if refusal:
                raise BadInput(f"{refusal} The refusal is recorded in {directory.path}.")
            directory.add_history(HistoryEntry(action="run", details=_circumstances(plan)))
            return Ending(directory.path, await Scheduler(plan, directory, scratch, watcher).run())


async def resume(path: Path, flags: Mapping[str, Any], watcher: Watcher) -> Ending:
    stored = _started(path)
    scrubbing.refuse_scrubbed(stored.order)
    with RunDirectory(path).locked(), scratch_folder(stored.id) as scratch:
        others = storable_flags(flags)
        wishes = {key: others.pop(key) for key in ResumeOptions.model_fields if key in others}
        request = _changed_request(stored, others, RESUME_MAY_CHANGE)
        # The same sandbox, whatever `auto` would choose today.
        fresh = planning.make(renewed(request, {"sandbox": stored.sandbox}), stored.id, scratch, stored.batches)
        drift.refuse_to_resume(stored, fresh.manifest)
        plan = replace(fresh, manifest=stored.model_copy(update={"order": request}))
        check_executor(plan)
        directory = _directory(path, plan)
        asked = checked(wishes, plan, directory)
        if asked.reopened or asked.afresh or not build(stored, directory.records(), directory.history()).complete:
            _refuse(readiness.problems(plan))
            await preflight(plan, scratch, asked.only)
        directory.write_manifest(plan.manifest)
        details = _circumstances(plan) | {"changed": storable_flags(flags)} | asked.details()
        directory.add_history(HistoryEntry(action="resume", details=details))
        asked.archive(plan, directory)
        return Ending(directory.path, await Scheduler(plan, directory, scratch, watcher, asked).run())


async def regrade(path: Path, flags: Mapping[str, Any], watcher: Watcher) -> Ending:
    stored = _started(path)
    with RunDirectory(path).locked(), scratch_folder(stored.id) as scratch:
        if any(map(is_scored, stored.tasks)):
            # Their scores stand, so judging is all that there is to do.
            flags = {"skip_judge": False} | storable_flags(flags)
        request = _changed_request(stored, flags, REGRADE_MAY_CHANGE)
        loaded = planning.read(request, scratch)
        found = {task.id: task for task in batches.join(loaded.suite.tasks, stored.batches, scratch)}
        drift.refuse_to_regrade(stored, found)
        tasks = {task.id: found[task.id] for task in stored.tasks}
        wanted = flags.get("sandbox") or stored.sandbox or loaded.settings.sandbox
        sandbox = planning.sandbox_for(wanted, list(tasks.values()), [])
        planned = tuple(map(planning.planned_task, tasks.values()))
        manifest = stored.model_copy(update={"order": request, "tasks": planned, "sandbox": stored.sandbox or sandbox})
        plan = Plan(manifest.model_copy(update={"sandbox": sandbox}), loaded.settings, tasks)
        check_executor(plan)
        _refuse(readiness.judge_problems(plan))
        directory = _directory(path, plan)
        changed: JsonValue = {
            old.id: [old.hash, new.hash] for old, new in zip(stored.tasks, planned, strict=True) if old.hash != new.hash
        }
        details = {"version": VERSION, "changed": storable_flags(flags), "task_hashes": changed}
        directory.add_history(HistoryEntry(action="regrade", details=details))
        stopped = await Scheduler(plan, directory, scratch, watcher).run(regrade=True)
        # Only now do all verdicts belong to the new hashes.
        if not stopped:
            directory.write_manifest(manifest)
            directory.add_history(HistoryEntry(action="regraded"))
        return Ending(directory.path, stopped)


def _started(path: Path) -> Manifest:
    manifest = RunDirectory(path).manifest
    if manifest.refusal:
        raise BadInput(f"{path}: this run never started ({manifest.refusal}) Use `proctor run` again.")
    return manifest


def _changed_request(stored: Manifest, flags: Mapping[str, Any], allowed: tuple[str, ...]) -> RunRequest:
    given = storable_flags(flags)
    for key in sorted(given.keys() - allowed):
        raise BadInput(f"{key!r} cannot be changed here; only {', '.join(allowed)} can. Start a new run for it.")
    if "suite" in given:
        given["suite"] = str(Path(str(given["suite"])).expanduser().absolute())
    return renewed(stored.order, given)


def _directory(path: Path, plan: Plan) -> RunDirectory:
    return RunDirectory(path, scrubbing.secrets_of(plan, path))


def _default_out(manifest: Manifest) -> Path:
    runs = manifest.order.directory / DEFAULT_RUNS_FOLDER
    with suppress(OSError):
        runs.mkdir()
        (runs / ".gitignore").write_text("*\n")
    name = folder_name(manifest.suite).partition("~")[0]
    return runs / f"{manifest.created:%Y%m%d-%H%M%S}-{name}-{manifest.id[:4]}"


def _refuse(problems: Iterable[str]) -> None:
    if message := "\n".join(problems):
        raise BadInput(message)


def _circumstances(plan: Plan) -> dict[str, JsonValue]:
    """What may differ from one command on a run to the next."""
    settings = plan.settings
    return {
        "version": VERSION,
        "jobs": settings.jobs,
        "retries": settings.retries,
        "max_cost": settings.max_cost,
        "providers": {connection.name: connection.public_url for connection in readiness.connections(plan)},
    }
