"""Helpers for the line-based edit tools, which split text into lines, show them and splice new ones in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proctor.agents.tools.base import ToolError

MAX_LISTED = 5
_MAX_SHOWN_LINES = 20
_MAX_SHOWN_WIDTH = 300


class Splice(NamedTuple):
    """A replacement of the lines `start:end`, counted from 0, by `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]


def to_lines(text: str) -> list[str]:
    """Split text into lines without their ends. A final newline does not add an empty line."""
    return text.removesuffix("\n").split("\n") if text else []


def to_text(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def spliced(lines: Sequence[str], splices: Iterable[Splice]) -> list[str]:
    """Apply splices whose positions all refer to the original `lines`. Insertions at one place keep their order."""
    result: list[str] = []
    position = 0
    for splice in sorted(splices, key=lambda splice: splice[:2]):
        if splice.start < position:
            raise ToolError(f"two edits overlap at line {splice.start + 1}. Join them into one.")
        result += (*lines[position : splice.start], *splice.lines)
        position = splice.end
    return [*result, *lines[position:]]


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def shortened(line: str) -> str:
    return line if len(line) <= _MAX_SHOWN_WIDTH else line[:_MAX_SHOWN_WIDTH] + " [...]"


def excerpt(lines: Sequence[str], start: int, end: int) -> str:
    indexes = range(max(start, 0), min(end, len(lines)))
    rows = [f"{index + 1}\t{shortened(lines[index])}" for index in indexes[:_MAX_SHOWN_LINES]]
    return "\n".join([*rows, "[...]"] if len(indexes) > _MAX_SHOWN_LINES else rows)


def at_lines(starts: Sequence[int]) -> str:
    numbers = ", ".join(str(start + 1) for start in starts[:MAX_LISTED])
    more = " and later" if len(starts) > MAX_LISTED else ""
    return f"at {'lines' if len(starts) > 1 else 'line'} {numbers}{more}"


def previews(lines: Sequence[str], starts: Sequence[int]) -> str:
    return "\n--\n".join(excerpt(lines, start - 1, start + 3) for start in starts[:MAX_LISTED])
