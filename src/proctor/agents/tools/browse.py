"""The tools that read a file and list a folder."""

from typing import Annotated

from pydantic import Field

from proctor.agents.tools.anchors import Anchor
from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.core.diffs import split_lines

MAX_LINES = 2000
MAX_CHARACTERS = 100_000
MAX_ENTRIES = 1000


@tool("read")
async def read(
    context: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=1, description="The first line to show, counted from 1.")] = 1,
    limit: Annotated[int, Field(ge=1, description="How many lines to show.")] = MAX_LINES,
) -> str:
    """Show a text file."""
    lines = split_lines(await context.read(path))
    if offset > max(len(lines), 1):
        raise ToolError(f"{path} has only {len(lines)} lines.")
    shown: list[str] = []
    room = MAX_CHARACTERS
    for number, line in enumerate(lines[offset - 1 : offset - 1 + limit], offset):
        row = _label(context, number, line) + line
        if len(row) > room:
            if not shown:
                shown.append(f"{row[:room]}\n[Line {number} is cut here. A search shows the text around a match.]")
            break
        shown.append(row)
        room -= len(row)
    end = offset - 1 + len(shown)
    more = f"\n[{len(lines) - end} more lines. Read on with offset={end + 1}.]" if end < len(lines) else ""
    return "".join(shown) + more or "[The file is empty.]"


def _label(context: ToolContext, number: int, line: str) -> str:
    if context.anchors:
        return f"{Anchor.of(number, line)}| "
    return f"{number}\t" if context.numbers else ""


@tool("search")
async def ls(context: ToolContext, path: str = ".") -> str:
    """List a folder. The names of folders end with a slash."""
    entries = await context.list(path)
    names = [f"{entry.name}/" if entry.is_folder else entry.name for entry in entries[:MAX_ENTRIES]]
    if len(entries) > MAX_ENTRIES:
        names.append(f"[{len(entries) - MAX_ENTRIES} more entries]")
    return "\n".join(names) or "[The folder is empty.]"
