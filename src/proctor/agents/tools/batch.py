"""The edit tool that makes many exact replacements at once, or none."""

import asyncio
from typing import Annotated

from pydantic import AliasChoices, Field

from proctor.agents.tools.base import Arguments, ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.fuzzy import Windows
from proctor.agents.tools.lines import at_lines, to_lines
from proctor.agents.tools.replace import checked_pair, occurrences, replaced
from proctor.core.errors import WorkspaceError
from proctor.core.text import count


class BatchEdit(Arguments):
    path: str
    old_text: str = Field(validation_alias=AliasChoices("old_text", "old_str"))
    new_text: str = Field(validation_alias=AliasChoices("new_text", "new_str"))
    count: int = Field(default=1, ge=1, description="How often old_text occurs. Every occurrence is replaced.")


@tool("edit", style="batch")
async def batch(context: ToolContext, edits: Annotated[list[BatchEdit], Field(min_length=1)]) -> str:
    """Make several exact replacements, in one file or many.

    They are made in order, so each sees the results of those before it. If any fails, none is made.
    """
    problems = []
    for number, edit in enumerate(edits, 1):
        try:
            await _make(context, edit)
        except (ToolError, WorkspaceError) as error:
            problems.append(f"Edit {number} ({edit.path}): {error}")
    if problems:
        head = f"{len(problems)} of {count(len(edits), 'edit')} failed, so none was made. Send them all again."
        raise ToolError("\n".join([head, *problems]))
    paths = ", ".join(dict.fromkeys(edit.path for edit in edits))
    return f"Made {count(sum(edit.count for edit in edits), 'replacement')} in {paths}."


async def _make(context: ToolContext, edit: BatchEdit) -> None:
    old, new = checked_pair(edit.old_text, edit.new_text)
    text = await context.read(edit.path)
    starts = occurrences(text, old, overlapping=edit.count == 1)
    if not starts:
        windows = await asyncio.to_thread(Windows, to_lines(text), to_lines(old))
        raise ToolError(f"old_text was not found. {windows.nearest() or 'Read the file again.'}")
    if len(starts) != edit.count:
        raise ToolError(
            f"old_text occurs {count(len(starts), 'time')}, {at_lines(starts)}, but count is {edit.count}. "
            "Quote more lines, or correct count."
        )
    await context.edit(edit.path, replaced(text, old, new))
