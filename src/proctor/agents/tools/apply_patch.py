"""The edit tool that applies one strict patch to several files."""

import asyncio
from collections.abc import Sequence

from proctor.agents.tools import envelope
from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.fuzzy import fitted
from proctor.agents.tools.lines import Splice, at_lines, shortened, spliced, to_lines, to_text
from proctor.agents.tools.locate import ambiguous, not_found, starts_of
from proctor.agents.tools.unified import Hunk, added_text


@tool("edit", style="apply_patch")
async def apply_patch(context: ToolContext, patch: str) -> str:
    """Add, update and delete files with one patch. If any part fails, nothing is changed.

    *** Begin Patch
    *** Update File: src/sum.py
    @@ def total(items):
         result = 0
    -    for item in items[1:]:
    +    for item in items:
    *** Add File: notes.txt
    +Every line of a new file starts with a plus.
    *** Delete File: old.py
    *** End Patch

    There are no line numbers. Hunks go in file order. Each starts with @@, which may name a line above the
    change. Its context and removed lines must match exactly once from there to the end of the file.
    """
    done = []
    for section in envelope.parse(patch):
        try:
            done.append(await _carry_out(context, section))
        except ToolError as error:
            raise ToolError(f"no file was changed. {section.verb} File: {section.path}: {error}") from None
    return "\n".join(done)


async def _carry_out(context: ToolContext, section: envelope.Section) -> str:
    path = section.path
    if section.verb == "Delete":
        await context.delete(path)
        return f"Deleted {path}."
    if section.verb == "Add":
        if await context.exists(path):
            raise ToolError("it already exists. Use *** Update File, or delete it first.")
        while section.added[-1:] == [""]:
            section.added.pop()
        await context.write(path, added_text(section.added))
        return f"Added {path}."
    text, loosely = await asyncio.to_thread(_updated, to_lines(await context.read(path)), section.hunks)
    await context.edit(path, text)
    return f"Updated {path}{', ignoring trailing whitespace' if loosely else ''}."


def _updated(lines: list[str], hunks: Sequence[Hunk]) -> tuple[str, bool]:
    splices: list[Splice] = []
    cursor, loosely = 0, False
    for number, hunk in enumerate(hunks, 1):
        try:
            start = _place(lines, hunk, cursor)
        except ToolError as error:
            raise ToolError(f"hunk {number}: {error}") from None
        cursor = start + len(hunk.old)
        loosely |= lines[start:cursor] != hunk.old
        splices += fitted(lines, start, hunk.old, hunk.new)
    return to_text(spliced(lines, splices)), loosely


def _place(lines: list[str], hunk: Hunk, cursor: int) -> int:
    for anchor in hunk.anchors:
        holding = [index for index in range(cursor, len(lines)) if anchor in lines[index]]
        if not holding:
            raise ToolError(f"no line from {cursor + 1} on holds the anchor {shortened(anchor)!r}. Try @@ alone.")
        cursor = holding[0]
    if hunk.old:
        return _only_match(lines, hunk, cursor)
    if not lines:
        return 0
    if not hunk.anchors:
        raise ToolError("it only adds lines, so it needs context lines, or an @@ anchor to go below.")
    # With no old lines to confirm it, the first line that holds the anchor would be a guess.
    holding = [index for index in holding if lines[index].strip() == hunk.anchors[-1]] or holding
    if len(holding) > 1:
        raise ambiguous("its anchor is", lines, holding)
    return holding[0] + 1


def _only_match(lines: list[str], hunk: Hunk, cursor: int) -> int:
    exact = starts_of(lines, hunk.old)
    loose = starts_of([line.rstrip() for line in lines], [line.rstrip() for line in hunk.old])
    starts = [start for start in exact if start >= cursor] or [start for start in loose if start >= cursor]
    if hunk.at_end and (last := len(lines) - len(hunk.old)) in starts:
        return last
    if len(starts) > 1:
        raise ambiguous("its lines are", lines, starts)
    if starts:
        return starts[0]
    if loose:
        raise ToolError(
            f"its lines are {at_lines(loose)}, above its anchor or the previous hunk's end. Keep file order."
        )
    raise not_found(lines, hunk.old)
