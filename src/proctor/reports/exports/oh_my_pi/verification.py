"""The figures that oh-my-pi's verifier gives for a task's files."""

from collections.abc import Mapping
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from proctor.core.diffs import ChangedBlock, split_lines, unified
from proctor.core.text import storable
from proctor.core.trees import Blob
from proctor.core.values import Json
from proctor.graders.files import indentation
from proctor.graders.prettier import MAX_CHARACTERS, Formatter

_MOST_EDITS = 3000
"""The search for a diff takes time with the square of this."""


class _Path(NamedTuple):
    """How many lines of each text a partial diff has passed, and its changes."""

    old: int
    new: int
    blocks: tuple[ChangedBlock, ...]


async def verify(files: Mapping[str, tuple[Blob | None, Blob | None]], formatter: Formatter) -> Json:
    """Return a run's keys on its files, each given as expected and found. The first that differs ends the check."""
    if missing := [storable(path) for path, (wanted, found) in files.items() if wanted and not found]:
        return {"error": f"Missing files: {', '.join(missing)}"}
    scores = []
    for path, (wanted, found) in files.items():
        if not (wanted and found):
            continue
        if max(wanted.size, found.size) > MAX_CHARACTERS:
            return {}
        expected, written = [_text(blob) for blob in (wanted, found)]
        expected, formatted = [await formatter.format(path, text) or text for text in (expected, written)]
        scores.append(_indent_score(written, formatted))
        if expected != formatted:
            return {
                "error": f"File mismatch for {storable(path)}",
                "indentScore": scores[-1],
                "formattedEquivalent": False,
                "diffStats": _diff_stats(expected, formatted),
                "diff": unified(expected, formatted),
            }
    known = [score for score in scores if score is not None]
    return {
        "indentScore": fmean(known) if known and known == scores else None,
        "formattedEquivalent": True,
        "diffStats": {"linesChanged": 0, "charsChanged": 0},
    }


def script_length(text: str) -> int:
    """Count characters as JavaScript does, in which an emoji is two."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _indent_score(written: str, formatted: str) -> float | None:
    """Return the mean change of indentation over the lines that formatting changed."""
    if (changes := _changes(written, formatted)) is None:
        return None
    pairs = (pair for removed, added in changes for pair in zip_longest(removed, added, fillvalue=""))
    return fmean([abs(indentation(before) - indentation(after)) for before, after in pairs] or [0])


def _diff_stats(expected: str, found: str) -> Json | None:
    if (changes := _changes(expected, found)) is None:
        return None
    lines = [line for removed, added in changes for line in (*removed, *added)]
    return {"linesChanged": len(lines), "charsChanged": sum(map(script_length, lines))}


def _text(blob: Blob) -> str:
    return blob.data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")


def _changes(old_text: str, new_text: str) -> list[tuple[list[str], list[str]]] | None:
    """Return each block's removed and added lines by Myers's greedy search, or None if they are too many.

    The figures depend on which of the shortest diffs is taken. oh-my-pi takes this one, and `changed_blocks` another.
    """
    old, new = split_lines(old_text), split_lines(new_text)
    # For each diagonal, the furthest place that this many edits reach, with the changes on the way there.
    reached: dict[int, _Path] = {0: _Path(0, 0, ())}
    for _ in range(_MOST_EDITS):
        following: dict[int, _Path] = {}
        for diagonal, (x, y, blocks) in sorted(reached.items()):
            while x < len(old) and y < len(new) and old[x] == new[y]:
                x, y = x + 1, y + 1
            if (x, y) == (len(old), len(new)):
                return [(old[b.start : b.end], new[b.new_start : b.new_end]) for b in blocks]
            goes_on = bool(blocks) and (blocks[-1].end, blocks[-1].new_end) == (x, y)
            earlier, last = (blocks[:-1], blocks[-1]) if goes_on else (blocks, ChangedBlock(x, x, y, y))
            # On a tie, adding a line wins over the removal that reaches the same place.
            if y < len(new) and (diagonal - 1 not in following or following[diagonal - 1].old <= x):
                following[diagonal - 1] = _Path(x, y + 1, (*earlier, last._replace(new_end=y + 1)))
            if x < len(old):
                following[diagonal + 1] = _Path(x + 1, y, (*earlier, last._replace(end=x + 1)))
        reached = following
    return None
