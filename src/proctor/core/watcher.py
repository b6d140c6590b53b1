"""Being told how a run is going."""

from pathlib import Path

from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey, TrialRecord


class Watcher:
    """Override what you need. The methods are called on the run's own thread, so they must be quick."""

    path: Path | None = None
    """The run's directory, once `begin` has been called."""

    def begin(self, manifest: Manifest, path: Path) -> None:
        """The manifest is written, and trials are about to start."""
        self.path = path

    def skipped(self, record: TrialRecord) -> None:
        """A trial that needs nothing from this command."""

    def started(self, key: TrialKey) -> None: ...

    def ended(self, record: TrialRecord) -> None: ...

    def noted(self, text: str) -> None:
        """A line on work that belongs to no trial, such as pulling an image."""
