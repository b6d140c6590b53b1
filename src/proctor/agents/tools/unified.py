"""Reading the `patch` tool's diffs: unified diffs, and the looser forms that models write."""

import re
from dataclasses import dataclass, field

from proctor.agents.tools.base import ToolError
from proctor.agents.tools.lines import to_lines, to_text, with_lf

NO_NEWLINE = "\\ No newline at end of file"
_FILE = re.compile(r"\*\*\* (?:Update|Add|Delete) File:\s*(.*?)[\s*]*$|diff --git .* b/(.*)")
_WRAPPING = re.compile(r"\*\*\*(?: (?:Begin|End) Patch[ *]*)?\s*$")
_GIT_HEADER = re.compile(r"(?:---|\+\+\+|index|(?:new|deleted) file mode|(?:old|new) mode|similarity index) ")
_RANGES = re.compile(r"-(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)?\s*(?:@@(.*))?$")
_LINE = re.compile(r"lines? (\d{1,9})(?:\s*-\s*\d+)?$", re.IGNORECASE)


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)
    hint: int | None = None
    """Where the old lines are said to start, counted from 0."""
    at_end: bool = False
    rows: list[str] = field(default_factory=list)
    """The hunk's lines. Each begins with a space, `-` or `+`, or is empty."""

    def side(self, signs: str) -> list[str]:
        """Return the lines with one of these signs, without the sign. Empty rows at the end are only separators."""
        rows = list(self.rows)
        while rows and not rows[-1]:
            rows.pop()
        return [row[1:] for row in rows if row[:1] in signs]

    @property
    def old(self) -> list[str]:
        return self.side(" -")

    @property
    def new(self) -> list[str]:
        return self.side(" +")


def parse(diff: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    for row in _unwrapped(with_lf(diff)):
        if row.strip() in ("...", "\u2026") and not row.startswith(" "):
            continue
        if not hunks and not row:
            continue
        if not hunks or (row.startswith("@@") and hunks[-1].rows):
            hunks.append(Hunk())
        if row.startswith("@@"):
            _read_header(row[2:].strip(), hunks[-1])
        elif row.rstrip() == "*** End of File":
            hunks[-1].at_end = True
        elif row != NO_NEWLINE:
            hunks[-1].rows.append(row if row[:1] in " -+" else f" {row}")
    if not hunks:
        raise ToolError("the diff has no hunks. Start each with @@, and each of its lines with a space, - or +.")
    for number, hunk in enumerate(hunks, 1):
        if not any(hunk.rows):
            raise ToolError(f"hunk {number} is empty. Follow its @@ with lines that start with a space, - or +.")
    return hunks


def new_content(diff: str) -> tuple[str, bool]:
    """Return a new file's text, and whether it was given as added lines and not plainly."""
    rows = [row for row in _unwrapped(diff) if not row.startswith("@@")]
    if not any(rows) or any(row[:1] not in "+" and row != NO_NEWLINE for row in rows):
        return to_text(to_lines(diff)), False
    return added_text(rows), True


def added_text(rows: list[str]) -> str:
    text = to_text(row[1:] for row in rows if row != NO_NEWLINE)
    return text.removesuffix("\n") if rows[-1:] == [NO_NEWLINE] else text


def _unwrapped(diff: str) -> list[str]:
    rows, kept = to_lines(diff), list[str]()
    files, header_pairs = set(), 0
    for index, row in enumerate(rows):
        # Within a hunk, `--- x` removes the line `-- x`, so only all three rows make a header.
        starts = [following[:4] for following in rows[index : index + 3]]
        header_pairs += starts == ["--- ", "+++ ", "@@ -"]
        if match := _FILE.match(row):
            files.add(match[1] or match[2])
        elif not _WRAPPING.match(row) and (kept or not _GIT_HEADER.match(row)):
            kept.append(row)
    if len(files) > 1 or header_pairs > 1:
        raise ToolError("the diff covers several files. Make one call for each.")
    return kept


def _read_header(text: str, hunk: Hunk) -> None:
    if ranges := _RANGES.match(text):
        # An empty range names the line before it.
        hunk.hint = max(int(ranges[1]) - (ranges[2] != "0"), 0)
        text = ranges[3] or ""
    text = text.removesuffix("@@").strip()
    if line := _LINE.match(text):
        hunk.hint = max(int(line[1]) - 1, 0)
    elif text.lower() in ("top of file", "start of file", "beginning of file"):
        hunk.hint = 0
    elif text:
        hunk.anchors.append(text)
