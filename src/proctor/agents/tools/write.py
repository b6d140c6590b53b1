"""The tool that writes whole files."""

from proctor.agents.tools.base import tool
from proctor.agents.tools.context import ToolContext


@tool("write")
async def write(context: ToolContext, path: str, content: str) -> str:
    """Create a file, or replace all of its content."""
    await context.write(path, content)
    return f"Wrote {path}."
