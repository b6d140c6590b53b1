"""The edit tool that swaps one piece of text for another."""

import asyncio
from functools import partial
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import Field

from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext, ToolSettings
from proctor.agents.tools.fuzzy import Windows, fitted
from proctor.agents.tools.guards import Force, check_shrink
from proctor.agents.tools.lines import at_lines, excerpt, previews, spliced, to_lines, to_text, with_lf
from proctor.sandboxes.workspace import MAX_FILE_BYTES

_HEAD_CHARACTERS = 2000
_QUICK_CHARACTERS = 20_000
"""In a file this short, an exact match takes less time than a change of thread."""


class Swapped(NamedTuple):
    text: str
    starts: list[int]
    """The line of each match, counted from 0."""
    loosely: bool = False


@tool("edit", style="replace")
async def replace(
    context: ToolContext,
    path: str,
    old_text: Annotated[str, Field(description="Text from the file, with enough around it to be unique.")],
    new_text: str,
    all: Annotated[bool, Field(description="Replace every occurrence.")] = False,
    force: Force = False,
) -> str:
    """Replace text in a file. old_text must occur exactly once, unless all is set."""
    before = await context.read(path)
    swapping = partial(swap, before, old_text, new_text, context.settings, every=all)
    is_quick = len(before) < _QUICK_CHARACTERS and with_lf(old_text) in before
    text, starts, loosely = swapping() if is_quick else await asyncio.to_thread(swapping)
    if context.settings.write_guards and not force:
        check_shrink(path, before, text)
    await context.edit(path, text)
    if len(starts) > 1:
        return f"Replaced {len(starts)} occurrences in {path}."
    done = f"Edited {path} {at_lines(starts)}{', where the text nearly matched' if loosely else ''}."
    if context.settings.fuzzy:
        return done
    return f"{done}\n{excerpt(to_lines(text), starts[0] - 2, starts[0] + len(to_lines(new_text)) + 2)}"


def swap(text: str, old: str, new: str, settings: ToolSettings, *, every: bool = False) -> Swapped:
    old, new = checked_pair(old, new)
    starts = occurrences(text, old, overlapping=not every)
    if not starts:
        return _swap_loosely(text, to_lines(old), to_lines(new), settings, every)
    if len(starts) > 1 and not every:
        raise ToolError(
            f"the text to replace occurs {len(starts)} times, {at_lines(starts)}. "
            f"Quote more of the lines around the one that you mean.\n{previews(to_lines(text), starts)}"
        )
    return Swapped(replaced(text, old, new), starts)


def replaced(text: str, old: str, new: str) -> str:
    if len(text) + text.count(old) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"the file would grow past {MAX_FILE_BYTES >> 20} MiB. Quote text that occurs less often.")
    return text.replace(old, new)


def checked_pair(old: str, new: str) -> tuple[str, str]:
    old, new = with_lf(old), with_lf(new)
    if not old:
        raise ToolError("old_text is empty. To insert, quote a neighbouring line and repeat it in new_text.")
    if old == new:
        raise ToolError("the old and the new text are the same, so nothing would change.")
    return old, new


def occurrences(text: str, old: str, *, overlapping: bool) -> list[int]:
    """Return the line, counted from 0, on which each occurrence of `old` starts."""
    starts, line, position, found = [], 0, 0, text.find(old)
    while found >= 0:
        line += text.count("\n", position, found)
        starts.append(line)
        position, found = found, text.find(old, found + (1 if overlapping else len(old)))
    return starts


def _swap_loosely(text: str, old: list[str], new: list[str], settings: ToolSettings, every: bool) -> Swapped:
    lines = to_lines(text)
    windows = Windows(lines, old)
    starts = windows.matching(settings.fuzzy_threshold) if settings.fuzzy and "".join(old).strip() else []
    if not starts:
        need = f"A match must be {settings.fuzzy_threshold:.0%} alike" if settings.fuzzy else "It must match exactly"
        hint = windows.nearest() or f"Nothing is like it. The file begins:\n{text[:_HEAD_CHARACTERS]}"
        # A message that ends in the file's text can pass for a success.
        advice = "Nothing was changed. Send the call again with the text as the file has it."
        raise ToolError(f"the text to replace was not found. {need}. {hint}\n{advice}")
    if any(not every or later < earlier + len(old) for earlier, later in pairwise(starts)):
        raise ToolError(
            f"the text to replace was not found exactly, and {len(starts)} places are like it, {at_lines(starts)}. "
            f"Quote the one that you mean exactly.\n{previews(lines, starts)}"
        )
    splices = [splice for start in starts for splice in fitted(lines, start, old, new)]
    return Swapped(to_text(spliced(lines, splices)), starts, loosely=True)
