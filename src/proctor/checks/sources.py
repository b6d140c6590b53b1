"""The checks that only read a task's files. Each yields problems, and notes as plain text."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

from proctor.analysis.syntax import NoParser, parse
from proctor.core.audit import Finding, Problem, Unchecked
from proctor.core.resources import Resources
from proctor.core.task import Step, Task
from proctor.core.text import some
from proctor.core.trees import Change
from proctor.graders import compares_files, prettier

_LEAST_ANSWER_BYTES = 16
_PROSE = (".md", ".rst", ".txt", ".adoc")
_PATCHES = (".patch", ".diff", ".rej")


async def inspect(task: Task, resources: Resources) -> list[Finding]:
    found: list[Finding] = []
    for step in range(len(task.steps)):
        if (reference := task.reference(step)) is None:
            found.append(
                Unchecked(
                    detail="The input was not searched for the answer or parsed, as the reference is not "
                    "given as files."
                )
            )
        else:
            found += _leaks(task, reference)
            found += _unasked_deletions(task.steps[step], reference)
            found += [finding async for finding in _syntax(reference, resources)]
    return found


def _leaks(task: Task, reference: Sequence[Change]) -> Iterator[Problem]:
    """Yield a problem for each file given to the agent that holds a solved file, or a patch that solves one."""
    given = dict(task.input.files()) if task.input else {}
    given |= {f"{i.target}/{name}".rstrip("/"): blob for i in task.install for name, blob in i.source.files()}
    # A file that the reference moves or splits holds its successor by rights.
    changed = {change.path for change in reference}
    others = {path: blob.data for path, blob in given.items() if path not in changed}
    squeezed = {path: _squeezed(data) for path, data in others.items()}
    for change in reference:
        before, after = (blob.data if blob else b"" for blob in (change.before, change.after))
        answer = _squeezed(after)
        if len(answer) < _LEAST_ANSWER_BYTES or answer == _squeezed(before):
            continue
        added = set(map(_squeezed, after.splitlines())) - set(map(_squeezed, before.splitlines())) - {b""}
        for path, text in squeezed.items():
            # What is left after a mere deletion is part of any copy of the input.
            if answer == text or (added and answer in text):
                yield Problem(kind="answer_in_input", detail=f"{path} holds the solved {change.path}")
            elif added and path.endswith(_PATCHES) and all(b"+" + line in text for line in added):
                yield Problem(kind="answer_in_input", detail=f"{path} is a patch that solves {change.path}")


def _unasked_deletions(step: Step, reference: Sequence[Change]) -> Iterator[str]:
    """Yield a note if the reference deletes files that the prompt does not name.

    That happens when expected/ holds only the changed files. Such a task passes every other check, and then fails every
    agent.
    """
    unasked = [c.path for c in reference if not c.after and c.path.rpartition("/")[2] not in step.prompt]
    if unasked and any(map(compares_files, step.graders)):
        yield (
            f"To pass, the agent must delete {some(unasked)}, which the prompt does not name. "
            "Copy into expected/ every file that should stay."
        )


async def _syntax(reference: Sequence[Change], resources: Resources) -> AsyncIterator[Finding]:
    commented = []
    for change in reference:
        if not change.before or not change.after or "link" in (change.before.kind, change.after.kind):
            continue
        if change.path.lower().endswith(_PROSE):
            continue
        try:
            before = await parse(change.path, change.before.data, partial(prettier.parse, resources))
            after = await parse(change.path, change.after.data, partial(prettier.parse, resources))
        except NoParser as lack:
            yield Unchecked(detail=f"Syntax and comments were not checked: {lack}.")
            continue
        if after.error:
            # The language may be newer than the parser, so this proves nothing about the task.
            why = f"the solved {change.path} does not parse: {after.error}"
            yield Unchecked(detail=f"Syntax and comments were not checked: {why}")
        elif before.error:
            yield Problem(kind="input_does_not_parse", detail=f"{change.path}: {before.error}")
        elif _lines(before.code) == _lines(after.code) and _squeezed(change.before.data) != _squeezed(
            change.after.data
        ):
            commented.append(change.path)
    if commented and len(commented) == len(reference):
        yield Problem(kind="comments_only", detail=f"the reference changes only comments in {', '.join(commented)}")


def _squeezed(data: bytes) -> bytes:
    return b"".join(data.removeprefix(b"\xef\xbb\xbf").split())


def _lines(code: str) -> list[str]:
    return [line.rstrip() for line in code.splitlines() if line.strip()]
