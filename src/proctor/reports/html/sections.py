"""The blocks of a text report as data for the pages."""

from collections.abc import Iterable

from proctor.core.text import printable
from proctor.core.values import Json
from proctor.reports.blocks import Block, Heading, Link, Paragraph, Table, Verbatim
from proctor.reports.html.texts import shown


def sections(blocks: Iterable[Block]) -> list[Json]:
    """Cut blocks into sections at each second-level heading, and a section into entries at each lower one."""
    found = [_section("Summary")]
    current = found[0]
    for block in blocks:
        if not isinstance(block, Heading):
            current["blocks"].append(_block(block))
        elif block.level == 2:
            found.append(current := _section(block.text))
        elif block.level > 2:
            found[-1]["entries"].append(current := {"title": _label(block.text), "blocks": []})
    return found


def _section(title: str) -> Json:
    return {"title": printable(title), "blocks": [], "entries": []}


def _block(block: Table | Paragraph | Verbatim) -> Json:
    if isinstance(block, Table):
        header, *rows = (list(map(_label, row)) for row in (block.header, *block.rows))
        return {"type": "Table", "header": header, "rows": rows, "labels": block.labels}
    warning = isinstance(block, Paragraph) and block.warning
    return {"type": type(block).__name__, "text": shown(block.text), "warning": warning}


def _label(text: str) -> str | Json:
    return {"text": printable(text), "filters": text.filters} if isinstance(text, Link) else printable(text)
