"""An edit tool of your own, which names lines by number. Copy it, and change what it does."""

from proctor.agents.tools import ToolContext, ToolError, tool


# The "lines" style makes `read` number its lines, and lets the sim/ models call this tool.
@tool("edit", style="lines")
async def edit_lines(context: ToolContext, path: str, start_line: int, end_line: int, new_text: str) -> str:
    """Replace the lines from start_line to end_line, both included and counted from 1.

    Empty new_text deletes them. To insert before start_line, set end_line to start_line - 1.
    An edit moves the lines below it, so work from the bottom of a file up.
    """
    lines = _lines(await context.read(path))
    if not 0 <= start_line - 1 <= end_line <= len(lines):
        raise ToolError(f"{start_line} to {end_line} is no range in {path}, which has {len(lines)} lines.")
    lines[start_line - 1 : end_line] = _lines(new_text)
    await context.edit(path, "".join(line + "\n" for line in lines))
    return f"Edited {path}, which now has {len(lines)} lines."


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
