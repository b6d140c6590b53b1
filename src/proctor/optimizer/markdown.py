"""Finding the fenced blocks and the sections of a Markdown text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HEADING = re.compile(r"(#{1,6})[ \t]+\S")
_TITLE_CHARACTERS = 50


class Section(NamedTuple):
    title: str
    rest: str
    """The whole text without this section."""


def last_fenced_block(text: str) -> str | None:
    """Return what the last block holds, or None if there is none or it is never closed."""
    lines = text.replace("\r\n", "\n").split("\n")
    blocks = list(_blocks(lines))
    if not blocks or blocks[-1][1] == len(lines):
        return None
    return "\n".join(lines[blocks[-1][0] + 1 : blocks[-1][1]]).strip()


def fenced(text: str) -> str:
    fence = "`" * max(4, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def sections(text: str) -> list[Section]:
    """Split at the highest level of heading that occurs twice. A text with fewer headings splits at its paragraphs."""
    lines = text.split("\n")
    code = {number for first, last in _blocks(lines) for number in range(first + 1, last + 1)}
    levels = {n: len(found[1]) for n, line in enumerate(lines) if n not in code and (found := _HEADING.match(line))}
    if len(levels) > 1:
        repeated = (level for level, times in Counter(levels.values()).items() if times > 1)
        deepest = min(repeated, default=max(levels.values()))
        starts = [number for number, level in levels.items() if level <= deepest]
    else:
        starts = [n for n in range(1, len(lines)) if lines[n].strip() and not lines[n - 1].strip() and n not in code]
    return [
        Section(lines[start].strip("# \t")[:_TITLE_CHARACTERS], "\n".join([*lines[:start], *lines[end:]]).strip())
        for start, end in pairwise(sorted({0, *starts, len(lines)}))
        if any(lines[number].strip() and number not in levels for number in range(start, end))
    ]


def _blocks(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the numbers of each outermost block's two fences. One that is left open ends after the last line."""
    opened: list[str] = []
    first = 0
    for number, found in enumerate(map(_FENCE.fullmatch, lines)):
        if not found or (opened and not found[1].startswith(opened[-1])):
            continue
        # Models nest blocks without a longer fence around them, so one that names a language always opens a block.
        if found[2].strip() or not opened:
            first = first if opened else number
            opened.append(found[1])
        elif opened.pop() and not opened:
            yield first, number
    if opened:
        yield first, len(lines)
