"""Blocks on a terminal, in which no text can become an escape code."""

import os
import sys
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from proctor.core.text import printable
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit with 1, which says that a gate failed.
        raise BrokenPipeError


def show(blocks: Iterable[Block]) -> None:
    """Print blocks to standard output. Long lines stay whole, so that piped output can be searched."""
    styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    console = _Console(file=sys.stdout, highlight=False, soft_wrap=True, color_system="auto" if styled else None)
    for block in blocks:
        console.print(Text("\n").join(_lines(block)), end="\n\n")


def _lines(block: Block) -> Iterator[Text]:
    match block:
        case Heading():
            yield Text(printable(block.text), style="bold underline" if block.level < 3 else "bold")
        case Paragraph():
            yield Text(printable(block.text), style="yellow" if block.warning else "")
        case Verbatim():
            yield from (Text(f"    {line}") for line in printable(block.text).rstrip().split("\n"))
        case Table():
            rows = [[" ".join(printable(cell).split()) for cell in row] for row in (block.header, *block.rows)]
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            for number, row in enumerate(rows):
                padding = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
                cells = (
                    c + p if i < block.labels else p + c for i, (c, p) in enumerate(zip(row, padding, strict=True))
                )
                yield Text("  ".join(cells).rstrip(), style="" if number else "bold")
