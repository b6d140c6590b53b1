"""Blocks as Markdown, in which no text can become markup."""

import re
from collections.abc import Iterable

from proctor.core.text import printable
from proctor.reports.blocks import Block, Heading, Paragraph, Table, Verbatim

# An underscore within a word is plain already; an address would become a link, and @name a mention.
_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])|\$(?![\d,.]+$)|:(?=//)|(?<=www)\.|@|^[-+=](?=.)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")
_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"})


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return _LIST_NUMBER.sub(r"\1\\\2", escaped).translate(_ENTITIES)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {escape(block.text)}"
        case Paragraph():
            return f"> {escape(block.text)}" if block.warning else escape(block.text)
        case Verbatim():
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", block.text)), default=0))
            return f"{fence}text\n{printable(block.text).rstrip()}\n{fence}"
        case Table():
            rule = ["---" if column < block.labels else "---:" for column in range(len(block.header))]
            rows = [map(escape, block.header), rule, *(map(escape, row) for row in block.rows)]
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
