"""Blocks on a terminal, in which no text can become an escape code."""

import os
import sys
from collections.abc import Iterable, Iterator

import click

from proctor.core.text import printable
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim


def show(blocks: Iterable[Block]) -> None:
    """Print blocks to standard output. Long lines stay whole, so that piped output can be searched."""
    styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for block in blocks:
        text = "\n".join(_lines(block))
        print(text if styled else click.unstyle(text), end="\n\n", flush=True)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading():
            yield click.style(printable(block.text).expandtabs(), bold=True, underline=block.level < 3 or None)
        case Paragraph():
            text = printable(block.text).expandtabs()
            yield click.style(text, fg="yellow") if block.warning else text
        case Verbatim():
            yield from (f"    {line}".expandtabs() for line in printable(block.text).rstrip().split("\n"))
        case Table():
            rows = [[" ".join(printable(cell).split()) for cell in row] for row in (block.header, *block.rows)]
            widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
            for number, row in enumerate(rows):
                padding = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
                cells = (
                    c + p if i < block.labels else p + c for i, (c, p) in enumerate(zip(row, padding, strict=True))
                )
                line = "  ".join(cells).rstrip()
                yield line if number else click.style(line, bold=True)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
