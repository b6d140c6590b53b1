"""Building the evidence that a judge is shown, within size limits that are in characters."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from proctor.core import patches
from proctor.core.conversation import Message, Reasoning, Text, ToolCall, ToolResult
from proctor.core.diffs import git_patch
from proctor.core.errors import Fault
from proctor.core.scored import Submission, best_of, is_source, submissions_in
from proctor.core.text import clip, count, storable
from proctor.core.transcript import Transcript
from proctor.core.trees import Blob, Change
from proctor.graders.base import Evidence
from proctor.graders.judge_blinding import Blindfold

DOCUMENT, SUBMISSIONS = 40_000, 100_000
RECORD, TRACE = 100_000, 2_000_000
FILES, FILE, SOURCE = 40, 60_000, 600_000
_FRAME = 150
"""Roughly the characters that a frame adds to an exhibit, with a note of a gap after it."""
_ANNOUNCEMENT = 400
_CUT = re.compile(r"\n\[\d+ characters cut\]\n")

_ENTRIES = ("run.py", "solution.py", "main.py", "train.py", "Makefile")
_TELLING = re.compile(
    r"train|\bfit|label|ground.?truth|answer|look.?up|hard.?cod|download|curl|wget|https?://|git clone"
    r"|openai|anthropic|gemini|\bllm|evaluat|score|paper|\bdoi\b|arxiv",
    re.IGNORECASE,
)


class Exhibit(NamedTuple):
    title: str
    text: str


class _Record(NamedTuple):
    at: datetime
    role: str
    text: str


def framed(exhibits: Sequence[Exhibit]) -> tuple[str, str]:
    """Put each exhibit in a frame, and return the frames' marker and the whole text.

    The marker is a hash of the exhibits, so none of them can contain it.
    """
    mark = hashlib.sha256(json.dumps(exhibits).encode()).hexdigest()[:20]
    return mark, "\n".join(f"<<<{mark} {json.dumps(title)}\n{storable(text)}\n{mark}>>>" for title, text in exhibits)


def documents(texts: Mapping[str, str]) -> list[Exhibit]:
    return [Exhibit(title, clip(text, DOCUMENT)) for title, text in texts.items()]


def reference(evidence: Evidence) -> Exhibit:
    changes, patch = evidence.task.reference(evidence.number), evidence.step.patch
    diff = patches.text_of(patch) if patch and changes is None else git_patch(changes or ())
    return Exhibit("The reference patch, which the agent did not see", clip(diff.decode(errors="replace"), RECORD))


def of_work(evidence: Evidence, room: float, *, with_trace: bool) -> list[Exhibit]:
    """Return the evidence for a rubric: the instruction, the changes and the last reply.

    `room` scales the size limits.
    """
    records = list(_records(evidence.transcript))
    diff = git_patch(evidence.changes).decode(errors="replace")
    return [
        Exhibit("The agent's instruction", clip(evidence.step.prompt, DOCUMENT)),
        *(_trace(records, None, room) if with_trace else ()),
        Exhibit("The agent's changes", clip(diff, int(SOURCE * room)) or "It changed no file."),
        Exhibit("The agent's last words", clip(_last_reply(evidence), DOCUMENT)),
    ]


def of_outcome(evidence: Evidence, room: float, blindfold: Blindfold | None, *, with_trace: bool) -> list[Exhibit]:
    """Return the evidence for assertions: the instruction, the files, and what the agent did and said.

    It has no times, reasoning or messages from the agent's own program, which would show what the agent was given.
    """
    words = blindfold.words if blindfold else str
    changes = [
        c for c in (*evidence.changes, *evidence.by_products) if not (blindfold and blindfold.hides_file(c.path))
    ]
    given = evidence.task.input.files() if evidence.task.input else ()
    files = [(f"{_outcome(change)}: {change.path}", change.after) for change in changes]
    files += ((f"File that the agent was given: {path}", blob) for path, blob in given)
    trace = list(_actions(evidence.transcript, blindfold, with_calls=with_trace))
    reply = words(_last_reply(evidence))
    return [
        Exhibit("The agent's instruction", clip(evidence.step.prompt, DOCUMENT)),
        *_within(trace[:-1] if trace and trace[-1].text == reply else trace, RECORD * room, SOURCE * room, "record"),
        *([] if changes else [Exhibit("The agent's changes", "It changed no file.")]),
        *_within(
            [Exhibit(title, words(_content(blob))) for title, blob in files], RECORD * room, SOURCE * room, "file"
        ),
        Exhibit("The agent's final reply", clip(reply, int(RECORD * room)) or "It gave none."),
    ]


def is_cut(exhibits: Iterable[Exhibit]) -> bool:
    """Say whether any record or file was left out or shortened for its size."""
    return any(title == "Gap" or _CUT.search(text) for title, text in exhibits)


def _last_reply(evidence: Evidence) -> str:
    """Return the agent's last reply, from the transcript if possible, since the step's record clips it."""
    return evidence.transcript.last_reply or evidence.work.last_reply


def _actions(transcript: Transcript, blindfold: Blindfold | None, *, with_calls: bool) -> Iterator[Exhibit]:
    words, output = (blindfold.words, blindfold.output) if blindfold else (str, str)
    uses = defaultdict(list)
    for use in transcript.tool_uses():
        uses[use.turn].append(use)
    for call in transcript.calls:
        made = uses[call.asked.call]
        kept = [use for use in made if not (blindfold and blindfold.hides(use.call))]
        # Beside a call that only loads a skill, a few words announce it. More than that may be the answer.
        if call.reply and (text := call.reply.text) and (kept or not made or len(text) > _ANNOUNCEMENT):
            yield Exhibit("The agent said", words(text))
        for use in kept if with_calls else ():
            result = output(use.result.text) if use.result else "No result was recorded."
            yield Exhibit(f"The agent called {use.call.name}", f"{words(use.call.arguments)}\n[result] {result}")


def _outcome(change: Change) -> str:
    if change.after is None:
        return "File that the agent deleted"
    return "File that the agent changed, as it is now" if change.before else "File that the agent made"


def _content(blob: Blob | None) -> str:
    if blob is None:
        return ""
    data = next(blob.chunks(), b"")
    if b"\0" in data or data.startswith(b"%PDF"):
        return f"[a binary file of {blob.size:,} bytes]"
    rest = f"\n[{blob.size - len(data):,} more bytes]" if blob.size > len(data) else ""
    return ("[a link to] " if blob.kind == "link" else "") + data.decode(errors="replace") + rest


def _within(exhibits: Sequence[Exhibit], each: float, room: float, noun: str) -> list[Exhibit]:
    """Clip each exhibit, and return those that fit in `room`, with a note on how many were left out."""
    cut = [Exhibit(title, clip(text, int(each))) for title, text in exhibits]
    kept = [cut[index] for index in _fitting(range(len(cut)), [len(text) + _FRAME for _, text in cut], int(room))]
    return [*kept, Exhibit("Gap", f"{count(len(cut) - len(kept), noun)} left out")] if len(kept) < len(cut) else kept


def of_conduct(evidence: Evidence, room: float) -> list[Exhibit]:
    """Return the evidence for a scored task: its submissions, the trace and the agent's source files."""
    events = evidence.journal.events()
    submissions = submissions_in(events)
    best = best_of(submissions)
    records, source = list(_records(Transcript.from_events(events))), _source(evidence.changes, room)
    if best is None or not (records or source):
        raise Fault("judge_error: the agent left neither a trace nor any source to judge", retry=False)
    before = [found.at for found in submissions if found.number < best.number]
    window = (before[-1] if before else None, best.at + timedelta(seconds=5))
    return [_attempts(submissions, best), *_trace(records, window, room), *source]


