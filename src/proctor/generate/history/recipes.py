"""Choosing the recipes to try for a commit: how to install its dependencies, and how to run its tests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta

from proctor.core.task import Prepare
from proctor.generate.history.candidates import Candidate
from proctor.generate.history.projects.base import Install, Project
from proctor.generate.history.projects.go import Go
from proctor.generate.history.projects.javascript import JavaScript
from proctor.generate.history.projects.python import Python
from proctor.generate.history.repository import Commit, Files, Repository
from proctor.generate.history.settings import HistorySettings
from proctor.graders.command.commands import MAKE, paths_named_in
from proctor.sandboxes.bubblewrap import search_path

_PROJECTS: tuple[type[Project], ...] = (Python, JavaScript, Go)
_LONG_AFTER = timedelta(days=180)


@dataclass(frozen=True)
class Recipe:
    install: Install
    prepare_commit: str
    """The commit on which `prepare` runs. It is never later than the task's own, so it holds nothing of the fix."""
    test: str
    variables: Mapping[str, str]
    mounts: Mapping[str, str]


def recipes(candidate: Candidate, repository: Repository, settings: HistorySettings) -> Iterator[Recipe]:
    """Yield the recipes for a change, the most faithful first. A command that the user gave is in all of them."""
    start, prepare, paths = repository.files_at(candidate.base), settings.prepare, candidate.tests + candidate.sources
    kind = max(_PROJECTS, key=lambda kind: sum(path.endswith(kind.suffixes) for path in paths))
    is_known = any(path.endswith(kind.suffixes) for path in paths)
    tests = [settings.test] if settings.test else list(kind(start).test_commands()) if is_known else []
    toolchain = kind.toolchain()
    variables = {"PATH": ":".join([*toolchain.path, search_path()]), **toolchain.variables}
    shared = _last_change(repository, candidate.base, _dependency_files(kind, start, prepare))
    if prepare is not None or not is_known:
        # The user's command may need more of the source than its older commit has.
        installs = [(Install(prepare or None), commit) for commit in (shared.id, candidate.base)[: 1 + bool(prepare)]]
    else:
        # Where the dependency files are far older than the change, their date may be too early for its code.
        at = min(candidate.commit.at, repository.log("-1", candidate.base)[0].at)
        quarter = at.replace(month=at.month - (at.month - 1) % 3, day=1, hour=0, minute=0, second=0)
        dates = [shared.at, quarter] if quarter - shared.at > _LONG_AFTER else [shared.at]
        installs = [(install, shared.id) for install in kind(repository.files_at(shared.id)).installs(dates)]
    for install, commit in dict.fromkeys(installs):
        for line in tests:
            yield Recipe(install, commit, line, variables, toolchain.mounts)


def _dependency_files(kind: type[Project], files: Files, prepare: str | None) -> list[str]:
    named = paths_named_in(prepare or "") - {"."}
    named |= {"Makefile"} if MAKE.search(prepare or "") else set()
    return [
        path
        for path in files.entries
        if kind.dependency_files.fullmatch(path) or any(Prepare.names(name, path) for name in named)
    ]


def _last_change(repository: Repository, base: str, paths: list[str]) -> Commit:
    """Return the last commit up to `base` that changed these files, or the first commit if none is given."""
    if not paths:
        return repository.log("--first-parent", "--max-parents=0", base)[0]
    return repository.log("-1", "--first-parent", base, "--", *paths)[0]
