"""A report's contents, before they are drawn for a terminal or written as Markdown. All text is plain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from proctor.reports.numbers import UNKNOWN


class Link(str):
    """A heading's or a cell's text that, in a browser, opens the trials which match these filters."""

    filters: dict[str, object]

    def __new__(cls, text: str, **filters: object) -> Self:
        link = super().__new__(cls, text)
        link.filters = filters
        return link


def trials_link(trials: int, **filters: object) -> str:
    """Return a number of trials as a cell that opens them."""
    return Link(f"{trials:,}", **filters) if trials else "0"


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns hold text. The rest hold figures."""

    def without_empty_columns(self) -> "Table":
        """Return the table without the columns that have no figure in any row."""
        kept = [
            column
            for column in range(len(self.header))
            if column < self.labels or any(row[column] != UNKNOWN for row in self.rows)
        ]
        header, *rows = ([row[column] for column in kept] for row in (self.header, *self.rows))
        return Table(header, rows, self.labels)


Block = Heading | Paragraph | Verbatim | Table
