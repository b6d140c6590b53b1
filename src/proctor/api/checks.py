"""Checking a suite's tasks."""

from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.api.runs import AnyPath
from proctor.checks.suite import check as check_suite
from proctor.core.audit import Audit
from proctor.core.watcher import Watcher
from proctor.planning.settings import make_request


def check(suite: AnyPath, *, watcher: Watcher | None = None, **settings: Any) -> Audit:
    """Find broken and cheatable tasks. It takes the task filters, `repeats`, `jobs`, `sandbox` and `compare`."""
    request = make_request(Path(suite), settings)
    return finish(lambda: check_suite(request, watcher or Watcher()))
