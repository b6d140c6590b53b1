"""The tool that writes whole files."""

from proctor.agents.tools.base import tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.guards import Force, check_shrink, check_syntax
from proctor.agents.tools.lines import shortened, to_lines, with_lf
from proctor.core.diffs import unified

_MAX_DIFF_LINES = 120


@tool("write")
async def write(context: ToolContext, path: str, content: str, force: Force = False) -> str:
    """Create a file, or replace all of its content."""
    before = await context.read(path) if await context.is_text(path) else None
    if context.settings.write_guards and not force:
        check_syntax(path, content)
        check_shrink(path, before or "", with_lf(content))
    await context.write(path, content)
    if before is None or not await context.is_text(path):
        return f"Wrote {path}."
    diff = to_lines(unified(before, await context.read(path), context=1))
    more = [f"[{len(diff) - _MAX_DIFF_LINES} more lines]"] if len(diff) > _MAX_DIFF_LINES else []
    head = f"Wrote {path}. The change:" if diff else f"Wrote {path}, which is as it was."
    return "\n".join([head, *map(shortened, diff[:_MAX_DIFF_LINES]), *more])
