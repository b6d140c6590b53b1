"""Encoding each message for its provider only once, although every later request repeats it."""

import json
from collections.abc import Callable, Iterable

from pydantic_core import PydanticSerializationError, to_json

from proctor.core.values import Json


class Written(Json):
    """An item of a request that needs no repair, with its JSON text. Requests share it, so it must not be changed."""

    __slots__ = ("text",)

    def __init__(self, item: Json) -> None:
        super().__init__(item)
        self.text = _json(item)


def written(items: Iterable[Json], mend: Callable[[Json], Json]) -> list[Json]:
    """Return the items, with each one that `mend` would leave unchanged encoded as a `Written`."""
    return [Written(item) if mend(item) == item else item for item in items]


def mended(items: Iterable[Json], mend: Callable[[Json], Json]) -> list[Json]:
    """Apply `mend` to each item that is not a `Written`."""
    return [item if type(item) is Written else mend(item) for item in items]


def encoded(body: Json) -> bytes:
    """Return a request's body as JSON."""
    if not any(map(_holds_written, body.values())):
        return _json(body)
    pieces = [b"{"]
    for key, value in body.items():
        pieces += _json(key), b":"
        if _holds_written(value):
            pieces.append(b"[")
            for item in value:
                pieces += item.text if type(item) is Written else _json(item), b","
            pieces[-1] = b"]"
        else:
            pieces.append(_json(value))
        pieces.append(b",")
    pieces[-1] = b"}"
    return b"".join(pieces)


def _holds_written(value: object) -> bool:
    return type(value) is list and Written in map(type, value)


def _json(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, ValueError):
        # Only the slower encoder takes half of a surrogate pair, or very deep nesting.
        return json.dumps(value).encode()
