"""Checking a suite's tasks."""

from typing import Any

from proctor.api.loop import finish
from proctor.api.runs import AnyPath, source_of
from proctor.checks.suite import check as check_suite
from proctor.core.audit import Audit
from proctor.core.task import Suite
from proctor.core.watcher import Watcher
from proctor.planning.settings import make_request


def check(suite: AnyPath | Suite, *, watcher: Watcher | None = None, **settings: Any) -> Audit:
    """Find broken and cheatable tasks. It takes the task filters, `repeats`, `jobs`, `sandbox` and `compare`."""
    path, loaded = source_of(suite)
    request = make_request(path, settings)
    return finish(lambda: check_suite(request, watcher or Watcher(), loaded))
