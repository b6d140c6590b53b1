"""Diagnosing a failed step from its changes and tool calls. It is done once, at grading, to keep reports quick."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proctor.analysis.syntax import means_the_same, parses
from proctor.core.conversation import ToolCall
from proctor.core.diffs import changed_blocks

_LOOP_ROUNDS = 4
_LONGEST_ROUND = 3
_QUOTES = bytes.maketrans(b"'", b'"')
_OPTIONAL_PUNCTUATION = re.compile(rb"\A\xef\xbb\xbf|;\s*$|,(?=\s*[)\]}])", re.MULTILINE)


class FileVersions(NamedTuple):
    """A file at the step's start, as it should have been left, and as it was left. None is absent."""

    path: str
    start: bytes | None
    wanted: bytes | None
    found: bytes | None


def looped(calls: Sequence[ToolCall]) -> bool:
    """Say whether the calls end in a loop: one call, or a short round of them, repeated with the same arguments."""
    last = [(call.name, call.arguments) for call in calls[-_LOOP_ROUNDS * _LONGEST_ROUND :]]
    rounds = (n for n in range(1, _LONGEST_ROUND + 1) if len(last) >= n * _LOOP_ROUNDS)
    return any(last[-n * _LOOP_ROUNDS :] == last[-n:] * _LOOP_ROUNDS for n in rounds)


def broke_syntax(files: Iterable[FileVersions]) -> bool:
    """Say whether a changed file no longer parses.

    A file counts only if its expected or earlier version parses, so an unknown dialect raises no false alarm.
    """
    changed = ((f.path, f.wanted or f.start, f.found) for f in files if f.found != f.start)
    return any(sound and found and not parses(path, found) and parses(path, sound) for path, sound, found in changed)


def miss(files: Sequence[FileVersions]) -> str:
    """Return the cause that describes how the work differs from the reference, given every file that either changes."""
    if all(file.found == file.start for file in files):
        return "no_edit"
    wrong = [file for file in files if not _only_formatted(file)]
    if not wrong:
        return "formatting_only"
    if all(file.found == file.start for file in files if file.wanted != file.start):
        return "wrong_file" if any(file.wanted != file.start for file in files) else "extra_changes"
    slips = {slip for file in wrong for slip in _slips(file)}
    if "wrong" in slips:
        return "wrong_change"
    if "missing" in slips:
        return "wrong_place" if "extra" in slips else "wrong_file" if "stray" in slips else "incomplete"
    return "extra_changes" if slips else "wrong_change"


def _only_formatted(file: FileVersions) -> bool:
    if _essence(file.found) != _essence(file.wanted):
        return False
    return file.found == file.wanted or means_the_same(file.path, file.found or b"", file.wanted or b"")


def _slips(file: FileVersions) -> Iterable[str]:
    if file.wanted == file.start:
        yield "stray"
        return
    if (file.found is None) != (file.wanted is None):
        yield "missing" if file.found == file.start else "wrong"
        return
    start, wanted, found = (_lines(data) for data in (file.start, file.wanted, file.found))
    needed, made = changed_blocks(start, wanted), changed_blocks(start, found)
    # Both this diff and `made` end in the found file, so their places can be compared.
    for left in changed_blocks(wanted, found):
        by_agent = any(_touch(left[2:], block[2:]) for block in made)
        by_reference = any(_touch(left[:2], block[2:]) for block in needed)
        yield "missing" if not by_agent else "wrong" if by_reference else "extra"


def _touch(one: Sequence[int], other: Sequence[int]) -> bool:
    """Say whether two spans of lines overlap. An empty span, where lines are absent, also touches its neighbours."""
    overlap = min(one[1], other[1]) - max(one[0], other[0])
    return overlap > 0 or (overlap == 0 and (one[0] == one[1] or other[0] == other[1]))


def _lines(data: bytes | None) -> list[bytes]:
    return [essence for line in (data or b"").splitlines() if (essence := _essence(line))]


def _essence(data: bytes | None) -> bytes | None:
    """Remove what a formatter may change: white space, the kind of quote, and trailing commas and semicolons."""
    return data and b"".join(_OPTIONAL_PUNCTUATION.sub(b"", data).translate(_QUOTES).split())
