"""Choosing which new files to leave out, when an agent has made more than can be stored."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Container, Mapping

from proctor.core.task import Sizes
from proctor.sandboxes.ignore import with_parents

_DEPENDENCY_FOLDERS = frozenset({"node_modules", ".venv", "venv", "site-packages", "target", ".gradle", ".cache"})


def choose_left_out(
    sizes: Mapping[str, int], limits: Sizes, ignored_as: Callable[[str], str | None], old_folders: Container[str]
) -> dict[str, list[str]]:
    """Return the files and folders to leave out, each with its files, so that the new files fit the limits.

    Ignored files and installed packages go first, the largest first. After those, it looks for the one place that holds
    most of the rest, so that the agent's own few files stay.
    """
    kept, left_out = dict(sizes), dict[str, list[str]]()

    def share(paths: list[str]) -> float:
        return max(sum(sizes[path] for path in paths) / (limits.changes_mb << 20), len(paths) / limits.changed_files)

    def leave_out_largest(groups: Mapping[str, list[str]]) -> None:
        total = sum(kept.values())
        for name in sorted(groups, key=lambda name: (share(groups[name]), name), reverse=True):
            if total <= limits.changes_mb << 20 and len(kept) <= limits.changed_files:
                return
            left_out[name] = groups[name]
            total -= sum(kept.pop(path) for path in groups[name])

    if share(list(kept)) <= 1:
        return {}
    by_products: dict[str, list[str]] = defaultdict(list)
    for path in kept:
        if name := ignored_as(path) or _dependency_folder(path, old_folders):
            by_products[name].append(path)
    leave_out_largest(by_products)
    while share(list(kept)) > 1:
        leave_out_largest(_heaviest_place(list(kept), share, old_folders))
    return left_out


def _dependency_folder(path: str, old_folders: Container[str]) -> str | None:
    folders = [folder for folder in with_parents(posixpath.dirname(path)) if folder not in old_folders]
    return next((folder for folder in reversed(folders) if posixpath.basename(folder) in _DEPENDENCY_FOLDERS), None)


def _heaviest_place(
    paths: list[str], share: Callable[[list[str]], float], old_folders: Container[str]
) -> dict[str, list[str]]:
    """Go down while one entry holds most of the files. Return it if it is new, and otherwise its entries."""
    place = ""
    while True:
        entries: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            entries[posixpath.join(place, path[len(place) :].lstrip("/").partition("/")[0])].append(path)
        heaviest = max(entries, key=lambda name: share(entries[name]))
        if share(entries[heaviest]) <= share(paths) / 2:
            return entries if not place or place in old_folders else {place: paths}
        place, paths = heaviest, entries[heaviest]
        if paths == [place]:
            return {place: paths}
