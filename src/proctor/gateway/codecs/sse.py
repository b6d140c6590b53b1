"""Parsing and writing server-sent events."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_END = re.compile(rb"\r\n|\n|\r")


class ServerEvent(NamedTuple):
    name: str
    data: str


class EventSplitter:
    """Splits a stream's bytes into events, wherever its chunks begin and end."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        if not chunk:
            return
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        *lines, tail = _LINE_END.split(rest)
        for line in lines:
            whole = (self._partial + line).decode(errors="replace").removeprefix("\ufeff")
            self._partial.clear()
            if event := self._take(whole):
                yield event
        self._partial += tail

    def close(self) -> Iterator[ServerEvent]:
        """Yield any last event, since some servers end without the final blank line."""
        return self.feed(b"\r\n\n")

    def _take(self, line: str) -> ServerEvent | None:
        if not line:
            event = ServerEvent(self._name, "\n".join(self._data)) if self._data else None
            self._name, self._data = "", []
            return event
        field, _, value = line.partition(":")
        # Older llama.cpp servers send an error under a field of that name.
        if field == "error":
            self._data.append(f'{{"error": {value}}}')
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.strip()
        return None


def encode(data: object, name: str = "") -> bytes:
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data)}\n\n".encode()
