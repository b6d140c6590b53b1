"""Text that differs from one run to the next although nothing has changed."""

import re
from collections.abc import Mapping, Sequence

from proctor.core.conversation import Message, Part, Text, ToolCall

Swaps = dict[str, str]
"""For each name in the recording, such as an id, the one that stands in its place now."""

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?[-+]\d\d:?\d\d| UTC| GMT)?"
_NAMES = {
    "scratch": r"(?<![\w.-])(?:/[\w.-]+){1,8}/proctor-[0-9a-f]{12}-\w{8}|proctor-[0-9a-f]{12}-[\w-]{8}",
    "token": r"proctor-[\w-]{32}",
    "temporary": r"\btmp(?!-proctor)(?:\.[A-Za-z0-9]{6,10}|[a-z0-9_-]{8})(?![A-Za-z0-9])|\bpytest-\d+",
    "address": r"(?:\blocalhost|\b127\.0\.0\.1|\[::1\]):\d{4,5}\b",
    "uuid": r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
    "stamp": r"(?<!\d)20\d{6}[-_T]?\d{6}(?:[-_][0-9a-z]{4,8}\b)?|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b",
    "labelled": r"(?:(?<=Chunk ID: )|(?<=session ID )|(?<=with ID: )|(?<=PGID: )|(?<=agentId: ))\w+",
    "prefixed": r"\b(?:call|toolu|msg|req|resp|ses)_[A-Za-z0-9]{16,}",
    "hex": r"\b0x[0-9a-f]{9,}\b|(?<![A-Za-z0-9])[0-9a-f]{7,}(?![A-Za-z0-9])",
}
_MOMENTS = {
    "date": rf"(?<!\d)\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]{_TIME})?|\b{_DAY}\d\d? {_MONTH} \d{{4}}(?: {_TIME})?"
    rf"|\b{_DAY}{_MONTH} +(?:\d{{4}}\b|\d\d?(?: {_TIME}(?: \d{{4}})?|,? +\d{{4}}))",
    "time": r"\b\d\d:\d\d:\d\d(?:[.,]\d+)?",
    "duration": r"\b(?:\d+m ?)?\d+(?:\.\d+)? ?(?:[nµum]?s|secs?|seconds?)\b|(?<=duration_ms)[\":> ]{1,3}[\d.]+"
    r"|(?<=duration_seconds)\"?: ?[\d.]+",
}
_VOLATILE = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in (_NAMES | _MOMENTS).items()))


def swaps_between(recorded: str, now: str, ignored: Sequence[re.Pattern[str]] = ()) -> Swaps | None:
    """Return the names that differ between two lines, or None if the lines differ in more than volatile text."""
    for pattern in ignored:
        recorded, now = pattern.sub("", recorded), pattern.sub("", now)
    if _VOLATILE.sub("\0", recorded) != _VOLATILE.sub("\0", now):
        return None
    swaps = {}
    for old, new in zip(_VOLATILE.finditer(recorded), _VOLATILE.finditer(now), strict=False):
        if old[0] == new[0]:
            continue
        # An id may by chance hold no letter, but two plain numbers are a result that has changed.
        if "hex" in (old.lastgroup, new.lastgroup) and old[0].isdigit() and new[0].isdigit():
            return None
        if old.lastgroup in _NAMES:
            swaps[old[0]] = new[0]
    return swaps


def with_swaps(message: Message, swaps: Mapping[str, str]) -> Message:
    """Return a recorded reply with its paths and ids replaced by those of the current run."""
    if not swaps:
        return message
    names = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    pattern = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:{names})(?![A-Za-z0-9])")

    def swapped(part: Part) -> Part:
        if not isinstance(part, Text | ToolCall):
            return part
        field = "text" if isinstance(part, Text) else "arguments"
        return part.model_copy(update={field: pattern.sub(lambda found: swaps[found[0]], getattr(part, field))})

    return message.with_parts(map(swapped, message.parts))
