"""Grading by comparison with the expected files. Every file counts, so a damaged or an extra file fails too."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

from proctor.core.diffs import MAX_DIFFED_BYTES, changed_blocks, split_lines, unified
from proctor.core.errors import BadInput
from proctor.core.facts import FileStatus, GradeFacts
from proctor.core.journal import notes_on
from proctor.core.records import Check, Grade
from proctor.core.task import FileComparison, Step
from proctor.core.text import clip, storable
from proctor.core.threads import offload
from proctor.core.trees import Blob, differences
from proctor.core.values import Settings
from proctor.graders import prettier
from proctor.graders.base import Evidence, Grader

_SHOWN_CHARACTERS = 8000
_NAMED_FILES = 200


class FilesOptions(Settings):
    compare: FileComparison = "bytes"
    """`bytes` is exact. `lines` ignores line endings and trailing blanks. `prettier` ignores formatting."""
    own: tuple[str, ...] | None = None
    """In a batch, this step's files. Any other counts only if this step changed it."""


@dataclass(frozen=True)
class _FileResult:
    status: FileStatus
    wanted: str = ""
    """The expected text as it was compared. `found` is the agent's."""
    found: str = ""
    is_text: bool = False
    """Whether formatting could make the two equal."""


_Pair = tuple[Blob | None, Blob | None]


class FilesGrader(Grader):
    compares_files = True
    Options = FilesOptions
    options: FilesOptions

    def check(self, step: Step) -> None:
        if step.expected is None:
            raise BadInput("has nothing to be graded against. Add expected/, or a [[grade]] in task.toml.")

    def describe(self) -> str:
        fix = "" if self._comparison() == self.options.compare else " until you run `proctor install prettier`"
        return f"the files match expected/, compared as {self._comparison()}{fix}"

    async def grade(self, evidence: Evidence) -> Grade:
        comparison = self._comparison()
        pairs, expected = await offload(partial(self._pairs, evidence), evidence.size)
        findings = await offload(
            lambda: {path: _compare(*pair, comparison) for path, pair in pairs.items()}, evidence.size
        )
        findings |= dict.fromkeys(evidence.stored.left_out, _FileResult("stray"))
        if comparison == "prettier":
            findings = {path: await _formatted(path, finding, evidence) for path, finding in findings.items()}
        return await offload(partial(self._grade, pairs, findings, expected, comparison), evidence.size)

    def _pairs(self, evidence: Evidence) -> tuple[dict[str, _Pair], int]:
        """Return the wanted and the found version of each file that either side changed, and how many count."""
        assert evidence.step.expected
        reference = differences(evidence.task.input, evidence.step.expected)
        start = {change.path: change.before for change in (*reference, *evidence.changes)}
        wanted = start | {change.path: change.after for change in reference}
        # A file that Proctor gave the agent is no stray, but the reference may expect it.
        found = start | {change.path: change.after for change in (*evidence.stored.given, *evidence.changes)}
        paths, expected = set(start), evidence.step.expected.count
        if self.options.own is not None:
            counted = {*self.options.own, *(_disturbed(evidence) - _only_auto_formatted(evidence, found))}
            paths, expected = paths & counted, len(counted.intersection(evidence.step.expected.paths()))
        return {path: (wanted[path], found[path]) for path in sorted(paths)}, expected

    def _grade(
        self, pairs: dict[str, _Pair], findings: dict[str, _FileResult], expected: int, comparison: FileComparison
    ) -> Grade:
        wrong = {storable(path): finding for path, finding in findings.items() if finding.status != "match"}
        missed = [path for path, (wanted, _) in pairs.items() if wanted and storable(path) in wrong]
        diffs = {path: unified(finding.wanted, finding.found) for path, finding in wrong.items()}
        differing = [row for diff in diffs.values() for row in split_lines(diff) if row[0] in "+-"]
        shown = "".join(f"--- expected/{path}\n+++ found/{path}\n{diff}" for path, diff in diffs.items())
        indents = [_indent_score(_text(wanted), _text(found)) for wanted, found in pairs.values()]
        named = {path: wrong[path].status for path in list(wrong)[:_NAMED_FILES]}
        return Grade(
            grader="files",
            passed=not wrong,
            summary=clip(", ".join(f"{f.status}: {path}" for path, f in wrong.items()), 500) or "all files match",
            output=clip(storable(shown), _SHOWN_CHARACTERS),
            facts=GradeFacts(
                files=named,
                files_matched=expected - len(missed),
                files_total=expected,
                lines_changed=len(differing),
                chars_changed=sum(len(row) - 1 for row in differing),
                indent_score=fmean(indents) if indents else 0.0,
            ).stored(compare=comparison),
            checks=tuple(Check(name=path, status="failed", message=status) for path, status in named.items()),
            caveats=(prettier.MISSING,) if comparison != self.options.compare else (),
        )

    def _comparison(self) -> FileComparison:
        return "lines" if self.options.compare == "prettier" and not prettier.find() else self.options.compare


