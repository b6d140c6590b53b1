"""The results of OpenProse's smoke runner: its keys in summary.json, and a folder for each case."""

import errno
import secrets
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from proctor.agents.processes import JsonLines
from proctor.analysis.gates import Gate, TaskResult
from proctor.core.errors import BadInput
from proctor.core.manifest import RunRequest
from proctor.core.records import TrialRecord
from proctor.core.text import storable
from proctor.core.trees import Blob, Change
from proctor.core.values import Json
from proctor.core.work import Work
from proctor.graders.artifacts import LATEST
from proctor.planning.settings import RunSettings, layers_of, merge
from proctor.planning.variants import Choices
from proctor.sandboxes.scratch import scratch_folder
from proctor.store.directory import RunDirectory, folder_name
from proctor.suites import open_suite
from proctor.suites.smoke import SmokeReader, default_model

CASES = "cases"
_WORST_FIRST = ("failed", "error", "pending", "passed")


class Invocation(NamedTuple):
    """What a gate was asked to do."""

    tier: str
    force: bool
    changed_files: Sequence[str] | None
    request: RunRequest | None = None


def with_original_results(gate: Gate, out: Path, invocation: Invocation) -> Json:
    """Return the content of summary.json. For a smoke suite, add that runner's keys, and write `cases/` in `out`."""
    summary = gate.model_dump(mode="json")
    run = RunDirectory(Path(gate.run)) if gate.run else None
    models: list[str] | None
    if run and run.manifest.suite_format == "smoke":
        models = [model.ref for planned in run.manifest.variants for model in planned.variant.models]
        records = list(run.records())
        if (out / CASES).exists():
            shutil.rmtree(out / CASES)
        for result, entry in zip(gate.results, summary["results"], strict=True):
            folder = out / CASES / folder_name(result.task)
            folder = folder / folder_name(result.variant) if len(gate.variants) > 1 else folder
            repeats = (record for record in records if (record.task, record.variant) == (result.task, result.variant))
            entry |= _write_case(run, min(repeats, key=lambda r: _WORST_FIRST.index(r.status)), result, folder)
            (folder / "result.json").write_bytes(to_json(entry, indent=1))
    elif run or not invocation.request or (models := _models_if_smoke(invocation.request)) is None:
        return summary
    return summary | {
        "model": ", ".join(dict.fromkeys(storable(model).removeprefix("anthropic/") for model in models)) or None,
        "tier": invocation.tier,
        "dryRun": False,
        "force": invocation.force,
        "changedFiles": [*map(storable, gate.changed_files or invocation.changed_files or ())],
    }


def _models_if_smoke(request: RunRequest) -> list[str] | None:
    """Return the models that a gate which ran nothing was given, or None if its suite is of another format."""
    with suppress(BadInput), scratch_folder(secrets.token_hex(6)) as scratch:
        layers = layers_of(request)
        settings = merge(RunSettings, layers)
        if settings.suite and isinstance(open_suite(settings.suite, scratch, settings.format), SmokeReader):
            return [*merge(Choices, layers).model] or [default_model()]
    return None


def _write_case(run: RunDirectory, record: TrialRecord, result: TaskResult, folder: Path) -> Json:
    """Write one trial's output and files into a case's folder, and return the original's keys for it."""
    case: Json = next(task.metadata for task in run.manifest.tasks if task.id == record.task)
    attempt, stored = record.attempt, run.attempt(record.key, len(record.attempts))
    last_try = max(len(attempt.steps) - 1, 0) if attempt else 0
    work = stored.load_work(last_try) if stored.stored_size(last_try) else Work()
    left = _regular_files((*work.by_products, *work.changes))
    files = {path: blob for path, blob in left.items() if path.startswith("runs/") and path != f"runs/{LATEST}"}
    files |= {f"fixture/{name}": blob for name, blob in _regular_files(work.given).items() if "/" not in name}
    logs = {"stdout.txt": _as_printed(stored.read_log("stdout.log")), "stderr.txt": stored.read_log("stderr.log")}
    too_long = _write_files(files | {name: Blob(log) for name, log in logs.items()}, folder)
    grades = record.grading.grades if record.grading else []
    latest = next((grade.facts.get("folder") for grade in grades if grade.grader == "artifacts"), None)
    reasons = [
        reason
        for grade in grades
        if not grade.passed
        for reason in [check.message for check in grade.checks if check.status == "failed"] or [grade.summary]
    ]
    outputs, root = case.get("expectedOutputs"), case.get("outputRoot")
    return {
        "id": record.task,
        "command": case["category"],
        "durationMs": round(attempt.seconds * 1000) if attempt else None,
        "workspace": storable(str(folder)),
        "reasons": [] if result.status == "pass" else reasons or [record.error or result.reason],
        "expectedArtifacts": case.get("expectedArtifacts"),
        "expectedOutputs": outputs,
        "outputRoot": root,
        "foundOutputs": outputs and [name for name in outputs if _has_output(files, f"{latest}{root}/", name)],
        "exitCode": attempt.stop.exit_code if attempt else None,
        "timedOut": bool(attempt and attempt.stop.reason == "timeout"),
        "stdoutPath": storable(str(folder / "stdout.txt")),
        "stderrPath": storable(str(folder / "stderr.txt")),
        "resultPath": storable(str(folder / "result.json")),
        **({"notCopied": too_long} if too_long else {}),
    }


def _write_files(files: Mapping[str, Blob], folder: Path) -> list[str]:
    """Write files without execute permission. Return the paths that are too long to write, which are skipped."""
    too_long = []
    for name, blob in files.items():
        try:
            blob.with_kind("file").write(folder / name)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            too_long.append(storable(name))
    return too_long


def _regular_files(changes: Iterable[Change]) -> dict[str, Blob]:
    """Return the regular files that the changes leave. A link is dropped, as an upload could follow it to any file."""
    inside = (change for change in changes if ".." not in change.path.split("/"))
    return {change.path: change.after for change in inside if change.after and change.after.kind != "link"}


def _as_printed(log: bytes) -> bytes:
    """Return the answer among Claude Code's events, which is all that it prints as text. Other output stays whole."""
    events: list[Json] = []
    JsonLines(events.append).write(log)
    answers = [event["result"] for event in events if event.get("type") == "result" and "result" in event]
    return storable(f"{answers[-1]}\n").encode() if answers else log


def _has_output(files: Mapping[str, Blob], folder: str, name: str) -> bool:
    found = (path for path in files if path.startswith(folder) and path.endswith(f"/{name}.md"))
    first = min(found, key=lambda path: path.split("/"), default=None)
    return bool(first and files[first].data.strip())
