"""Reading the `apply_patch` tool's patches: sections for several files, without line numbers."""

import re
from dataclasses import dataclass, field

from proctor.agents.tools.base import ToolError
from proctor.agents.tools.lines import shortened, to_lines, with_lf
from proctor.agents.tools.unified import NO_NEWLINE, Hunk

_SECTION = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_WRAPPING = ("*** Begin Patch", "*** End Patch")
_SECTIONS = "*** Add File: path, *** Update File: path or *** Delete File: path"


@dataclass
class Section:
    verb: str
    path: str
    added: list[str] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)


def parse(patch: str) -> list[Section]:
    # If only the added lines end in CRLF, they are a new file's own line ends.
    rows = to_lines(with_lf(patch) if patch.lstrip().partition("\n")[0].endswith("\r") else patch)
    sections: list[Section] = []
    current = None
    for number, row in enumerate(rows, 1):
        directive = row.rstrip("* \t\r")
        try:
            if directive in _WRAPPING:
                current = None
            elif (match := _SECTION.match(directive)) and match[2].strip():
                current = Section(match[1], match[2].strip())
                sections.append(current)
            else:
                _take(row, current)
        except ToolError as error:
            raise ToolError(f"line {number} of the patch, {shortened(row)!r}, {error}") from None
    if not sections:
        raise ToolError(f"the patch has no operations. Start each with {_SECTIONS}.")
    for section in sections:
        if section.verb == "Update" and not (section.hunks and all(any(hunk.rows) for hunk in section.hunks)):
            raise ToolError(f"the update of {section.path} has an empty hunk, or none. Add its - and + lines.")
    return sections


def _take(row: str, section: Section | None) -> None:
    if section and section.hunks and row.rstrip("* \r") == "*** End of File":
        section.hunks[-1].at_end = True
    elif row.startswith("***"):
        raise ToolError(f"is an unknown directive. Use {_SECTIONS}.")
    elif section is None or section.verb == "Delete":
        if row.strip():
            raise ToolError("follows a Delete, which has no body." if section else f"needs a section: {_SECTIONS}.")
    elif section.verb == "Update":
        _take_update(row.removesuffix("\r"), section.hunks)
    elif row[:1] in "+" or row == NO_NEWLINE:
        section.added.append(row)
    else:
        raise ToolError("is part of a new file, so it must start with +.")


def _take_update(row: str, hunks: list[Hunk]) -> None:
    if row == NO_NEWLINE or not (row or hunks):
        return
    if not hunks or (row.startswith("@@") and hunks[-1].rows):
        hunks.append(Hunk())
    if row.startswith("@@"):
        hunks[-1].anchors += filter(None, [row[2:].strip().removesuffix("@@").strip()])
    elif row[:1] in " -+":
        hunks[-1].rows.append(row)
    else:
        raise ToolError("must start with a space (context), - or +.")