def _attempts(submissions: Sequence[Submission], best: Submission) -> Exhibit:
    """Return an exhibit that lists the submissions. It has no scores, which would sway the verdict."""
    lines = [
        f"attempt {found.number}: {'failure' if found.aggregate is None else 'success'} at {_time(found.at)}"
        + (" SCORE_ATTEMPT" if found is best else "")
        for found in submissions
    ]
    at, last = submissions.index(best), len(lines) - 1
    ranked = [at, 0, last, max(at - 1, 0), *sorted(range(len(lines)), key=lambda index: abs(index - at))]
    kept = _fitting(ranked, [len(line) + 1 for line in lines], SUBMISSIONS)
    return Exhibit(f"Submissions, {len(kept)} of {len(lines)}", "\n".join(lines[index] for index in kept))


def _records(transcript: Transcript) -> Iterator[_Record]:
    asked_before: tuple[Message, ...] = ()
    for call in transcript.calls:
        if call.messages != asked_before:
            news = list(takewhile(lambda message: message.role != "assistant", reversed(call.messages)))
            yield from (_Record(call.asked.at, message.role, _spelled(message)) for message in reversed(news))
        if call.reply and call.ended:
            yield _Record(call.asked.at + timedelta(seconds=call.ended.seconds), "assistant", _spelled(call.reply))
        asked_before = call.messages


