"""What a simulated model does, turn by turn, and the mistakes (slips) that it makes.

A slip is made in a call's arguments, so the real tool decides whether it is harmless, refused or damaging.
"""

import base64
import random
import re
import shlex
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proctor.core.diffs import split_lines
from proctor.core.profile import EditStyle, Profile, ToolKind, ToolProfile
from proctor.core.trees import Blob, Change
from proctor.gateway.simulated.hunks import CallArguments, PlannedEdit, edits, envelope, hunks_between

_ANCHOR = re.compile(r"^((\d+):[0-9a-f]{2})\|", re.MULTILINE)
_SLIPS = {"misquote": 5, "no_context": 3, "wrong_fix": 1, "no_edit": 1}
_CHANCE_OF_RETRY = 0.5


class Move(NamedTuple):
    tool: str
    arguments: CallArguments


class ToolOutcome(NamedTuple):
    text: str
    failed: bool


Actions = Generator[list[Move], list[ToolOutcome], None]


def can_act(profile: Profile) -> bool:
    return any(tool.style or tool.kind in ("write", "shell") for tool in profile.tools.values())


class Actor:
    """Makes the reference's changes through an agent's tools. With `retries`, it may correct a refused edit."""

    def __init__(
        self, tools: Mapping[str, ToolProfile], dice: random.Random, slip_rate: float, *, retries: bool = True
    ) -> None:
        self._tools = tools
        self._dice = dice
        self._slip_rate = slip_rate
        self._retries = retries

    def solve(self, changes: Sequence[Change]) -> Actions:
        slip = self._dice.choices(list(_SLIPS), list(_SLIPS.values()))[0]
        slips = self._dice.random() < self._slip_rate
        unlucky = self._dice.choice(changes) if changes and slips else None
        for change in changes:
            yield from self._make(change, slip if change is unlucky else None)

    def _make(self, change: Change, slip: str | None) -> Actions:
        old, new = _lines(change.before), _lines(change.after)
        editor = next(((name, tool.style) for name, tool in self._tools.items() if tool.style), None)
        reader, seen = self._of_kind("read"), ""
        if old is not None and reader:
            seen = (yield [self._move(reader, {"path": change.path})])[0].text
        if slip == "no_edit":
            return
        if old and new is not None and old != new and editor:
            yield from self._edit(*editor, change.path, hunks_between(old, new), seen, slip)
            return
        if new and change.after and not change.before:
            # A new file has no line ends or mark for a tool to keep, so they are spelled out.
            new = split_lines(change.after.data.decode())
        if move := self._whole_file(change, new[1:] if new and slip == "wrong_fix" else new):
            yield [move]

    def _edit(
        self, tool: str, style: EditStyle, path: str, hunks: list[PlannedEdit], seen: str, slip: str | None
    ) -> Actions:
        anchors = _anchors_in(seen)
        if style == "hashline" and (reader := self._of_kind("read")):
            for hunk in hunks:
                ends = {hunk.start + 1, hunk.start + len(hunk.old)} if hunk.old else {max(hunk.start, 1)}
                for number in sorted(ends - anchors.keys()):
                    page: CallArguments = {"path": path, "offset": number, "limit": 1}
                    anchors |= _anchors_in((yield [self._move(reader, page)])[0].text)
        right = edits(style, path, hunks, anchors)
        # The last hunk takes the slip, since no other quotes the text that it leaves.
        miscopied = anchors | {hunks[-1].start + 1: f"{hunks[-1].start + 1}:ff"} if slip == "misquote" else anchors
        tried = edits(style, path, [*hunks[:-1], _slipped(hunks[-1], slip)], miscopied)
        outcomes = yield [self._move(tool, arguments) for arguments in tried]
        again = [arguments for arguments, outcome in zip(right, outcomes, strict=True) if outcome.failed]
        if again and slip and self._retries and self._dice.random() < _CHANCE_OF_RETRY:
            yield [self._move(tool, arguments) for arguments in again]

    def _whole_file(self, change: Change, new: list[str] | None) -> Move | None:
        path = change.path
        styles = {tool.style: name for name, tool in self._tools.items()}
        if new is not None and (writer := self._of_kind("write")):
            return self._move(writer, {"path": path, "content": "".join(new)})
        if new is not None or change.after is None:
            added = "".join("+" + line.removesuffix("\n") + "\n" for line in new or ())
            if new and not new[-1].endswith("\n"):
                added += "\\ No newline at end of file\n"
            if "patch" in styles:
                how: CallArguments = {"op": "delete"} if new is None else {"op": "create", "diff": added}
                return self._move(styles["patch"], {"path": path, **how})
            if "apply_patch" in styles:
                body = f"*** Delete File: {path}\n" if change.before else ""
                body += "" if new is None else f"*** Add File: {path}\n{added}"
                return self._move(styles["apply_patch"], envelope(body))
        if shell := self._of_kind("shell"):
            return self._move(shell, {"command": _shell_line(shlex.quote(f"./{path}"), change.after)})
        return None

    def _of_kind(self, kind: ToolKind) -> str | None:
        return next((name for name, tool in self._tools.items() if tool.kind == kind), None)

    def _move(self, name: str, arguments: CallArguments) -> Move:
        tool = self._tools[name]
        named = dict(tool.fixed)
        lists: dict[str, CallArguments] = {}
        for key, value in arguments.items():
            # `edits[].oldText` is a field of the one item in the list `edits`.
            outer, nested, inner = tool.argument(key).partition("[].")
            if nested:
                lists.setdefault(outer, {})[inner] = value
            else:
                named[outer] = value
        return Move(name, named | {outer: [item] for outer, item in lists.items()})


def _lines(blob: Blob | None) -> list[str] | None:
    """Return a file's lines as the tools show them, or None if it is absent or is not text."""
    try:
        text = blob.data.decode("utf-8-sig") if blob and blob.kind != "link" else None
    except UnicodeDecodeError:
        return None
    return None if text is None else split_lines(text.replace("\r\n", "\n"))


def _anchors_in(shown: str) -> dict[int, str]:
    return {int(number): anchor for anchor, number in _ANCHOR.findall(shown)}


def _slipped(hunk: PlannedEdit, slip: str | None) -> PlannedEdit:
    if slip == "misquote":
        return replace(hunk, old=[re.sub(r"(?<=\S) ", "  ", line, count=1) for line in hunk.old])
    if slip == "no_context" and hunk.old:
        return replace(hunk, above=(), below=())
    if slip == "wrong_fix":
        return replace(hunk, new=[*hunk.old, *hunk.new] if hunk.old and hunk.new else [*hunk.new, "pass\n"])
    return hunk


def _shell_line(quoted_path: str, after: Blob | None) -> str:
    if after is None:
        return f"rm {quoted_path}"
    data = base64.b64encode(after.data).decode()
    return f'mkdir -p "$(dirname {quoted_path})" && echo {data} | base64 -d > {quoted_path}'
