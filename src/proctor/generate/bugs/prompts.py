"""Writing a bug's prompt. It always determines the answer, and the level decides how many hints it gives."""

import re
from typing import NamedTuple

from proctor.generate.bugs.difficulty import EASY, MEDIUM, NIGHTMARE, Level
from proctor.generate.bugs.mutations import MISSPELLING, Mutation
from proctor.generate.bugs.sites import Site
from proctor.generate.syntax import Syntax
from proctor.generate.text import SourceText, fenced, is_quotable, listed

_MOST_CONTEXT = 12


class _Passage(NamedTuple):
    right: bytes
    rows: range
    """The rows of the mutated file that the passage replaces."""


def prompt(path: str, right: Syntax, wrong: Syntax, site: Site, mutation: Mutation, level: Level) -> list[str] | None:
    """Return the paragraphs of a bug's prompt, or None if no prompt could determine the answer."""
    first = site.edits[0]
    fault = "Something was altered" if level is NIGHTMARE else mutation.fault
    place = _place(right, wrong, site) if level is MEDIUM else ""
    paragraphs = [f"# Mend `{path}`", f"{fault} by mistake{place}. Undo that."]
    if mutation is MISSPELLING:
        name = right.text.data[first.start : first.end].decode()
        lines = listed(right.text.row(edit.start) + 1 for edit in site.edits)
        where = f"on lines {lines}" if level is EASY else f"in {len(site.edits)} places"
        spelt = f"`{first.new.decode()}`" if level in (EASY, MEDIUM) else "with two characters exchanged"
        return [*paragraphs, f"`{name}` is written {spelt} {where}."]
    passages = _passages(right.text, wrong.text, site)
    for passage in passages:
        subject = f"Lines {passage.rows[0] + 1} to {passage.rows[-1] + 1}" if level is EASY else "A passage"
        paragraphs.append(f"{subject} must read as follows. The first and last lines here are already right.")
        paragraphs.append(fenced(passage.right, right.language.name))
    return paragraphs if passages else None


def _place(right: Syntax, wrong: Syntax, site: Site) -> str:
    names = {found and found[0] for found in (right.function_at(edit.start) for edit in site.edits)}
    if len(names) == 1 and (name := names.pop()):
        return f", in `{name}`"
    third = 3 * right.text.row(site.edits[0].start) // len(wrong.text.lines)
    return f", starting in the {('top', 'middle', 'last')[min(third, 2)]} third of the file"


def _passages(right: SourceText, wrong: SourceText, site: Site) -> list[_Passage]:
    """Return the correct passage around each edit, or an empty list if any cannot be quoted.

    Where there are several edits, each keeps its number of lines.
    """
    growth = len(wrong.lines) - len(right.lines)
    passages: list[_Passage] = []
    for edit in site.edits:
        first, end = right.row(edit.start), right.row(edit.end - 1) + 1
        passage = _anchored(right, wrong, first, end, end + growth)
        if not passage or not is_quotable(passage.right) or (passages and passage.rows[0] <= passages[-1].rows[-1]):
            return []
        passages.append(passage)
    return passages


def _anchored(right: SourceText, wrong: SourceText, first: int, end: int, wrong_end: int) -> _Passage | None:
    """Return the correct lines with enough unchanged context to place them uniquely, or None."""
    lines = [line.strip() for line in wrong.lines]

    def found_at(start: int, stop: int) -> list[int]:
        wanted = lines[start:stop]
        return [row for row, line in enumerate(lines) if line == wanted[0] and lines[row : row + len(wanted)] == wanted]

    starts = range(first - 1, max(first - _MOST_CONTEXT, 0) - 1, -1)
    start = next((row for row in starts if lines[row] and found_at(row, first) == [row]), None)
    if start is None:
        return None
    for stop in range(wrong_end + 1, min(wrong_end + _MOST_CONTEXT, len(lines)) + 1):
        # A lone bracket is a poor landmark.
        is_landmark = re.search(rb"\w", lines[stop - 1]) or (lines[stop - 1] and not any(lines[stop:]))
        if is_landmark and [row for row in found_at(wrong_end, stop) if row >= first] == [wrong_end]:
            tail = right.rows(end, end + stop - wrong_end)
            intact = (right.rows(start, first), tail) == (wrong.rows(start, first), wrong.rows(wrong_end, stop))
            return _Passage(right.rows(start, end) + tail, range(start, stop)) if intact else None
    return None
