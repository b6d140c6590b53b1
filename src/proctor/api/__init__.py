"""The Python API. Everything here is also an attribute of `proctor`."""

from proctor.analysis.comparison import Comparison
from proctor.analysis.report import Report
from proctor.api.checks import check
from proctor.api.comparisons import compare
from proctor.api.exports import export
from proctor.api.gates import ci, gate_tasks
from proctor.api.generating import generate_suite, init
from proctor.api.pages import viewer
from proctor.api.runs import Run, dry_run, load, run
from proctor.core.errors import BadInput, ProctorError
from proctor.core.watcher import Watcher

__all__ = [
    "BadInput",
    "Comparison",
    "ProctorError",
    "Report",
    "Run",
    "Watcher",
    "check",
    "ci",
    "compare",
    "dry_run",
    "export",
    "gate_tasks",
    "generate_suite",
    "init",
    "load",
    "run",
    "viewer",
]
