"""A file's change as hunks that apply one after another, and the tool arguments for them in each edit style."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from proctor.core.diffs import changed_blocks
from proctor.core.profile import EditStyle

CallArguments = dict[str, JsonValue]


@dataclass(frozen=True)
class PlannedEdit:
    start: int
    """Counted from 0, in the file before any hunk."""
    old: Sequence[str]
    new: Sequence[str]
    above: Sequence[str]
    """With `below`, enough context to be unique once the earlier hunks are applied."""
    below: Sequence[str]

    def quoted(self, middle: Sequence[str]) -> str:
        return "".join([*self.above, *middle, *self.below])

    def as_diff(self) -> str:
        sides = ((" ", self.above), ("-", self.old), ("+", self.new), (" ", self.below))
        return "@@\n" + "".join(sign + line.removesuffix("\n") + "\n" for sign, lines in sides for line in lines)


def hunks_between(old: list[str], new: list[str]) -> list[PlannedEdit]:
    hunks = []
    for block in changed_blocks(old, new):
        done, removed, rest = new[: block.new_start], old[block.start : block.end], old[block.end :]
        text, reach = "".join(done + removed + rest), 1
        # Tools that match whole lines see a last line as ended, whether it is or not.
        ended = text.removesuffix("\n") + "\n"
        while True:
            hunk = PlannedEdit(block.start, removed, new[block.new_start : block.new_end], done[-reach:], rest[:reach])
            quote = hunk.quoted(removed)
            if ended.find(quote) == ended.rfind(quote) and (quote.strip() or quote == text):
                break
            reach *= 2
        hunks.append(hunk)
    return hunks


def edits(style: EditStyle, path: str, hunks: Sequence[PlannedEdit], anchors: Mapping[int, str]) -> list[CallArguments]:
    """Return the arguments of the calls that make these hunks. `anchors` are hashline's, by line number."""
    match style:
        case "replace":
            return [{"path": path, "old_text": h.quoted(h.old), "new_text": h.quoted(h.new)} for h in hunks]
        case "batch":
            return [{"edits": [*edits("replace", path, hunks, anchors)]}]
        case "patch":
            return [{"path": path, "diff": hunk.as_diff()} for hunk in hunks]
        case "apply_patch":
            return [envelope(f"*** Update File: {path}\n{hunk.as_diff()}") for hunk in hunks]
        case "hashline":
            return [{"path": path, "edits": [_anchored(hunk, anchors) for hunk in hunks]}]
        case "lines":
            return [
                {"path": path, "start_line": h.start + 1, "end_line": h.start + len(h.old), "new_text": "".join(h.new)}
                for h in reversed(hunks)
            ]


def envelope(body: str) -> CallArguments:
    return {"patch": f"*** Begin Patch\n{body}*** End Patch\n"}


def _anchored(hunk: PlannedEdit, anchors: Mapping[int, str]) -> JsonValue:
    def anchor(number: int) -> str:
        return anchors.get(number, f"{number}:00")

    text = "".join(hunk.new)
    if hunk.old:
        first, last = anchor(hunk.start + 1), anchor(hunk.start + len(hunk.old))
        return {"replace_lines": {"start_anchor": first, "end_anchor": last, "new_text": text}}
    if hunk.start:
        return {"insert_after": {"anchor": anchor(hunk.start), "text": text}}
    return {"set_line": {"anchor": anchor(1), "new_text": text + "".join(hunk.below[:1])}}
