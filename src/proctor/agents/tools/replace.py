"""The edit tool that swaps one piece of text for another."""

from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext


@tool("edit", style="replace")
async def replace(context: ToolContext, path: str, old_text: str, new_text: str, all: bool = False) -> str:
    """Replace text in a file. old_text must occur exactly once, unless all is set."""
    text = await context.read(path)
    found = text.count(old_text) if old_text else 0
    if not found or (found > 1 and not all):
        raise ToolError(f"old_text occurs {found} times in {path}.")
    await context.write(path, text.replace(old_text, new_text))
    return f"Edited {path}."