def _disturbed(evidence: Evidence) -> set[str]:
    """Return the files that this step changed, but for those that it solved ahead of their own step."""
    task, number = evidence.task, evidence.number
    earlier = evidence.journal.load_changes(number - 1) if number else ()
    solved = differences(task.input, task.steps[-1].expected) if task.steps[-1].expected else ()
    changed = {change.path for change in set(earlier) ^ set(evidence.changes)}
    return changed - {change.path for change in set(solved) & set(evidence.changes)}


def _only_auto_formatted(evidence: Evidence, found: Mapping[str, Blob | None]) -> set[str]:
    """Return the files that are still as `auto_format` left them before this step."""
    notes = notes_on(prettier.FORMATTED, evidence.journal.events())
    left = {(note["path"], note["fingerprint"]) for note in notes if note["step"] == evidence.number}
    return {
        path
        for path, blob in found.items()
        if left and blob and (storable(path), blob.with_kind("file").fingerprint().hex()) in left
    }


def _compare(wanted: Blob | None, found: Blob | None, comparison: FileComparison) -> _FileResult:
    if wanted is None or found is None:
        status: Literal["match", "missing", "stray"] = "missing" if wanted else "stray" if found else "match"
        return _FileResult(status, _text(wanted), _text(found))
    if wanted == found:
        return _FileResult("match")
    if {wanted.kind, found.kind} == {"file", "executable"}:
        wanted_text, found_text = (f"[{blob.kind}]\n{_text(blob)}" for blob in (wanted, found))
        return _FileResult("mismatch", wanted_text, found_text)
    if comparison == "bytes" or not all(map(_is_text, (wanted, found))):
        return _FileResult("mismatch", _text(wanted), _text(found))
    texts = [blob.data.decode(errors="surrogateescape") for blob in (wanted, found)]
    texts = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]
    if comparison == "lines":
        texts = ["\n".join(line.rstrip() for line in text.split("\n")).rstrip("\n") + "\n" for text in texts]
    return _FileResult("match" if texts[0] == texts[1] else "mismatch", texts[0], texts[1], is_text=True)


async def _formatted(path: str, finding: _FileResult, evidence: Evidence) -> _FileResult:
    """Compare two differing texts again, after Prettier."""
    if finding.status == "match" or not finding.is_text:
        return finding
    formatter = await prettier.shared(evidence.resources)
    wanted, found = [await formatter.format(path, text) for text in (finding.wanted, finding.found)]
    # Beside a formatted text, one that does not parse would seem to differ on every line.
    if wanted is None or found is None:
        return finding
    return _FileResult("match" if wanted == found else "mismatch", wanted, found)


def _is_text(blob: Blob) -> bool:
    return blob.kind != "link" and not any(b"\0" in chunk for chunk in blob.chunks())


def _text(blob: Blob | None) -> str:
    if blob is None:
        return ""
    if blob.kind == "link":
        return f"[a link to {blob.data.decode(errors='replace')}]\n"
    if blob.size > MAX_DIFFED_BYTES:
        return f"[{blob.size} bytes, with the hash {blob.fingerprint()[-8:].hex()}]\n"
    if b"\0" in blob.data:
        return f"[{len(blob.data)} bytes of binary data]\n"
    return blob.data.decode(errors="surrogateescape")


def _indent_score(wanted: str, found: str) -> float:
    """Return the mean difference from the expected indentation, over the lines that replaced expected ones."""
    if wanted == found:
        return 0.0
    old, new = wanted.splitlines(), found.splitlines()
    distances = [
        abs(indentation(a) - indentation(b))
        for block in changed_blocks(old, new)
        for a, b in zip(old[block.start : block.end], new[block.new_start : block.new_end], strict=False)
        if a.strip() and b.strip()
    ]
    return fmean(distances) if distances else 0.0


def indentation(line: str) -> int:
    """Return the width of the blanks that start a line. A tab counts as two spaces."""
    return len(line[: len(line) - len(line.lstrip(" \t"))].replace("\t", "  "))
