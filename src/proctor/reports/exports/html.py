"""The pages as one file, with their data inside."""

from pathlib import Path

from pydantic import Field

from proctor.core.text import count
from proctor.core.values import Settings
from proctor.reports.exports import Format, Source
from proctor.reports.html.document import document, encode
from proctor.reports.html.summary import summary, tables
from proctor.reports.html.trial import trial

_MOST_READ = ("failed", "error", "passed", "pending")


class HtmlOptions(Settings):
    trial_megabytes: float = Field(default=100, ge=0)
    """The room for transcripts, diffs and logs. A browser is slow to open a much larger file."""


def _write(source: Source, out: Path, options: HtmlOptions) -> str:
    report, trials = source.report, _trials(source, options.trial_megabytes * 1e6)
    front, remark = summary(report), ""
    if left_out := report.planned - len(trials):
        remark = f"The file has no room for the transcripts of {count(left_out, 'trial')}. `proctor view` shows all."
        front["notes"].append(remark)
    parts = {"summary": encode(front), "tables": encode(tables(report)), **trials}
    with out.open("w", encoding="utf-8", newline="") as file:
        file.writelines(document(report.suite, parts.items(), served=False, gist=[*front["notes"], report.verdict]))
    return f"Wrote {count(report.planned, 'trial')} to {out}. {remark}".strip()


def _trials(source: Source, room: float) -> dict[str, str]:
    """Failures get their room first, as they are what people read."""
    kept = {}
    for place, row in sorted(enumerate(source.report.trials), key=lambda item: _MOST_READ.index(item[1].status)):
        data = encode(trial(source.directory, row.key))
        if len(data) <= room:
            room -= len(data)
            kept[f"trial-{place}"] = data
    return kept


FORMATS = {"html": Format(_write, HtmlOptions)}
