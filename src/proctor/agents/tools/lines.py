"""What the line-based edit tools share: lines without their ends, showing them, and splicing new ones in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proctor.agents.tools.base import ToolError

MAX_LISTED = 5
_MAX_SHOWN_LINES = 20
_MAX_SHOWN_WIDTH = 300


class Splice(NamedTuple):
    """Lines `start:end`, counted from 0, give way to `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]


def to_lines(text: str) -> list[str]:
    """A last newline ends a line, and starts none."""
    return text.removesuffix("\n").split("\n") if text else []


def to_text(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def spliced(lines: Sequence[str], splices: Iterable[Splice]) -> list[str]:
    """All splices count in the same `lines`. Insertions at one place keep their order."""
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
    return "\n".join(rows + ["[...]"] * (len(indexes) > _MAX_SHOWN_LINES))


def at_lines(starts: Sequence[int]) -> str:
    numbers = ", ".join(str(start + 1) for start in starts[:MAX_LISTED])
    return f"at line{'s' * (len(starts) > 1)} {numbers}{' and later' * (len(starts) > MAX_LISTED)}"


def previews(lines: Sequence[str], starts: Sequence[int]) -> str:
    return "\n--\n".join(excerpt(lines, start - 1, start + 3) for start in starts[:MAX_LISTED])
