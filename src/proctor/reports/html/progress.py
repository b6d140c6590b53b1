"""Whether a served run is running, stopped or finished, and how to go on with it."""

import shlex

from proctor.core.manifest import PROXY_FORMAT
from proctor.core.text import count, printable
from proctor.core.values import Json
from proctor.reports.html.live import Snapshot


def progress(snapshot: Snapshot) -> Json:
    report, manifest = snapshot.report, snapshot.directory.manifest
    if snapshot.running is not None:
        return {"state": "running"}
    # A proxy's one trial is never graded.
    if report.complete or manifest.suite_format == PROXY_FORMAT:
        return {"state": "finished"}
    if manifest.refusal:
        return {"state": "stopped"}
    pending = report.pending - report.not_needed
    # Under the same cap, a plain resume would start nothing.
    higher_cap = ["--max-cost", "USD"] if "--max-cost" in snapshot.stop_reason else []
    return {
        "state": "stopped" if pending else "finished",
        "advice": f"No process is working on this run, which has {count(pending + report.error, 'trial')} without "
        "a verdict. To go on, run:",
        "command": printable(shlex.join(["proctor", "resume", str(snapshot.directory.path), *higher_cap])),
    }
