"""How hard a place in a file is to find and to edit, by the features of oh-my-pi's benchmark."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from proctor.generate.syntax import Syntax
from proctor.generate.text import SourceText

_TRIVIAL = re.compile(rb"[][(){};,]*|(return|break|continue|pass);?")


def repeats(text: SourceText) -> dict[bytes, int]:
    counts = Counter(line.strip() for line in text.lines)
    return {line: count for line, count in counts.items() if count > 1 and len(line) >= 10}


class Level(NamedTuple):
    name: str
    suits: Callable[[SourceText], bool]
    least_score: int
    least_functions: int = 0
    needs_repeated_line: bool = False


EASY = Level("easy", lambda text: len(text.lines) < 150 and len(repeats(text)) < 3, 0)
MEDIUM = Level("medium", lambda text: 100 <= len(text.lines) <= 300, 2)
HARD = Level("hard", lambda text: len(text.lines) > 200, 5, least_functions=3)
NIGHTMARE = Level("nightmare", lambda text: len(text.lines) > 200, 8, needs_repeated_line=True)
LEVELS = (EASY, MEDIUM, HARD, NIGHTMARE)


class Features:
    """Measures how hard each place in the unmutated file is to find and to edit."""

    def __init__(self, syntax: Syntax) -> None:
        self._syntax, self._text = syntax, syntax.text
        self._repeats = repeats(syntax.text)
        self._density = len(b"".join(syntax.text.data.split())) / len(syntax.text.data)
        functions = syntax.find(syntax.language.functions)
        self._functions = len({found[1].start_byte for n in functions if (found := syntax.function_at(n.end_byte - 1))})

    def allow(self, level: Level, offset: int) -> bool:
        if level.needs_repeated_line and self._copies(self._text.row(offset)) == 1:
            return False
        return self._functions >= level.least_functions and self.score(offset) >= level.least_score

    def score(self, offset: int) -> int:
        row, length = self._text.row(offset), len(self._text.lines)
        around = self._text.lines[max(0, row - 2) : row + 3]
        indent, copies = self._indent(row), self._copies(row)
        return sum(
            (
                3 if length > 300 else length > 150,
                2 * (0.33 <= (row + 1) / length <= 0.66),
                min(copies, 5) if copies > 1 else 0,
                3 if self._functions >= 5 else self._functions >= 3,
                2 if self._density > 0.75 else self._density > 0.65,
                2 if indent >= 16 else indent >= 8,
                2 * (sum(bool(_TRIVIAL.fullmatch(line.strip())) for line in around) >= 3),
                2 * self._has_similar_names(offset),
            )
        )

    def context(self, offset: int) -> dict[str, Any]:
        row, function = self._text.row(offset), self._syntax.function_at(offset)
        return {
            "file_lines": len(self._text.lines),
            "is_repeated_line": self._copies(row) > 1,
            "repeat_count": self._copies(row),
            "similar_block_count": self._functions,
            "density": round(self._density, 3),
            "line_indent": self._indent(row),
            "containing_function": function and function[0],
        }

    def _copies(self, row: int) -> int:
        return self._repeats.get(self._text.lines[row].strip(), 1)

    def _indent(self, row: int) -> int:
        return len(self._text.indent(row).expandtabs(4))

    def _has_similar_names(self, offset: int) -> bool:
        function = self._syntax.function_at(offset)
        words = set(re.findall(rb"\b[a-z]\w*", self._syntax.source(function[1]))) if function else set()
        joined = b" ".join(words)
        return sum(joined.count(word) > 1 and sum(word in other for other in words) - 1 for word in words) >= 3
