"""The Python API. Everything here is also an attribute of `proctor`, and is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BadInput",
    "Comparison",
    "ProctorError",
    "Report",
    "Run",
    "RunStopped",
    "Session",
    "Watcher",
    "check",
    "ci",
    "compare",
    "dry_run",
    "export",
    "extend",
    "generate_suite",
    "handoffs",
    "load",
    "load_suite",
    "merge",
    "optimize",
    "plan_optimization",
    "rerun",
    "run",
    "serve_scores",
    "serve_takeover",
    "shell",
    "viewer",
]

if TYPE_CHECKING:
    from proctor.analysis.comparison import Comparison
    from proctor.analysis.report import Report
    from proctor.api.checks import check
    from proctor.api.comparisons import compare
    from proctor.api.debugging import rerun, shell
    from proctor.api.exports import export
    from proctor.api.forecasts import handoffs
    from proctor.api.gates import ci
    from proctor.api.generating import generate_suite
    from proctor.api.optimizing import optimize, plan_optimization
    from proctor.api.pages import viewer
    from proctor.api.proxy import serve_takeover
    from proctor.api.runs import Run, dry_run, extend, load, merge
    from proctor.api.scores import serve_scores
    from proctor.api.session import Session, load_suite, run
    from proctor.core.errors import BadInput, ProctorError, RunStopped
    from proctor.core.watcher import Watcher
else:
    # Type checkers must not see `__getattr__`, or they would accept any name.
    _MODULES = {
        "analysis.comparison": ["Comparison"],
        "analysis.report": ["Report"],
        "api.checks": ["check"],
        "api.comparisons": ["compare"],
        "api.debugging": ["rerun", "shell"],
        "api.exports": ["export"],
        "api.forecasts": ["handoffs"],
        "api.gates": ["ci"],
        "api.generating": ["generate_suite"],
        "api.optimizing": ["optimize", "plan_optimization"],
        "api.pages": ["viewer"],
        "api.proxy": ["serve_takeover"],
        "api.runs": ["Run", "dry_run", "extend", "load", "merge"],
        "api.session": ["Session", "load_suite", "run"],
        "api.scores": ["serve_scores"],
        "core.errors": ["BadInput", "ProctorError", "RunStopped"],
        "core.watcher": ["Watcher"],
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"proctor.{module}"), name)
        raise AttributeError(f"module 'proctor' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
