"""The JSON report of oh-my-pi's edit benchmark, with that benchmark's own definitions."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from proctor.analysis.report import VariantRow
from proctor.core.errors import BadInput
from proctor.core.text import count, some, storable
from proctor.core.userfiles import unknown
from proctor.core.values import Json, Settings, UserPath
from proctor.graders import prettier
from proctor.planning.plan import Plan, Planner
from proctor.planning.stored import plan_regrade
from proctor.reports.exports import NO_VERDICT, Format, Source, undecided_notes
from proctor.reports.exports.oh_my_pi.runs import runs_of
from proctor.reports.exports.oh_my_pi.totals import summary, task_totals
from proctor.reports.oh_my_pi import display_name
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import folder_name


class ReportOptions(Settings):
    variant: str | None = None
    """The only variant to export."""
    suite: UserPath | None = None
    """Where the suite is now, if it has moved."""


def _write(source: Source, out: Path, options: ReportOptions) -> str:
    variants = [variant for variant in source.report.variants if options.variant in (None, variant.name)]
    if not variants:
        raise BadInput(unknown("variant", str(options.variant), (variant.name for variant in source.report.variants)))
    if len(variants) > 1 and out.suffix == ".json":
        raise BadInput(f"{out}: a report holds one variant. Give --out a folder, or choose with --set variant=NAME.")
    if not prettier.find():
        raise BadInput("oh-my-pi's indent score needs Prettier. Run `proctor install prettier`.")
    with scratch_folder(source.report.run) as scratch, ThreadPoolExecutor(1) as thread:
        plan = _plan(source, options, scratch)
        # A notebook's own thread already has an event loop.
        runs = thread.submit(asyncio.run, runs_of(source, plan.tasks, {v.name for v in variants})).result()
        reports = {v.name: _report(source, plan, v, runs[v.name]) for v in variants if v.name in runs}
    if not reports:
        raise BadInput(NO_VERDICT)
    if len(variants) > 1:
        out.mkdir(exist_ok=True)
    for name, report in reports.items():
        path = out / f"{folder_name(name)}.json" if out.is_dir() else out
        path.write_text(json.dumps(report, indent=2) + "\n", encoding="ascii")
    return " ".join([f"Wrote {count(len(reports), 'report')} to {out}.", *_omissions(source, variants)])


def _plan(source: Source, options: ReportOptions, scratch: Path) -> Plan:
    """Read the suite again, since a run stores only the files that its agents changed."""
    stored = source.directory.manifest
    try:
        plan = plan_regrade(
            stored, {"suite": options.suite} if options.suite else {}, Planner(stored.id, scratch), None
        )
    except BadInput as error:
        raise BadInput(
            f"this export reads the run's suite. If that has moved, add --set suite=PATH.\n{error}"
        ) from None
    tasks = (member for task in plan.tasks.values() for member in task.unbatched)
    if others := [task.id for task in tasks if len(task.steps) > 1 or not task.steps[0].expected]:
        raise BadInput(
            f"oh-my-pi's report holds only tasks with one step and expected/ files, which rules out {some(others)}. "
            "Choose another format."
        )
    if any((p.variant.tries or task.tries) > 1 for p in stored.variants for task in plan.tasks.values()):
        raise BadInput("oh-my-pi's report cannot hold a run with more than one try per task. Choose another format.")
    if changed := [old.id for old, new in zip(stored.tasks, plan.manifest.tasks, strict=True) if old.hash != new.hash]:
        raise BadInput(f"{some(changed)} changed since the run was graded. Run `proctor regrade` first.")
    return plan


def _omissions(source: Source, variants: Sequence[VariantRow]) -> list[str]:
    open_trials = sum(figures.error + figures.pending for figures in (v.unbatched or v for v in variants))
    return undecided_notes(open_trials, "run") + source.omissions


def _report(source: Source, plan: Plan, variant: VariantRow, runs: Mapping[str, list[Json]]) -> Json:
    inputs = {member.id: member.input for task in plan.tasks.values() for member in task.unbatched}
    tasks = [
        {
            "id": task,
            "name": display_name(task),
            "files": sorted(map(storable, files.paths())) if (files := inputs[task]) else [],
            "runs": sorted(runs[task], key=lambda run: run["runIndex"]),
            **task_totals(runs[task]),
        }
        for task in sorted(runs)
    ]
    ended = max(row.ended for row in source.report.trials if row.variant == variant.name and row.ended)
    return {
        "config": _config(source, plan, variant),
        "tasks": tasks,
        "summary": summary(tasks),
        "startTime": _time(source.report.created),
        "endTime": _time(ended),
        "notes": [*_omissions(source, [variant]), *source.report.notes],
    }


def _config(source: Source, plan: Plan, row: VariantRow) -> Json:
    variant = row.settings
    profile = next(p.profile for p in plan.manifest.variants if p.variant.name == variant.name)
    editors = [name for name, tool in profile.tools.items() if tool.kind == "edit"]
    timeout = variant.timeout or max(step.timeout or 0 for task in plan.tasks.values() for step in task.steps)
    config = {
        "provider": variant.model.provider if variant.model else "none",
        "model": variant.model.name if variant.model else variant.agent,
        "thinkingLevel": variant.model and variant.model.thinking,
        "runsPerTask": 1 + max(trial.repeat for trial in source.report.trials if trial.variant == variant.name),
        "timeout": round(timeout * 1000),
        "taskConcurrency": plan.settings.jobs,
        "requireEditToolCall": variant.require_edit,
        "noEditRequired": False,
        "autoFormat": variant.auto_format,
        "editVariant": "+".join(editors) if variant.agent == "builtin" else variant.options.get("edit_variant"),
        "editFuzzy": variant.options.get("fuzzy"),
        "editFuzzyThreshold": variant.options.get("fuzzy_threshold"),
        "guided": False,
    }
    return {key: value for key, value in config.items() if value not in (None, "")}


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


FORMATS = {"oh-my-pi": Format(_write, ReportOptions)}
