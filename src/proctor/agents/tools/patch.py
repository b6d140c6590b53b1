"""The edit tool that applies a diff to one file, and forgives much in how it is written."""

import asyncio
from typing import Annotated, Literal

from pydantic import Field

from proctor.agents.tools import unified
from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext, ToolSettings
from proctor.agents.tools.fuzzy import fitted
from proctor.agents.tools.lines import Splice, spliced, to_lines, to_text
from proctor.agents.tools.locate import Locator, starts_of
from proctor.agents.tools.replace import swap


@tool("edit", style="patch")
async def patch(
    context: ToolContext,
    path: str,
    op: Literal["update", "create", "delete"] = "update",
    rename: Annotated[str | None, Field(description="A new path for the updated file.")] = None,
    diff: Annotated[str | None, Field(description="Hunks for update, or the content for create.")] = None,
) -> str:
    """Update, create or delete one file.

    A hunk starts with `@@`, or with `@@ ` and a line from above the change, such as a function's first.
    Its lines start with a space (context), - (remove) or + (add). Give enough context to match only once:

    @@ def total(items):
         result = 0
    -    for item in items[1:]:
    +    for item in items:
    """
    if rename and op != "update":
        raise ToolError(f"rename goes with op=update, not with {op}.")
    if op == "delete":
        await context.delete(path)
        return f"Deleted {path}."
    if diff is None and not rename:
        raise ToolError(f"op={op} needs a diff.")
    if op == "create":
        verb = "Overwrote" if await context.exists(path) else "Created"
        content, was_a_diff = unified.new_content(diff or "")
        await context.write(path, content)
        note = " The content was read as a diff, so each line's first + was removed." if was_a_diff else ""
        return f"{verb} {path}.{note}"
    notes: list[str] = []
    if diff or not rename:
        hunks = unified.parse(diff or "")
        text, notes = await asyncio.to_thread(_patched, await context.read(path), hunks, context.settings)
        await (context.write if rename else context.edit)(path, text)
    if rename:
        await context.move(path, rename)
    return " ".join([f"Moved {path} to {rename}." if rename else f"Updated {path}.", *notes])


def _patched(text: str, hunks: list[unified.Hunk], settings: ToolSettings) -> tuple[str, list[str]]:
    lines, first = to_lines(text), hunks[0]
    if len(hunks) == 1 and _is_bare(first) and not starts_of(lines, first.old):
        swapped = swap(text, "\n".join(first.old), "\n".join(first.new), settings)
        return swapped.text, [_loose_note(1, swapped.starts[0])]
    locator = Locator(lines, fuzzy=settings.fuzzy)
    splices: list[Splice] = []
    notes, cursor = [], 0
    for number, hunk in enumerate(hunks, 1):
        try:
            start, old, new = locator.place(hunk, cursor)
        except ToolError as error:
            raise ToolError(f"hunk {number} does not apply, so nothing was changed: {error}") from None
        if lines[start : start + len(old)] != hunk.old:
            notes.append(_loose_note(number, start))
        made = fitted(lines, start, old, new)
        splices += made
        cursor = made[-1].end if made else start
    return to_text(spliced(lines, splices)), notes


def _is_bare(hunk: unified.Hunk) -> bool:
    """Say whether a hunk is only a text and its replacement, with no context. These may be parts of lines."""
    placed = hunk.anchors or hunk.hint is not None or hunk.at_end or hunk.side(" ")
    return not placed and any(hunk.old) and any(hunk.new)


def _loose_note(number: int, start: int) -> str:
    return f"Hunk {number} matched loosely, at line {start + 1}."
