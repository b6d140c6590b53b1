"""A file's text as UTF-8 with LF line ends, addressed by byte and by line."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple


class TextEdit(NamedTuple):
    start: int
    end: int
    new: bytes


class SourceText:
    """A file's bytes, addressed by offset or by row. Rows count from 0."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def lines(self) -> list[bytes]:
        return self.data.splitlines(keepends=True)

    @cached_property
    def starts(self) -> list[int]:
        """Each row's offset, and then the end of the text."""
        return [0, *accumulate(map(len, self.lines))]

    def row(self, offset: int) -> int:
        return min(bisect_right(self.starts, offset), len(self.lines)) - 1

    def rows(self, first: int, end: int) -> bytes:
        return b"".join(self.lines[first:end])

    def indent(self, row: int) -> bytes:
        return self.lines[row].removesuffix(self.lines[row].lstrip(b" \t"))

    def replacing(self, first: int, end: int, new: bytes) -> TextEdit:
        return TextEdit(self.starts[first], self.starts[end], new)

    def edited(self, edits: Iterable[TextEdit]) -> bytes:
        data = self.data
        for start, end, new in sorted(edits, reverse=True):
            data = data[:start] + new + data[end:]
        return data


def is_quotable(code: bytes) -> bool:
    """Say whether code can be copied from a prompt, as it has no trailing whitespace or invisible character."""
    return not re.search(rb"[ \t]$", code, re.MULTILINE) and re.sub("[\t\n]", "", code.decode()).isprintable()


def fenced(code: bytes, language: str) -> str:
    text = code.decode().removesuffix("\n")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
