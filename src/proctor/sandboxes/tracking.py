"""Finding the work in a workspace, and planning how to put stored work into another. Every backend shares this."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, partial

import xxhash

from proctor.core.blobs import Spool
from proctor.core.text import clip, storable
from proctor.core.trees import CACHES, Blob, Change, Tree
from proctor.core.work import Attributes, Restoration, Work
from proctor.sandboxes.base import SandboxSpec
from proctor.sandboxes.baseline import FOLDER_MODE, Baseline, Difference, Found, Untouched
from proctor.sandboxes.bulk import choose_left_out
from proctor.sandboxes.ignore import Ignore, with_parents
from proctor.sandboxes.workspace import MAX_DEPTH

Entries = Iterable[Found | Untouched]

_MAX_DIGESTED_BYTES = 256 << 20
_NAMED_PATHS = 10
_UNREMARKABLE = {".git", "__pycache__", ".pytest_cache"}
"""Nearly every trial writes to these caches, so a caveat about them would hide those that matter."""
# The kernel stamps files from a clock that lags by a tick.
_TICK_NS = 10_000_000
_STEP_NS = 1000


class Tracker:
    """Knows a workspace's starting state. Its methods read files, so call them from a thread."""

    def __init__(self, baseline: Baseline, spec: SandboxSpec) -> None:
        self.baseline = baseline
        self.installed: set[str] = set()
        self.withheld: set[str] = set()
        """The starting files that the agent never had."""
        self.given: dict[str, bytes | None] = {}
        """The fingerprint with which each file was given, or None if it was taken away."""
        self._spec = spec
        self._began_ns = time.time_ns() - _TICK_NS
        self._excluded_folder = cache(self._excluded_as)

    def enters(self, folder: str) -> bool:
        """Say whether a folder's content must be listed for a snapshot."""
        return folder.rpartition("/")[2] != ".git" and folder.count("/") < MAX_DEPTH

    def may_hold_edits(self, folder: str) -> bool:
        """Say whether a folder's content must be listed for a digest."""
        if not self.enters(folder) or self._excluded_folder(folder):
            return False
        return folder in self.baseline.folders or not self._is_ignored(folder, is_folder=True)

    def mark_start(self, entries: Entries) -> None:
        baseline, spool = self.baseline.copy(), Spool(self._spec.scratch)
        needed = set(self._spec.never_ignored())
        for path, found, has_new_content in self._differences(entries, []):
            if has_new_content and path in needed:
                # The reference has this file too, so graders must see it among the changes to the task's input.
                self.given[path] = found.read().fingerprint() if found else None
            elif found is None:
                (baseline.files if has_new_content else baseline.folders).pop(path)
            elif found.is_folder:
                baseline.folders[path] = found.attributes.mode
            else:
                blob = spool.copy(found.read())
                baseline.add(found._replace(read=partial(blob.with_kind, blob.kind)), blob)
        self.baseline, self._began_ns = baseline, max(time.time_ns() - _TICK_NS, baseline.newest_ns + 1)
        vars(self).pop("_ignore", None)

    def fingerprints(self, entries: Entries) -> dict[str, bytes | None]:
        """Return the fingerprint of each file whose content differs from the start, or None if it is gone."""
        changed = (difference for difference in self._differences(entries, []) if difference.has_new_content)
        return {path: found.read().fingerprint() if found else None for path, found, _ in changed}

    def digest(self, entries: Entries) -> str:
        contents = {}
        for path, found, has_new_content in self._differences(entries, []):
            if has_new_content and path not in self.installed and not self._is_by_product(path):
                is_small = found and found.size <= _MAX_DIGESTED_BYTES
                contents[path] = (
                    found.read().fingerprint() if found and is_small else b"%d" % (found.size if found else -1)
                )
        return xxhash.xxh3_128_hexdigest(
            b"".join(os.fsencode(path) + b"\0" + contents[path] for path in sorted(contents))
        )

    def snapshot(self, entries: Entries) -> Work:
        """Return the work. New files may be left out for their bulk, but a change to an older file never is."""
        caveats: list[str] = []
        found_now: dict[str, Found] = {}
        folders: dict[str, int | None] = {}
        changed: list[str] = []
        for path, found, has_new_content in self._differences(entries, caveats):
            if found and not found.is_folder:
                found_now[path] = found
            if has_new_content:
                changed.append(path)
            elif found is None or found.is_folder:
                folders[path] = found and found.attributes.mode
        bulk = self._bulk(found_now)
        if bulk:
            limits = self._spec.environment.sizes
            cause = f"new files were over the limit of {limits.changes_mb} MiB or {limits.changed_files:,} files"
            caveats.append(f"Left out of the stored and graded work, as {cause}: {_listed(bulk)}.")
        dropped = {path for paths in bulk.values() for path in paths}
        spool = Spool(self._spec.scratch)
        edits, by_products, given = list[Change](), list[Change](), list[Change]()
        for path in sorted(set(changed) - dropped):
            after = spool.copy(found_now[path].read()) if path in found_now else None
            before = self.baseline.content(path)
            change = Change(path, before and spool.copy(before), after)
            (given if self._is_given(change) else by_products if self._is_by_product(path) else edits).append(change)
        return Work(
            changes=tuple(edits),
            by_products=tuple(by_products),
            given=tuple(given),
            attributes={path: found.attributes for path, found in found_now.items() if path not in dropped},
            folders={path: mode for path, mode in folders.items() if self._keeps_folder(path, bulk)},
            left_out=tuple(name for name, paths in bulk.items() if not all(map(self._is_by_product, paths))),
            began_ns=self._began_ns,
            caveats=tuple(dict.fromkeys(caveats)),
        )

    def restoration(self, work: Work, instead: Mapping[str, Blob | None], over: Tree | None) -> Restoration:
        """Plan how to bring the starting state to the one that the work left."""
        times, last = self._times(work)
        contents = {change.path: change.after for change in work.all_changes}
        files: dict[str, tuple[Blob | None, Attributes]] = {
            path: (None, Attributes(mode, times[path])) for path, (mode, _) in work.attributes.items()
        }
        for path, blob in contents.items():
            if blob:
                # Work that version 0.1 stored has no attributes.
                files[path] = blob, files[path][1] if path in files else Attributes(blob.mode, last)
        removed = {path for path, blob in contents.items() if blob is None}
        removed |= {path for path, mode in work.folders.items() if mode is None}
        folders = {path: mode for path, mode in work.folders.items() if mode is not None}
        replaced = {**instead, **dict(over.files() if over else ())}
        # A replacement wins over a file that stands where it needs a folder, and over a folder in its own place.
        above = {folder for path, blob in replaced.items() if blob for folder in with_parents(path)}
        files = {p: file for p, file in files.items() if p not in above and replaced.keys().isdisjoint(with_parents(p))}
        folders = {path: mode for path, mode in folders.items() if replaced.keys().isdisjoint(with_parents(path))}
        for path, blob in replaced.items():
            if blob:
                files[path] = blob, Attributes(blob.mode, last + _STEP_NS)
            else:
                removed.add(path)
        folders |= {path: FOLDER_MODE for path in (over.empty_folders() if over else ()) if path not in folders}
        return Restoration(tuple(sorted(removed, reverse=True)), folders, files)

    def _times(self, work: Work) -> tuple[dict[str, int], int]:
        """Return each file's time here, and a time that none exceeds.

        The agent's own times hold, unless they lie in the future or this sandbox's set-up ran after them. Then the
        files that it wrote get new times in the same order.
        """
        now = time.time_ns()
        times = {path: attributes.modified_ns for path, attributes in work.attributes.items()}
        recent = sorted({moment for moment in times.values() if moment >= work.began_ns})
        if not recent or (self.baseline.newest_ns < recent[0] and recent[-1] <= now and not self._spec.untracked):
            return times, now
        moved = {moment: now + number * _STEP_NS for number, moment in enumerate(recent)}
        return {path: moved.get(moment, moment) for path, moment in times.items()}, moved[recent[-1]]

    def _differences(self, entries: Entries, caveats: list[str]) -> Iterator[Difference]:
        differences = self.baseline.differences(self._storable(entries, caveats))
        return (d for d in differences if d.found or not (d.path in self.withheld or self._excluded_as(d.path)))

    def _storable(self, entries: Entries, caveats: list[str]) -> Iterator[Found | Untouched]:
        """Pass on the entries that can be part of the work, and add a caveat for others that the agent made."""
        special, deep, excluded = [], [], set()
        for found in entries:
            if isinstance(found, Untouched):
                yield found
            elif name := self._excluded_as(found.path):
                if not found.is_folder and found.modified_ns >= self._began_ns and name not in _UNREMARKABLE:
                    excluded.add(name)
            elif found.is_special:
                special.append(found.path)
            elif found.path.count("/") >= MAX_DEPTH:
                deep.append(found.path)
            else:
                yield found
        for name in sorted(excluded):
            if name in CACHES:
                caveats.append(f"{name} is a cache, and was left out of the stored and graded work.")
            else:
                caveats.append(f"The agent's changes in {name} were left out, as graders use the prepared files.")
        for paths, cause in ((special, "pipes, sockets or devices"), (deep, f"over {MAX_DEPTH} folders deep")):
            if paths:
                caveats.append(f"Left out of the stored and graded work, as they are {cause}: {_listed(paths)}.")

    def _excluded_as(self, path: str) -> str | None:
        """Return the cache's name or the untracked folder that a path belongs to, if it belongs to one."""
        folder, _, name = path.rpartition("/")
        above = self._excluded_folder(folder) if folder else None
        if above in CACHES:
            return above
        return name if name in CACHES else above or (path if path in self._spec.untracked else None)

    @cached_property
    def _ignore(self) -> Ignore:
        return Ignore(self.baseline.gitignores)

    @cached_property
    def _needed(self) -> set[str]:
        return {part for path in self._spec.never_ignored() for part in with_parents(path)}

    def _is_ignored(self, path: str, *, is_folder: bool = False) -> bool:
        return self._ignore.outermost(path, is_folder=is_folder) is not None and path not in self._needed

    def _is_by_product(self, path: str) -> bool:
        return path not in self.baseline.files and self._is_ignored(path)

    def _is_given(self, change: Change) -> bool:
        if change.path in self.given:
            return self.given[change.path] == (change.after.fingerprint() if change.after else None)
        return change.path in self.installed

    def _bulk(self, found_now: Mapping[str, Found]) -> dict[str, list[str]]:
        old = self.baseline.files
        new = {path: found for path, found in found_now.items() if path not in old and path not in self.installed}

        @cache
        def ignore_now() -> Ignore:
            # The agent's own rules say best what it regards as by-products.
            rules = (found for found in found_now.values() if found.path.rpartition("/")[2] == ".gitignore")
            return Ignore(self.baseline.gitignores | {f.path: f.read().data for f in rules if f.size < 1 << 20})

        def ignored_as(path: str) -> str | None:
            return self._ignore.outermost(path) or ignore_now().outermost(path)

        sizes = {path: found.size for path, found in new.items()}
        return choose_left_out(sizes, self._spec.environment.sizes, ignored_as, self.baseline.folders)

    def _keeps_folder(self, path: str, bulk: Mapping[str, list[str]]) -> bool:
        return path in self.baseline.folders or bulk.keys().isdisjoint(with_parents(path))


def _listed(paths: Iterable[str]) -> str:
    names = sorted(paths)
    more = f" and {len(names) - _NAMED_PATHS:,} more" if names[_NAMED_PATHS:] else ""
    return ", ".join(clip(storable(name), 200) for name in names[:_NAMED_PATHS]) + more
