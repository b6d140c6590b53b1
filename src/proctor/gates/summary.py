"""The two files in which a gate leaves its verdict."""

from contextlib import suppress
from pathlib import Path

from proctor.analysis.gates import Gate
from proctor.planning import plan as planning
from proctor.planning.settings import RunSettings
from proctor.reports.gates import junit
from proctor.store.directory import MANIFEST
from proctor.store.disk import write_atomically, writing

SUMMARY, JUNIT = "summary.json", "junit.xml"


def skipped(reason: str, changed_files: tuple[str, ...] | None = None) -> Gate:
    return Gate(status="skip", reason=reason, exit_code=0, changed_files=changed_files)


def claim_folder(settings: RunSettings) -> Path | None:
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


def write_summary(gate: Gate, out: Path | None) -> Gate:
    if out:
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / JUNIT, junit(gate))
        write_atomically(out / SUMMARY, gate.model_dump_json(indent=1).encode())
    return gate
