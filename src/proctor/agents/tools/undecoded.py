"""Shows bytes that are not UTF-8 to a model as U+FFFD, and restores them when the model quotes them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from proctor.agents.tools.base import ToolError
from proctor.core.diffs import changed_blocks, split_lines

_MARK = "\ufffd"
_BYTE = re.compile("[\udc80-\udcff]")
_WORD = re.compile("[\\w\ufffd\udc80-\udcff]+")


def shown(text: str) -> str:
    return text if text.isascii() else _BYTE.sub(_MARK, text)


def restored(before: str, text: str) -> str:
    """Return `text`, an edit of `shown(before)`, with the bytes that its marks stand for."""
    if _MARK not in text or before.isascii() or not _BYTE.search(before):
        return text
    old, new = split_lines(before), split_lines(text)
    whole_lines, words = _by_look(old), _by_look(_marked_words(old))
    pieces: list[str] = []
    position = 0
    for block in changed_blocks(split_lines(shown(before)), new):
        pieces += old[position : block.start]
        displaced, added = _marked_words(old[block.start : block.end]), new[block.new_start : block.new_end]
        nearby = _by_look(displaced)
        # Words that look alike can differ, so they go by their order wherever the edit keeps it.
        in_order = iter(displaced) if [*map(shown, displaced)] == _marked_words(added) else None
        for line in added:
            marked = _marked_words([line])
            originals = [next(in_order) for _ in marked] if in_order else []
            if len(alike := whole_lines.get(line, ())) == 1:
                pieces += alike
            else:
                originals = originals or [_only(word, nearby.get(word) or words.get(word)) for word in marked]
                pieces.append(_with_words(line, originals))
        position = block.end
    return "".join(pieces + old[position:])


def _only(word: str, originals: set[str] | None) -> str:
    if originals is None or len(originals) != 1:
        raise ToolError(
            f"the file has bytes that are not UTF-8, each shown as {_MARK}, and those of {shown(word)[:80]!r} are not "
            "known. Keep such words as they are, or leave them out of the edit."
        )
    return next(iter(originals))


def _with_words(line: str, originals: Sequence[str]) -> str:
    remaining = iter(originals)
    return _WORD.sub(lambda word: next(remaining) if _MARK in shown(word[0]) else word[0], line)


def _marked_words(lines: Iterable[str]) -> list[str]:
    return [word for line in lines if not line.isascii() for word in _WORD.findall(line) if _MARK in shown(word)]


def _by_look(texts: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for text in texts:
        found[shown(text)].add(text)
    return found
