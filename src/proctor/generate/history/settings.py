"""What the user asks of a generation from history."""

import os

from pydantic import Field

from proctor.core.values import Duration, Settings


class HistorySettings(Settings):
    test: str | None = Field(default=None, pattern=r"\S")
    """A command as in the `tests` grader."""
    prepare: str | None = None
    """Empty for a project that needs none."""
    since: str | None = None
    model: str | None = None
    jobs: int = Field(default_factory=lambda: min(os.cpu_count() or 1, 8), ge=1, le=256)
    max_lines: int = Field(default=300, ge=1)
    test_timeout: Duration = 900
