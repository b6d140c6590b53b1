"""Finding where a `patch` hunk belongs, by ever looser comparison. Several places are an error, never a guess."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from proctor.agents.tools.base import ToolError
from proctor.agents.tools.fuzzy import Windows, folded
from proctor.agents.tools.lines import at_lines, indent_of, previews, shortened
from proctor.agents.tools.unified import Hunk

_COMMENT_LEADER = re.compile(r"^\s*(?://+|/\*+|\*+|#+|;+)")
_PASTED_NUMBER = re.compile(r"\s*(\d{1,9})(?:\t|[:|] ?| |$)")
_HUNK_SIMILARITY = 0.92
_ANCHOR_SIMILARITY = 0.8
_LEAST_PART = 6
_LEAST_SHARE = 0.3


class Place(NamedTuple):
    start: int
    old: list[str]
    new: list[str]


def starts_of(lines: Sequence[str], wanted: Sequence[str], same: Callable[[str, str], bool] = operator.eq) -> list[int]:
    return [
        start
        for start in range(len(lines) - len(wanted) + 1)
        if same(lines[start], wanted[0]) and all(map(same, lines[start : start + len(wanted)], wanted))
    ]


def not_found(lines: Sequence[str], wanted: Sequence[str]) -> ToolError:
    echo = "\n".join(map(shortened, wanted[:20]))
    return ToolError(
        f"these lines were not found:\n{echo}\n{Windows(lines, wanted).nearest() or 'Read the file again.'}"
    )


def ambiguous(what: str, lines: Sequence[str], starts: Sequence[int]) -> ToolError:
    return ToolError(
        f"{what} in {len(starts)} places, {at_lines(starts)}. "
        f"Add context lines, or an @@ anchor that occurs once.\n{previews(lines, starts)}"
    )


class Locator:
    def __init__(self, lines: Sequence[str], *, fuzzy: bool) -> None:
        self._lines = lines
        self._fuzzy = fuzzy

    def place(self, hunk: Hunk, cursor: int) -> Place:
        """Return where a hunk applies, or raise `ToolError`. `cursor` is where the previous hunk ended."""
        if hunk.hint is not None and hunk.hint > len(self._lines):
            raise ToolError(f"its header points past the end of the file, which has {len(self._lines)} lines.")
        anchor = self._anchor(hunk, cursor)
        if not hunk.old:
            unanchored = len(self._lines) if hunk.hint is None else hunk.hint
            return Place(unanchored if anchor is None else anchor + 1, [], hunk.new)
        for cut, old, new in self._forms(hunk.old, hunk.new):
            for found in self._matches(old, _HUNK_SIMILARITY):
                if starts := [start for start in found if anchor is None or start + len(old) > anchor]:
                    hinted = len(self._lines) - len(old) if hunk.at_end else None
                    hinted = hinted if hunk.hint is None else hunk.hint + cut
                    return Place(self._choose(starts, hinted, anchor, cursor), old, new)
        if anchor is not None and (above := starts_of(self._lines, hunk.old)):
            raise ToolError(f"its lines are {at_lines(above)}, above its anchor at line {anchor + 1}. Drop the anchor.")
        raise not_found(self._lines, hunk.old)

    def _choose(self, starts: list[int], hinted: int | None, anchor: int | None, cursor: int) -> int:
        if hinted is not None and hinted in starts:
            return hinted
        if anchor is not None:
            scope = self._scope(anchor)
            starts = [start for start in starts if start in scope] or starts
        starts = [start for start in starts if start >= cursor] or starts
        if len(starts) > 1:
            raise ambiguous("its lines are", self._lines, starts)
        return starts[0]

    def _anchor(self, hunk: Hunk, cursor: int) -> int | None:
        """Return the line of the hunk's innermost anchor, if it has one.

        An anchor beside a line number may be git's own guess, so it is ignored if it does not match.
        """
        line = None
        for text in hunk.anchors:
            scope = range(len(self._lines)) if line is None else self._scope(line)[1:]
            by_strictness = ([start for start in found if start in scope] for found in self._anchor_matches(text))
            starts = next(filter(None, by_strictness), [])
            starts = [start for start in starts if start >= cursor] or starts
            if hunk.hint is not None and (len(starts) != 1 or not hunk.old):
                return None
            if not starts:
                raise ToolError(
                    f"the anchor {shortened(text)!r} was not found. Copy a line of the file, or use @@ alone."
                )
            if len(starts) > 1:
                raise ambiguous(f"the anchor {shortened(text)!r} is", self._lines, starts)
            line = starts[0]
        return line

    def _scope(self, anchor: int) -> range:
        """Return the range of a line and those indented under it.

        A bracket, as in a long signature, does not end it.
        """
        depth = len(indent_of(self._lines[anchor]))
        for index in range(anchor + 1, len(self._lines)):
            line = self._lines[index]
            if line.strip()[:1] not in "){}" and len(indent_of(line)) <= depth:
                return range(anchor, index)
        return range(anchor, len(self._lines))

    def _anchor_matches(self, text: str) -> Iterator[list[int]]:
        yield starts_of([line.strip() for line in self._lines], [text])
        yield starts_of(self._lines, [text], operator.contains)
        yield from self._matches([text], _ANCHOR_SIMILARITY)

    def _matches(self, wanted: Sequence[str], threshold: float) -> Iterator[list[int]]:
        forms: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, folded, _uncommented)
        for form in forms:
            yield starts_of(list(map(form, self._lines)), list(map(form, wanted)))
        if self._fuzzy:
            for same in (_begins_with, _holds):
                yield starts_of(list(map(folded, self._lines)), list(map(folded, wanted)), same)
            yield Windows(self._lines, wanted).reaching(threshold)

    def _forms(self, old: list[str], new: list[str]) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield the hunk, then versions with less context, each with the number of lines cut from its top."""
        if _is_numbered(old) and not any(map(_PASTED_NUMBER.match, self._lines)):
            old, new = ([_unnumbered(line) for line in side] for side in (old, new))
        yield 0, old, new
        above = Prefix.similarity(old, new)
        below = Prefix.similarity(old[above:][::-1], new[above:][::-1])
        for kept in (2, 1) if self._fuzzy else ():
            top, bottom = max(above - kept, 0), max(below - kept, 0)
            if top or bottom:
                yield top, old[top : len(old) - bottom], new[top : len(new) - bottom]


def _uncommented(line: str) -> str:
    """Normalize a line's comment marker, so that any marker matches another but a comment never matches code."""
    return folded(_COMMENT_LEADER.sub("# ", line))


def _begins_with(line: str, part: str) -> bool:
    return line == part or (len(part) >= _LEAST_PART and line.startswith(part))


def _holds(line: str, part: str) -> bool:
    return line == part or (len(part) >= max(_LEAST_PART, _LEAST_SHARE * len(line)) and part in line)


def _is_numbered(lines: Sequence[str]) -> bool:
    numbers = [int(match[1]) for line in lines if (match := _PASTED_NUMBER.match(line))]
    return len(numbers) == len(lines) > 1 and numbers == list(range(numbers[0], numbers[0] + len(lines)))


def _unnumbered(line: str) -> str:
    match = _PASTED_NUMBER.match(line)
    return line[match.end() :] if match else line