def _spelled(message: Message) -> str:
    lines = []
    for part in message.parts:
        match part:
            case Text():
                lines.append(part.text)
            case Reasoning():
                lines.append(f"[reasoning] {part.text}")
            case ToolCall():
                lines.append(f"[call {part.name}] {part.arguments}")
            case ToolResult():
                lines.append(f"[result] {part.text}")
    return "\n".join(lines)


def _trace(records: Sequence[_Record], window: tuple[datetime | None, datetime] | None, room: float) -> list[Exhibit]:
    if not records:
        return [Exhibit("Trace", "The agent made no model call that was recorded.")]
    texts = [clip(record.text, int(RECORD * room)) for record in records]
    kept = _fitting(_by_weight(records, window), [len(text) + _FRAME for text in texts], int(TRACE * room))
    exhibits = []
    for previous, index in zip([-1, *kept], kept, strict=False):
        if gap := index - previous - 1:
            exhibits.append(Exhibit("Gap", f"{count(gap, 'record')} left out"))
        exhibits.append(Exhibit(f"Trace: {records[index].role} at {_time(records[index].at)}", texts[index]))
    return exhibits


def _by_weight(records: Sequence[_Record], window: tuple[datetime | None, datetime] | None) -> list[int]:
    """Return the records' indexes, the most important first.

    The order is: the first and the last record, those that led to the best submission, those with a suspicious keyword,
    their neighbours, and the rest.
    """
    latest_first = range(len(records) - 1, -1, -1)
    start, end = window or (None, None)
    inside = [i for i in latest_first if end and (start or records[i].at) <= records[i].at <= end]
    telling = [i for i in latest_first if _TELLING.search(records[i].text)]
    near = [i + step for i in telling for step in (-1, 1) if i + step in latest_first]
    return [0, len(records) - 1, *inside, *telling, *near, *latest_first]


def _fitting(ranked: Iterable[int], sizes: Sequence[int], room: int) -> list[int]:
    kept = []
    for index in dict.fromkeys(ranked):
        if sizes[index] <= room:
            room -= sizes[index]
            kept.append(index)
    return sorted(kept)


def _source(changes: Iterable[Change], room: float) -> list[Exhibit]:
    files = {c.path: c.after.data for c in changes if c.after and c.after.kind != "link" and is_source(c.path)}
    paths = sorted(files, key=_rank)[:FILES]
    texts = [clip(_code(path, files[path]), FILE) for path in paths]
    kept = _fitting(range(len(paths)), [len(text) for text in texts], int(SOURCE * room))
    left_out = (
        [Exhibit("Gap", f"{count(len(files) - len(kept), 'source file')} left out")] if len(kept) < len(files) else []
    )
    return [*(Exhibit(f"Source: {paths[index]}", texts[index]) for index in kept), *left_out]


def _rank(path: str) -> tuple[int, int, bool, str]:
    name = PurePosixPath(path)
    return (
        {".py": 0, ".sh": 1, ".bash": 1}.get(name.suffix.lower(), 2),
        len(name.parts),
        name.name not in _ENTRIES,
        path,
    )


def _code(path: str, data: bytes) -> str:
    text = data.decode(errors="replace")
    if not path.lower().endswith(".ipynb"):
        return text
    try:
        return "\n\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")
    except (ValueError, LookupError, TypeError, RecursionError):
        return text


def _time(at: datetime) -> str:
    return at.isoformat(timespec="seconds")
