"""Stored values as text for the pages."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from proctor.core.records import Spend
from proctor.core.text import clip, printable
from proctor.reports.numbers import dollars, number

MAX_CHARACTERS = 200_000
_MAX_DEPTH = 3


def shown(text: str) -> str:
    """Spell out control characters, since a browser would hide them or reorder the text around them."""
    return printable(clip(text, MAX_CHARACTERS))


def fields(data: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return each name with its value. A value that holds others gives a row for each, named by its path."""
    return [(shown(name), shown(text)) for key, value in data.items() for name, text in _leaves(key, value)]


def _leaves(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, str]]:
    if depth < _MAX_DEPTH and isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, 1))
    if depth < _MAX_DEPTH and isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}", item, depth + 1)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def spent(spend: Spend) -> str:
    if spend.usage is None or not (spend.complete or spend.usage.total):
        return "usage unknown"
    tokens = f"{number(spend.usage.total - spend.usage.output)} in, {number(spend.usage.output)} out"
    cost = "cost unknown" if spend.cost_usd is None else dollars(spend.cost_usd)
    return f"{'' if spend.complete else 'at least '}{tokens}, {cost}"


def improvement(score: float) -> str:
    """Show a scored task's result with its sign, and with enough digits that a small one is not 0."""
    return f"{score:+.4g}"
