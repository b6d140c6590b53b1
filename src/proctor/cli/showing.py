"""One trial as text for `proctor show`, made from the same data as its page in the viewer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from proctor.analysis.causes import CAUSES
from proctor.api.runs import Run
from proctor.core.records import TrialKey
from proctor.core.text import clip, some
from proctor.reports.blocks import Block, Heading, Paragraph, Verbatim
from proctor.reports.html.trial import trial
from proctor.store.directory import RunDirectory

_CHARACTERS = 3000
_LISTED_CHECKS = 10
_Data = dict[str, Any]


@dataclass(frozen=True)
class TrialText:
    run: Run
    key: TrialKey
    is_full: bool

    def blocks(self) -> Iterator[Block]:
        """Yield the trial's verdict and grades, and then its last attempt."""
        row = next(row for row in self.run.trials if (row.task, row.variant, row.repeat) == self.key)
        directory = RunDirectory(self.run.path)
        data: _Data = trial(directory, self.key)
        yield Heading(f"{row.task}, {row.variant}, repeat {row.repeat}: {row.status}")
        if row.cause:
            yield Paragraph(f"Cause: {CAUSES[row.cause]}.")
        if data["error"]:
            yield Paragraph(data["error"], warning=True)
        if not data["attempts"]:
            return
        last = data["attempts"][-1]
        yield Verbatim(_lines([*last["facts"], ("Files", str(directory.attempt(self.key, last["number"]).path))]))
        yield from (Paragraph(text, warning=True) for text in (*last["caveats"], last["damage"]) if text)
        for grade in data["grades"]:
            yield from self._grade(grade)
        yield from self._files("The agent's changes", last["patches"])
        if last["idle"]:
            yield Paragraph("The agent changed no file.")
        if last["entries"]:
            yield Heading("Transcript")
        for entry in last["entries"]:
            yield from self._entry(entry)
        # An agent that called no model has only its logs to show what it did.
        if self.is_full or not last["entries"]:
            yield from self._files("Log", last["logs"])

    def _grade(self, grade: _Data) -> Iterator[Block]:
        result = {True: "passed", False: "failed", None: "unknown"}[grade["passed"]]
        yield Heading(f"Grader {grade['name']}: {result}")
        if grade["summary"]:
            yield Paragraph(grade["summary"])
        yield from (Paragraph(caveat, warning=True) for caveat in grade["caveats"])
        checks = [
            f"{status}: {name}: {message}".removesuffix(": ")
            for status, name, message in grade["checks"]
            if self.is_full or status != "passed"
        ]
        yield from self._quoted(some(checks, len(checks) if self.is_full else _LISTED_CHECKS, "\n"))
        yield from self._quoted(grade["output"])

    def _files(self, title: str, files: Iterable[tuple[str, str]]) -> Iterator[Block]:
        for name, text in files:
            yield Heading(f"{title} ({name})")
            yield from self._quoted(text)

    def _entry(self, entry: _Data) -> Iterator[Block]:
        if entry["kind"] == "note":
            yield Heading(entry["title"], level=3)
            yield from self._quoted(f"{entry['text']}\n{_lines(entry['fields'])}")
        elif entry["kind"] == "turn":
            yield from self._turn(entry)
        elif (self.is_full or entry["role"] != "system") and (text := self._text(entry["parts"])):
            yield Heading(entry["role"].capitalize(), level=3)
            yield from self._quoted(text)

    def _turn(self, turn: _Data) -> Iterator[Block]:
        withheld = " (withheld from the agent)" if turn["withheld"] else ""
        yield Heading(f"Turn {turn['turn']}, {turn['model']}{withheld}", level=3)
        if turn["problem"]:
            yield Paragraph(turn["problem"], warning=True)
        yield from self._quoted(self._text(turn["parts"]))
        for tool in turn["tools"]:
            yield Paragraph(f"Calls {tool['name']}:")
            yield from self._quoted(_lines(tool["arguments"]))
            if tool["result"]:
                yield Paragraph("The call failed:" if tool["failed"] else "Result:", warning=tool["failed"])
                yield from self._quoted(self._text(tool["result"]))

    def _text(self, parts: Iterable[_Data]) -> str:
        shown = (part for part in parts if self.is_full or part["type"] != "reminder")
        forms = {"image": "[an image]", "reasoning": "[reasoning] {}"}
        return "\n".join(forms.get(part["type"], "{}").format(part["text"]) for part in shown)

    def _quoted(self, text: str) -> Iterator[Block]:
        if text.strip():
            yield Verbatim((text if self.is_full else clip(text, _CHARACTERS)).strip("\n"))


def _lines(fields: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in fields)
