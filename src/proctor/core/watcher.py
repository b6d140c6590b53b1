"""The callbacks that report a run's progress."""

from pathlib import Path

from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey, TrialRecord


class Watcher:
    """Receives a run's progress. Override the methods that you need, and keep them quick: they block the run."""

    path: Path | None = None
    """The run's directory, once `begin` has been called."""

    def begin(self, manifest: Manifest, path: Path) -> None:
        """Called when the manifest is written, and trials are about to start."""
        self.path = path

    def skipped(self, record: TrialRecord) -> None:
        """Called for a trial that this command does not need to run."""

    def started(self, key: TrialKey) -> None:
        """Called when a trial starts."""

    def ended(self, record: TrialRecord) -> None:
        """Called when a trial ends."""

    def noted(self, text: str) -> None:
        """Called with a line about work that belongs to no trial, such as pulling an image."""
