"""Trajectories in Harbor's Agent Trajectory Interchange Format, one for each trial's last attempt."""

from pathlib import Path

from proctor.core import atif
from proctor.core.manifest import Manifest
from proctor.core.records import TrialRecord
from proctor.core.text import count
from proctor.core.transcript import Transcript
from proctor.core.values import Json, Settings
from proctor.reports.exports import Format, Source, require_empty


def write(source: Source, out: Path, options: Settings) -> str:
    directory = source.directory
    require_empty(out)
    written = 0
    for record in directory.records():
        if record.attempts and (journal := source.last_attempt(record)):
            folder = out / directory.trial_folder(record.key).relative_to(directory.path / "trials")
            folder.mkdir(parents=True)
            (folder / "trajectory.json").write_bytes(
                atif.encoded(trajectory(directory.manifest, record, journal.transcript()))
            )
            written += 1
    return " ".join([f"Wrote {count(written, 'trajectory file')} under {out}.", *source.omissions])


def trajectory(manifest: Manifest, record: TrialRecord, transcript: Transcript) -> Json:
    attempt = record.attempts[-1]
    trial = atif.Trial(
        run=manifest.id,
        key=record.key,
        variant=next(planned.variant for planned in manifest.variants if planned.variant.name == record.variant),
        prompt=next(task.prompt for task in manifest.tasks if task.id == record.task),
        proctor_version=manifest.versions["proctor"],
    )
    outcome = {
        "status": record.status,
        "score": record.grading.score if record.grading else None,
        "stop_reason": attempt.stop.reason,
    }
    return atif.trajectory(trial, transcript, attempt.spend, outcome)


FORMATS = {"atif": Format(write)}
