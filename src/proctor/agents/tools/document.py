"""Converts between a text file's bytes and the text that tools see, with LF line ends and no byte-order mark."""

import codecs
from dataclasses import dataclass
from typing import Self

from proctor.agents.tools import undecoded
from proctor.core.diffs import changed_blocks, split_lines

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class Document:
    raw: str = ""
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """Decode a file, or return None if it is binary. Bytes that are not UTF-8 are preserved."""
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        try:
            raw = data[len(mark) :].decode(_MARKS.get(mark, "utf-8"), "surrogateescape")
        except UnicodeDecodeError:
            return None
        return None if "\0" in raw else cls(raw, mark)

    @property
    def text(self) -> str:
        return undecoded.shown(self._with_lf)

    @property
    def _with_lf(self) -> str:
        return self.raw.replace("\r\n", "\n")

    def encode(self, text: str) -> bytes:
        """Encode `text` with this file's byte-order mark, line ends and final newline.

        A new file is written as given.
        """
        if self.raw:
            text = text.removeprefix("\ufeff")
            # A line that ends in CR CR LF is seen with a CRLF, which is then no line end to drop.
            if "\r\n" not in self._with_lf:
                text = text.replace("\r\n", "\n")
            if not self.raw.endswith("\n"):
                text = text.removesuffix("\n")
            elif text and not text.endswith("\n"):
                text += "\n"
            text = undecoded.restored(self._with_lf, text)
            if "\r\n" in self.raw:
                text = self._with_own_line_ends(text)
        return self.mark + text.encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")

    def _with_own_line_ends(self, text: str) -> str:
        """Restore the file's line ends.

        Untouched lines keep theirs, and a new line takes that of the line it replaces.
        """
        raw, new = split_lines(self.raw), split_lines(text)
        last_ended = len(raw) - 1 - (not self.raw.endswith("\n"))
        pieces: list[str] = []
        position = 0
        for block in changed_blocks(split_lines(self._with_lf), new):
            pieces += raw[position : block.start]
            for offset, line in enumerate(new[block.new_start : block.new_end]):
                displaced = raw[min(block.start + offset, max(block.end - 1, block.start), last_ended)]
                needs_cr = displaced.endswith("\r\n") and not line.endswith("\r\n")
                pieces.append(line.replace("\n", "\r\n") if needs_cr else line)
            position = block.end
        return "".join(pieces + raw[position:])
