"""Comparing a request with a recorded one, and finding their first difference."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import NamedTuple

from proctor.core.conversation import Image, Message, Part, Text, ToolCall, ToolResult, ToolSpec
from proctor.core.trees import Tree
from proctor.gateway.replay.volatile import Swaps, swaps_between

_LINE_NUMBER = re.compile(r"^\s*\d+(?:[:#]\w{2,4})?[→\t:|]")
_SPEAKERS = {"system": "the system prompt", "assistant": "a reply"}
_BEFORE, _SHOWN = 60, 200


class Piece(NamedTuple):
    what: str
    text: str


class Mismatch(NamedTuple):
    what: str
    recorded: str | None
    now: str | None

    def __str__(self) -> str:
        pairs = enumerate(zip_longest(self.recorded or "", self.now or ""))
        start = max(next((index for index, (old, new) in pairs if old != new), 0) - _BEFORE, 0)
        recorded, now = (
            "nothing" if line is None else ("..." if start else "") + repr(line[start : start + _SHOWN])
            for line in (self.recorded, self.now)
        )
        return f"in {self.what}:\n  recorded: {recorded}\n  now:      {now}"


def pieces_of(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Piece]:
    """Return what the model reads, as labelled texts. Reasoning and call ids are left out, as clients rewrite them."""
    parts = [(message.role, part) for message in messages for part in message.parts]
    pieces: list[Piece] = []
    calls: dict[str, tuple[int, str]] = {}
    for are_results, run in groupby(parts, key=lambda item: isinstance(item[1], ToolResult)):
        if are_results:
            results = [part for _, part in run if isinstance(part, ToolResult)]
            # Tools that run side by side may end in any order.
            for result in sorted(results, key=lambda result: calls.get(result.call_id, (0, ""))):
                name = calls.get(result.call_id, (0, "a tool"))[1]
                mark = "[error]\n" if result.is_error else ""
                pieces.append(Piece(f"the result of {name}", mark + _text_of(result)))
            continue
        for role, part in run:
            if isinstance(part, ToolCall):
                calls[part.id] = len(pieces), part.name
                pieces.append(Piece(f"a call of {part.name}", _text_of(part)))
            elif (text := _text_of(part)).strip():
                pieces.append(Piece(_SPEAKERS.get(role, "a user message"), text))
    return [*pieces, *_offered(sorted(tools, key=lambda tool: tool.name))]


def _offered(tools: Sequence[ToolSpec]) -> Iterator[Piece]:
    yield Piece("the list of tools", ", ".join(tool.name for tool in tools))
    for tool in tools:
        yield Piece(f"the description of the tool {tool.name}", tool.description)
        yield Piece(f"the parameters of the tool {tool.name}", json.dumps(tool.parameters, sort_keys=True))


def _text_of(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Image():
            return f"[image {int(hashlib.sha256(part.url.encode()).hexdigest()[:7], 16)}]"
        case ToolCall():
            return (
                "\n".join(f"{key}: {value}" for key, value in sorted((part.parsed() or {}).items())) or part.arguments
            )
        case ToolResult():
            return "\n".join(map(_text_of, part.content))
    return ""


@dataclass(frozen=True)
class Matcher:
    """Compares requests, ignoring volatile text such as dates and ids.

    A line from `written_texts` or `written_files` must match exactly, since a person wrote it: a new date in a prompt
    or a skill is a change.
    """

    written_texts: Sequence[str]
    written_files: Sequence[Tree]
    ignored: Sequence[re.Pattern[str]]

    def compare(self, recorded: Sequence[Piece], now: Sequence[Piece]) -> Swaps | Mismatch:
        swaps: Swaps = {}
        for old, new in zip_longest(recorded, now):
            if old == new:
                continue
            if old is None or new is None or old.what != new.what:
                return Mismatch("what comes next", *(p and f"{p.what}: {p.text}" for p in (old, new)))
            for number, (was, line) in enumerate(zip_longest(old.text.split("\n"), new.text.split("\n")), 1):
                if was == line:
                    continue
                found = None if was is None or line is None else self._swaps(was, line)
                if found is None:
                    return Mismatch(f"line {number} of {new.what}", was, line)
                swaps |= found
        return swaps

    def _swaps(self, recorded: str, now: str) -> Swaps | None:
        if any(pattern.search(now) for pattern in self.ignored) or not self._is_written(now):
            return swaps_between(recorded, now, self.ignored)
        return None

    def _is_written(self, line: str) -> bool:
        forms = {line.strip(), _LINE_NUMBER.sub("", line).strip()}
        sources = [*map(_lines_of_text, self.written_texts), *map(_lines_of_files, self.written_files)]
        return any(form in lines for form in forms for lines in sources)


@lru_cache(maxsize=64)
def _lines_of_text(text: str) -> frozenset[str]:
    return frozenset(map(str.strip, text.split("\n")))


@lru_cache(maxsize=16)
def _lines_of_files(tree: Tree) -> frozenset[str]:
    texts = (blob.data.decode(errors="replace") for _, blob in tree.files() if b"\0" not in blob.data)
    return frozenset(line.strip() for text in texts for line in text.split("\n"))
