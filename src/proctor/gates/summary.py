"""The two files in which a gate leaves its verdict."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from proctor.analysis.gates import Gate
from proctor.gates.smoke import CASES, Invocation, with_original_results
from proctor.planning import plan as planning
from proctor.planning.settings import RunSettings
from proctor.reports.gates import junit
from proctor.store.directory import MANIFEST
from proctor.store.disk import write_atomically, writing

SUMMARY, JUNIT = "summary.json", "junit.xml"


def skipped(reason: str, changed_files: tuple[str, ...] | None = None) -> Gate:
    return Gate(status="skip", reason=reason, exit_code=0, changed_files=changed_files)


def claim_folder(settings: RunSettings) -> Path | None:
    """Return the output folder, or raise `BadInput` if it is in use.

    The verdict of a gate that ran nothing is removed.
    """
    if not (out := settings.out):
        return None
    with suppress(OSError, ValueError):
        stored = json.loads((out / SUMMARY).read_bytes())
        Gate.model_validate(stored)
        cases = {CASES} if any("resultPath" in result for result in stored.get("results", ())) else set()
        if {path.name for path in out.iterdir()} - {MANIFEST} == {SUMMARY, JUNIT, *cases}:
            for name in cases:
                shutil.rmtree(out / name)
            for name in (SUMMARY, JUNIT):
                (out / name).unlink()
    planning.check_out(settings)
    return out


def write_summary(gate: Gate, out: Path | None, invocation: Invocation) -> Gate:
    if out:
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
            summary = with_original_results(gate, out, invocation)
        write_atomically(out / JUNIT, junit(gate))
        write_atomically(out / SUMMARY, to_json(summary, indent=1))
    return gate
