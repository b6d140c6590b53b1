"""Making text from agents and tasks safe to store and to show."""

import re
from collections.abc import Sequence

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def storable(text: str) -> str:
    """Join split surrogate pairs and replace lone halves, which UTF-8 cannot hold."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape control characters, so that text cannot control a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), storable(text))


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text, and say how much lies between them."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 5, between: str = ", ") -> str:
    """Join the first few items, and say how many more there are."""
    return between.join([*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else items)
