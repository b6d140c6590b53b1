"""Tasks before they are written, and what bugs and refactors share in making them."""

import hashlib
import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from proctor.generate.sources import SourceFile

_RULES = {
    "bytes": "Keep every other character as it is, line ends too, and add no file unasked: the result is compared "
    "byte for byte.",
    "lines": "Keep every other line as it is, and add no file unasked: the result is compared line by line, with its "
    "indentation and blank lines.",
}


@dataclass(frozen=True)
class Draft:
    name: str
    """The task's id without its number."""
    paragraphs: Sequence[str]
    input: Mapping[str, bytes]
    expected: Mapping[str, bytes]
    metadata: Mapping[str, Any]
    language: str
    exact: bool
    """Whether trailing whitespace matters to the program, so that files must be compared as bytes."""

    def files(self, seed: int) -> dict[str, bytes]:
        # Comparing lines would pass an answer that rewrote every line end of a CRLF file.
        compare = "bytes" if self.exact or any(b"\r" in data for data in self.input.values()) else "lines"
        tags = json.dumps([self.language, self.metadata["category"], self.metadata["difficulty"]])
        metadata = {**self.metadata, "language": self.language, "seed": seed}
        return {
            "prompt.md": ("\n\n".join([*self.paragraphs, _RULES[compare]]) + "\n").encode(),
            "task.toml": f'tags = {tags}\n\n[[grade]]\ntype = "files"\ncompare = "{compare}"\n'.encode(),
            "metadata.json": (json.dumps(metadata, indent=2) + "\n").encode(),
            **{f"input/{path}": data for path, data in self.input.items()},
            **{f"expected/{path}": data for path, data in self.expected.items()},
        }


def suite_files(drafts: Iterable[Draft], seed: int) -> dict[str, bytes]:
    # Git must not convert the line ends of files that are compared.
    files, numbers = {".gitattributes": b"* -text\n"}, Counter[str]()
    for draft in drafts:
        numbers[draft.name] += 1
        files |= {f"{draft.name}-{numbers[draft.name]:03}/{path}": data for path, data in draft.files(seed).items()}
    return files


def shuffled(files: Iterable[SourceFile], seed: int) -> list[SourceFile]:
    """Return the files in a seeded random order, which adding or removing one file does not disturb."""
    return sorted(files, key=lambda file: hashlib.sha256(f"{seed}/{file.path}".encode()).digest())


def in_turn(streams: Iterable[Iterator[Draft | None]]) -> Iterator[Draft]:
    """Yield one task from each stream in turn, until all have ended. A stream yields None to pass its turn."""
    waiting = deque(streams)
    while waiting:
        stream = waiting.popleft()
        for draft in stream:
            waiting.append(stream)
            if draft:
                yield draft
            break
