"""The pages as one file, with their data inside."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import Field

from proctor.core.text import count, printable
from proctor.core.values import Json, Settings
from proctor.reports.blocks import Block
from proctor.reports.exports import Format, Source
from proctor.reports.html.document import document, encode
from proctor.reports.html.live import LiveReport, Snapshot
from proctor.reports.html.sections import sections
from proctor.reports.html.summary import summary, tables
from proctor.reports.html.trial import trial

_MOST_READ = ("failed", "error", "passed", "pending")


class HtmlOptions(Settings):
    trial_megabytes: float = Field(default=100, ge=0)
    """The room for transcripts, diffs and logs. A browser is slow to open a much larger file."""


def findings_document(title: str, verdict: str, findings: Iterable[Block], source: Source | None) -> str:
    """Return pages that lead with a command's own verdict and findings, above the run that they rest on, if any."""
    front, parts, _ = _contents(source, HtmlOptions()) if source else ({"notes": []}, {}, "")
    own = {"title": printable(title), "verdict": printable(verdict), "findings": sections(findings)}
    return "".join(_document(front | own, parts))


def _write(source: Source, out: Path, options: HtmlOptions) -> str:
    front, parts, remark = _contents(source, options)
    with out.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_document(front, parts))
    return f"Wrote {count(source.report.planned, 'trial')} to {out}. {remark}".strip()


def _document(front: Json, parts: dict[str, str]) -> Iterator[str]:
    named = {"summary": encode(front), **parts}
    return document(front["title"], named.items(), served=False, gist=[*front["notes"], front["verdict"]])


def _contents(source: Source, options: HtmlOptions) -> tuple[Json, dict[str, str], str]:
    """Return a run's summary, its other parts, and a remark on any trials that did not fit."""
    directory = source.directory
    snapshot = LiveReport(directory).snapshot() if directory.is_locked() else Snapshot(directory, source.report)
    report, trials = snapshot.report, _trials(snapshot, options.trial_megabytes * 1e6)
    numbers, remark = {row.key: place for place, row in enumerate(report.trials)}, ""
    front = summary(report, numbers, snapshot.running or ())
    if snapshot.running:
        front["notes"].insert(0, "This file was written while the run was going on. `proctor view` stays up to date.")
    if left_out := report.planned - len(trials):
        remark = f"The file has no room for the transcripts of {count(left_out, 'trial')}. `proctor view` shows all."
        front["notes"].append(remark)
    return front, {"tables": encode(tables(report)), **trials}, remark


def _trials(snapshot: Snapshot, room: float) -> dict[str, str]:
    """Encode the trials that fit. Failures get their room first, as they are what people read."""
    kept, running = {}, snapshot.running or ()
    for place, row in sorted(enumerate(snapshot.report.trials), key=lambda item: _MOST_READ.index(item[1].status)):
        data = encode(trial(snapshot.directory, row.key, is_running=row.key in running))
        if len(data) <= room:
            room -= len(data)
            kept[f"trial-{place}"] = data
    return kept


FORMATS = {"html": Format(_write, HtmlOptions)}
