"""Reading, resuming, extending, merging and regrading stored runs."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from proctor.analysis.estimates import CostedPreview, ExtensionPreview
from proctor.analysis.report import Report, VariantRow, build
from proctor.analysis.trials import TrialRow
from proctor.api.loop import finish
from proctor.core.errors import BadInput
from proctor.core.manifest import Manifest
from proctor.core.records import TrialKey, TrialRecord
from proctor.core.task import Suite
from proctor.core.transcript import Transcript
from proctor.core.watcher import Watcher
from proctor.store.directory import RunDirectory

AnyPath = str | os.PathLike[str]


class Run:
    """A stored run. Its report is computed once, so load it again to follow a run that is in progress."""

    def __init__(self, path: AnyPath, stopped: str | None = None) -> None:
        self._directory = RunDirectory(Path(path).expanduser())
        self.path = self._directory.path
        self.manifest: Manifest = self._directory.manifest
        self.stopped = stopped
        """Why the command that returned this left trials undone, such as a bad key."""

    def __repr__(self) -> str:
        return f"proctor.load({str(self.path)!r})"

    @cached_property
    def report(self) -> Report:
        return build(self.manifest, self.records(), self._directory.history())

    @property
    def variants(self) -> tuple[VariantRow, ...]:
        return self.report.variants

    @property
    def trials(self) -> tuple[TrialRow, ...]:
        return self.report.trials

    def markdown(self) -> str:
        from proctor.reports import markdown
        from proctor.reports.details import details
        from proctor.reports.overview import overview

        return markdown.render([*overview(self.report), *details(self.report)])

    def records(self) -> Iterator[TrialRecord]:
        """Yield every planned trial, with all its attempts and gradings."""
        return self._directory.records()

    def transcript(self, task: str, variant: str, repeat: int = 0) -> Transcript:
        """Return the model calls of a trial's last attempt. Raises a `ProctorError` if its journal is damaged."""
        return self._directory.last_attempt(self._begun(TrialKey(task, variant, repeat))).transcript()

    def patch(self, task: str, variant: str, repeat: int = 0, step: int = 0) -> bytes | None:
        """Return what a trial's last attempt changed by the end of its last try, as a patch for `git apply`."""
        key = TrialKey(task, variant, repeat)
        attempt = self._begun(key).attempts[-1]
        earlier_tries = len(attempt.steps) - len(attempt.final_steps)
        return self._directory.attempt(key, attempt.number).patch(step + earlier_tries)

    def resume(self, *, watcher: Watcher | None = None, **settings: Any) -> "Run":
        """Run the trials that have no verdict. It takes `jobs`, `retries`, `max_cost`, and a moved `suite`.

        `tasks` limits it to some tasks. For scored ones, it also takes `timeout` and `afresh`.
        """
        from proctor.runner import runs

        suite = take_loaded_suite(settings)
        return Run(self.path, finish(lambda: runs.resume(self.path, settings, watcher or Watcher(), suite)))

    def extend(self, *, watcher: Watcher | None = None, **settings: Any) -> "Run":
        """Read the suite and the experiment again, and run only the variants, tasks and repeats that are missing.

        `model`, `agent` and `tools` add variants, `repeats` is the number in all, and `tasks` chooses the tasks.
        """
        from proctor.checks.precheck import Prechecks
        from proctor.runner import extend

        suite = take_loaded_suite(settings)
        act = partial(extend.extend, self.path, settings, watcher or Watcher(), Prechecks().check, suite)
        return Run(self.path, finish(act))

    def preview_extension(self, **settings: Any) -> ExtensionPreview:
        """Return what `extend` would do with the same arguments, and what it would cost."""
        from proctor.runner import extend

        suite = take_loaded_suite(settings)
        return extend.preview(self.path, settings, suite)

    def regrade(self, *, watcher: Watcher | None = None, **settings: Any) -> "Run":
        """Grade the stored work by the suite's present rules. It takes the flags of `proctor regrade`."""
        from proctor.runner import runs

        suite = take_loaded_suite(settings)
        return Run(self.path, finish(lambda: runs.regrade(self.path, settings, watcher or Watcher(), suite)))

    def _begun(self, key: TrialKey) -> TrialRecord:
        if not (record := self._directory.record(key)).attempts:
            raise BadInput(f"{self.path}: holds no attempt at {key}.")
        return record


def as_run(run: Run | AnyPath) -> Run:
    return run if isinstance(run, Run) else load(run)


def path_of(run: Run | AnyPath) -> Path:
    return run.path if isinstance(run, Run) else Path(run).expanduser()


def as_list(given: Sequence[str]) -> Sequence[str]:
    """Return a single string as a list of one, so that it is not read as its characters."""
    return [given] if isinstance(given, str) else given


def take_loaded_suite(settings: dict[str, Any]) -> Suite | None:
    """Remove from the settings a `suite` that is loaded, and return it. A path stays a setting."""
    suite: Suite | None = settings.pop("suite") if isinstance(settings.get("suite"), Suite) else None
    return suite


def source_of(suite: AnyPath | Suite) -> tuple[str | None, Suite | None]:
    """Return a suite's path or URL, or else the suite that is already loaded."""
    if isinstance(suite, Suite):
        return None, suite
    if not isinstance(suite, str | os.PathLike):
        raise BadInput(f"{suite!r:.80} is not a suite. Name a suite by its path, or give one from `load_suite`.")
    return os.fspath(suite), None


def dry_run(suite: AnyPath | Suite, **settings: Any) -> CostedPreview:
    """Return what `run` would do with the same arguments."""
    from proctor.planning.dry_run import preview
    from proctor.planning.extension import run_to_join
    from proctor.planning.settings import make_request
    from proctor.runner import extend

    path, loaded = source_of(suite)
    request = make_request(path, settings)
    held = run_to_join(request)
    return (extend.preview(held, {}, request=request).to_run if held else None) or preview(request, loaded)


def extend(run: Run | AnyPath, *, watcher: Watcher | None = None, **settings: Any) -> Run:
    """Run the variants, tasks and repeats that a run lacks, as `Run.extend` does."""
    return as_run(run).extend(watcher=watcher, **settings)


def merge(*runs: Run | AnyPath | Sequence[Run | AnyPath], out: AnyPath, planned_together: bool = False) -> Run:
    """Join runs, given one by one or as a list, into a new one. They stay unchanged, and no trial counts twice."""
    from proctor.runner import merge as merging

    each = [run for given in runs for run in ([given] if isinstance(given, Run | str | os.PathLike) else given)]
    merging.merge([*map(path_of, each)], Path(out).expanduser(), planned_together=planned_together)
    return Run(out)


def load(path: AnyPath) -> Run:
    """Open a run directory, finished or not."""
    return Run(path)
