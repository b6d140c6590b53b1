"""The edit tool that names lines by their anchors, so that the model need not quote them."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from proctor.agents.tools import anchors
from proctor.agents.tools.anchors import Anchor
from proctor.agents.tools.base import Arguments, ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.lines import Splice, indent_of, spliced, to_lines, to_text, with_lf
from proctor.agents.tools.replace import swap

_PASTED_ANCHOR = re.compile(r"\d+:[0-9a-f]{2}\| ?")
# A plus before a digit, or before one space, is more likely a number, a list item or a sum than a diff's mark.
_DIFF_MARK = re.compile(r"\+(?![+\d]| \S)")


class SetLine(Arguments):
    anchor: str
    new_text: str


class ReplaceLines(Arguments):
    start_anchor: str
    end_anchor: str
    new_text: str


class InsertAfter(Arguments):
    anchor: str
    text: str = Field(min_length=1)


class Replace(Arguments):
    old_text: str
    new_text: str
    all: bool = False


class AnchoredEdit(Arguments):
    set_line: SetLine | None = None
    replace_lines: ReplaceLines | None = None
    insert_after: InsertAfter | None = None
    replace: Replace | None = None

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("an edit has exactly one of set_line, replace_lines, insert_after and replace")
        return self


class _Span(NamedTuple):
    first: Anchor
    last: Anchor
    text: str
    inserts: bool = False


@tool("edit", style="hashline")
async def hashline(context: ToolContext, path: str, edits: Annotated[list[AnchoredEdit], Field(min_length=1)]) -> str:
    """Edit a file by anchors. read shows each line as `12:a3| text`, and 12:a3 is that line's anchor.

    Each edit has one key: set_line replaces a line, replace_lines a range with both ends, insert_after adds
    lines, and replace swaps quoted text once the others are made. Empty new_text deletes. Give new lines in
    full, with their indentation and without anchors. All anchors refer to the file as it is before the call,
    and edits must not overlap. Read again before you edit the same file again.
    """
    lines = to_lines(await context.read(path))
    spans = list(_spans(edits))
    anchors.check((anchor for span in spans for anchor in (span.first, span.last)), lines)
    splices = dict(_splice(span, lines) for span in spans)
    text = to_text(spliced(lines, splices))
    for item in dict.fromkeys(edit.replace for edit in edits if edit.replace):
        text, *_ = await asyncio.to_thread(swap, text, item.old_text, item.new_text, context.settings, every=item.all)
    await context.edit(path, text)
    notes = [note for splice, removals in splices.items() for note in (*removals, *_likely_mistakes(splice, lines))]
    return "\n".join([f"Edited {path}.", *notes])


def _spans(edits: Sequence[AnchoredEdit]) -> Iterator[_Span]:
    for edit in edits:
        if line := edit.set_line:
            yield _Span(Anchor.parse(line.anchor), Anchor.parse(line.anchor), line.new_text)
        elif run := edit.replace_lines:
            yield _Span(Anchor.parse(run.start_anchor), Anchor.parse(run.end_anchor), run.new_text)
        elif after := edit.insert_after:
            yield _Span(Anchor.parse(after.anchor), Anchor.parse(after.anchor), after.text, inserts=True)


def _splice(span: _Span, lines: Sequence[str]) -> tuple[Splice, list[str]]:
    """Return the change, and a note for each kind of prefix that was removed from its text."""
    if span.first.number > span.last.number:
        raise ToolError(f"the range {span.first} to {span.last} is backwards. Exchange its anchors.")
    new = to_lines(with_lf(span.text))
    notes, filled = [], sum(map(bool, new))
    for prefix, name, least in ((_PASTED_ANCHOR, "anchor", filled / 2), (_DIFF_MARK, "+", max(filled, 2))):
        marks = [prefix.match(line) for line in new]
        if any(marks) and sum(map(bool, marks)) >= least and not any(map(prefix.match, lines)):
            new = [line[mark.end() :] if mark else line for line, mark in zip(new, marks, strict=True)]
            notes.append(
                f"Note: the {name} that began the new lines at {span.first} was removed. "
                "If it belongs in the file, put it back with a replace edit."
            )
    return Splice(span.first.number - (not span.inserts), span.last.number, tuple(new)), notes


def _likely_mistakes(splice: Splice, lines: Sequence[str]) -> Iterator[str]:
    """Yield a note on each likely mistake in a splice. It may be intended, so it is reported and not undone."""
    start, end, new = splice
    if not new:
        return
    for index, line in ((start - 1, new[0]), (end, new[-1])):
        if 0 <= index < len(lines) and line == lines[index] and re.search(r"\w", line):
            yield f"Note: the new text repeats its neighbour, which was line {index + 1}. Both are in the file now."
    if any(map(_DIFF_MARK.match, new)) and not any(map(_DIFF_MARK.match, lines)):
        yield "Note: a new line starts with +, which was written as given."
    if start < end and indent_of(lines[start]) and new[0] and not indent_of(new[0]):
        yield f"Note: line {start + 1} was indented, and its new text is not."
