"""Checking a suite's tasks."""

from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.api.runs import AnyPath
from proctor.core.audit import Audit
from proctor.core.watcher import Watcher
from proctor.engine.audit import checks
from proctor.engine.settings import take_order


def check(suite: AnyPath, *, watcher: Watcher | None = None, **settings: Any) -> Audit:
    """Find broken and cheatable tasks. It takes the task filters, `repeats`, `jobs`, `sandbox` and `compare`."""
    order = take_order(Path(suite), settings)
    return finish(lambda: checks.check(order, watcher or Watcher()))
