"""Reading the JSON Lines files that a run appends to."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from proctor.core.text import clip, storable

T = TypeVar("T")


def read_lines(
    path: Path, parse: Callable[[bytes], T], problems: list[str], kind_key: str | None = None
) -> Iterator[tuple[int, T]]:
    """Yield each valid line's number and value, and append a description of each bad line to `problems`.

    Two kinds of line are skipped silently: one that a kill or a full disk cut short, and one whose `kind_key` has a
    value from a later release. A missing file has no lines.
    """
    try:
        with path.open("rb") as file:
            for number, line in enumerate(map(bytes.rstrip, file), 1):
                try:
                    yield number, parse(line)
                except ValidationError as error:
                    if line and (cause := _cause(line, error, kind_key)):
                        problems.append(f"line {number}: {storable(clip(cause, 300))}")
    except FileNotFoundError:
        pass
    except OSError as error:
        problems.append(f"it cannot be read ({error.strerror})")


def _cause(line: bytes, error: ValidationError, kind_key: str | None) -> str | None:
    """Return why a line is invalid, or None if it is only cut short or of an unknown kind."""
    first = error.errors()[0]
    match first["type"], first["loc"], first["input"]:
        case "json_invalid", _, _:
            return None if line.startswith(b"{") and "EOF while parsing" in first["msg"] else "it is not JSON"
        case "union_tag_invalid", (), dict(fields) if isinstance(fields.get(kind_key), str):
            return None
        case "literal_error", (key,), str() if key == kind_key:
            return None
    place = ".".join(map(str, first["loc"]))
    return f"{place}: {first['msg']}" if place else first["msg"]
