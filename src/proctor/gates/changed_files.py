"""Deciding whether a change affects a gate. In doubt, the gate runs."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from proctor.core.manifest import RunRequest
from proctor.core.userfiles import plain_name
from proctor.gates import github
from proctor.planning.checkout import repository_root
from proctor.planning.loading import LoadedSuite

_LIST_SYNTAX = re.compile(r"""[][\s;|"'\ufeff]+""")
"""The separators that other tools put around file names. A list that is misread must not skip a gate."""


class GateDecision(NamedTuple):
    runs: bool
    reason: str
    changed_files: tuple[str, ...] | None = None


def decide(
    request: RunRequest, loaded: LoadedSuite, given: Sequence[str] | None, patterns: Sequence[str]
) -> GateDecision:
    """Decide whether a gate should run.

    `given` replaces the event's changed files, and `patterns` adds watched paths.
    """
    event, root = github.GitHubEvent.current(), repository_root(request.directory)
    if event and event.is_manual:
        return GateDecision(True, "it was started by hand")
    if given is None and event is None:
        return GateDecision(True, "there is no GitHub event")
    changed = event.changed_files(root) if event and given is None else given
    if changed is None:
        return GateDecision(True, "the changed files cannot be determined from this event and checkout")
    names = tuple(map(plain_name, changed))
    if given and any("\\" in name for name in names):
        return GateDecision(True, "a changed file's name is escaped, so its path is unknown", names)
    paths = [path for path in _used_paths(request, loaded) if path.is_relative_to(root)]
    watched = {plain_name(path.relative_to(root).as_posix()) for path in paths} | {*map(plain_name, patterns)}
    if not watched and given is None:
        return GateDecision(True, "the suite lies outside the repository, and nothing in it is watched", names)
    watched.update(filter(None, [github.workflow_file(), *loaded.suite.watched]))
    # People write paths from where they stand, and git from the root.
    starts = {root, request.directory.resolve()} if given else {root}
    for name in names:
        parts = {name, *_LIST_SYNTAX.split(name)} - {""} if given else {name}
        spellings = [PurePosixPath(os.path.relpath(start / part, root)) for start in starts for part in parts]
        if any(_touches(path, pattern) for path in spellings for pattern in watched):
            return GateDecision(True, f"{name} changed", names)
    outermost = sorted(p for p in watched if not any(str(above) in watched for above in PurePosixPath(p).parents))
    return GateDecision(
        False, f"no watched path changed ({', '.join(outermost) or 'none is in the repository'})", names
    )


def _touches(changed: PurePosixPath, pattern: str) -> bool:
    """Say whether a changed path affects a watched one. A submodule or a link is one entry, and may lie above it."""
    watched = PurePosixPath(pattern)
    above = (changed, *changed.parents)
    return watched in above or changed in watched.parents or any(fnmatchcase(str(p), str(watched)) for p in above)


def _used_paths(request: RunRequest, loaded: LoadedSuite) -> Iterator[Path]:
    """Yield the experiment, what the tasks install, and each path that a setting names, such as the suite."""
    yield from filter(None, [request.experiment_file])
    yield from {item.source.root for task in loaded.suite.tasks for item in task.install}
    yield from {skill.files.root for variant in loaded.suite.variants for skill in variant.skills}
    for layer in loaded.layers:
        for text in _texts(dict(layer.without({"out"}).values)):
            path = os.path.join((layer.base or request.directory).resolve(), os.path.expanduser(text))
            if text and os.path.exists(path):
                yield from (Path(os.path.normpath(path)), Path(path).resolve())


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
