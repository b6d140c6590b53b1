"""Copying several runs into a new one."""

import secrets
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.planning.merging import Merger, plan_merger
from proctor.store.directory import MANIFEST, RunDirectory
from proctor.store.disk import PARTIAL_SUFFIX, writing


def merge(paths: Sequence[Path], out: Path, *, planned_together: bool) -> None:
    """Write a run that holds each trial of these runs once. It appears whole or not at all, and they stay unchanged."""
    if not paths:
        raise BadInput("name the runs to merge.")
    paths, out = list(dict.fromkeys(path.resolve() for path in paths)), out.resolve()
    for path in paths:
        RunDirectory(path).manifest  # noqa: B018  Locking would make a folder that does not exist.
        if out.is_relative_to(path):
            raise BadInput(f"{out}: is within {path}, which a merge leaves unchanged. Choose another --out.")
    RunDirectory(out).check_vacant()
    with ExitStack() as locks:
        runs = [RunDirectory(path) for path in paths]
        for run in runs:
            locks.enter_context(run.locked())
        merger = plan_merger(runs, secrets.token_hex(6), planned_together=planned_together)
        partial = out.with_name(f".{out.name}-{merger.manifest.id}{PARTIAL_SUFFIX}")
        try:
            _write(merger, runs, RunDirectory(partial))
            _publish(partial, out)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _write(merger: Merger, runs: Sequence[RunDirectory], directory: RunDirectory) -> None:
    with writing(directory.path):
        directory.path.mkdir(parents=True)
    for key, source in merger.sources.items():
        if runs[source.run].trial_folder(source.key).exists():
            directory.copy_trial(runs[source.run], source.key, key)
    for entry in merger.history:
        directory.add_history(entry)
    directory.write_manifest(merger.manifest)


def _publish(partial: Path, out: Path) -> None:
    with writing(out):
        if not out.exists():
            partial.rename(out)
            return
        # The folder may be a shell's own. It is no run until its manifest, which comes last, is there.
        for path in sorted(partial.iterdir(), key=lambda path: path.name == MANIFEST):
            shutil.move(path, out / path.name)
