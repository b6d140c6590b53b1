"""Anchors, which name a line by its number and a hash of its text."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from xxhash import xxh32_intdigest

from proctor.agents.tools.base import ToolError
from proctor.agents.tools.lines import at_lines, shortened

_ANCHOR = re.compile(r"\s*(?:>>>)?\s*([0-9]{1,9}):([0-9a-fA-F]{2})\s*(?:\|.*)?", re.DOTALL)
_MAX_STALE_SHOWN = 20


class Anchor(NamedTuple):
    number: int
    hash: str

    @classmethod
    def of(cls, number: int, line: str) -> Self:
        data = "".join(line.split()).encode("utf-8", "surrogatepass")
        return cls(number, f"{xxh32_intdigest(data) % 256:02x}")

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ANCHOR.fullmatch(text)):
            raise ToolError(f"{shortened(text)!r} is no anchor. Copy what read shows before the bar, such as 12:a3.")
        return cls(int(match[1]), match[2].lower())

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


def anchored(number: int, line: str) -> str:
    return f"{Anchor.of(number, line)}| {line}"


def check(anchors: Iterable[Anchor], lines: Sequence[str]) -> None:
    """Raise `ToolError` unless each anchor matches its line.

    A stale anchor is never moved to another line, since one line in 256 has the same hash by chance.
    """
    stale = []
    for anchor in sorted(set(anchors)):
        if not 1 <= anchor.number <= len(lines):
            raise ToolError(f"there is no line {anchor.number}: the file has {len(lines)}. Read it again.")
        if anchor != Anchor.of(anchor.number, lines[anchor.number - 1]):
            stale.append(anchor)
    if stale:
        raise ToolError(_stale_report(stale[:_MAX_STALE_SHOWN], lines))


def _stale_report(stale: Sequence[Anchor], lines: Sequence[str]) -> str:
    now = [Anchor.of(number, line) for number, line in enumerate(lines, 1)]
    marked = {anchor.number for anchor in stale}
    rows = ["the lines marked >>> do not fit their anchors, so nothing was changed. Check them, and send it again."]
    for number in sorted({n for mark in marked for n in range(max(mark - 2, 1), min(mark + 2, len(lines)) + 1)}):
        rows.append(f"{'>>>' if number in marked else '   '} {shortened(anchored(number, lines[number - 1]))}")
    for anchor in stale:
        alike = [other.number - 1 for other in now if other.hash == anchor.hash]
        elsewhere = f" The hash {anchor.hash} is found {at_lines(alike)}." if alike else ""
        rows.append(f"{anchor} is now {now[anchor.number - 1]}.{elsewhere}")
    return "\n".join(rows)
