"""The files of the takeover proxy, in a folder for each trial's last attempt."""

import json
from collections.abc import Iterator
from pathlib import Path

from proctor.core.errors import BadInput
from proctor.core.journal import noted_facts
from proctor.core.takeover import TakeoverProgress, authors
from proctor.core.text import count
from proctor.core.transcript import Transcript
from proctor.core.values import Json, Settings
from proctor.core.variant import TRIGGER_LETTERS
from proctor.reports.exports import Format, Source, require_empty
from proctor.store.attempts import AttemptFolder
from proctor.takeover import original, receipts
from proctor.takeover.admission import verified_prefix
from proctor.takeover.view import view_of

_INDEX = "export.json"
_REQUESTS = "requests-and-assistants.json"
_NULL_BECAUSE = {
    "workspace_state": "the proxy's hash was not stored (a run of version 0.1, or no git or Python to take it with)",
    "prefix_tokens": "the run had no tokenizer",
}


def write(source: Source, out: Path, options: Settings) -> str:
    directory = source.directory
    variants = {planned.variant.name: planned.variant.takeover for planned in directory.manifest.variants}
    if not any(variants.values()):
        raise BadInput(f"{directory.path}: has no takeover variant to export. Run with --teacher or --takeover P3.")
    require_empty(out)
    out.mkdir(exist_ok=True)
    notes = [f"{name} is left out, as it has no takeover." for name, takeover in variants.items() if not takeover]
    written: list[Json] = []
    left_out: list[Json] = []
    for record in directory.records():
        if not variants[record.variant]:
            continue
        trial = record.key._asdict() | {"status": record.status}
        if not (attempt := source.last_attempt(record) if record.attempts else None):
            left_out.append(trial | {"because": "its journal is damaged" if record.attempts else "it has not run"})
            continue
        try:
            files = _files(attempt)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            left_out.append(trial | {"because": "its receipts are missing, or do not match its journal"})
            continue
        folder = directory.trial_folder(record.key).relative_to(directory.path / "trials")
        (out / folder).mkdir(parents=True)
        for name, content in files.items():
            _save(out / folder / name, content)
        written.append(trial | {"folder": str(folder), **_differences(files)})
    notes += _notes(written, left_out)
    _save(out / _INDEX, {"run": directory.manifest.id, "notes": notes, "trials": written, "left_out": left_out})
    return " ".join([f"Wrote the receipts of {count(len(written), 'trial')} under {out}.", *notes, *source.omissions])


def _files(attempt: AttemptFolder) -> Json:
    """Return each file's content by its name. Raises if the receipts are damaged."""
    transcript = attempt.transcript()
    files: Json = {receipts.STATE: original.state(json.loads(attempt.read_log(receipts.STATE)))}
    if "student" in authors(attempt.events()).values() or (attempt.path / receipts.EVALUATIONS).exists():
        rows = (attempt.path / receipts.EVALUATIONS).read_bytes().splitlines()
        files[receipts.EVALUATIONS] = original.evaluations(map(json.loads, rows))
    progress = TakeoverProgress.of(noted_facts(attempt.events()))
    if prefix := verified_prefix(attempt.path, progress.handoff if progress else None, transcript):
        files[receipts.HANDOFF] = original.handoff(prefix[1])
    return files | {_REQUESTS: _requests(transcript)}


def _requests(transcript: Transcript) -> list[Json]:
    """Return each request with the reply that the agent went on with, which is its last. Side requests are none."""
    has_tools = any(call.tools for call in transcript.calls)
    entries = {}
    for call in transcript.calls:
        if call.reply and (call.tools or not has_tools):
            (assistant,) = view_of([call.reply])["messages"]
            if "reasoning_content" in assistant:
                assistant["reasoning_raw"] = assistant.pop("reasoning_content")
            request = view_of(call.messages, call.tools)
            entries[call.asked.step, call.messages] = {"request": request, "assistant": assistant}
    return list(entries.values())


def _differences(files: Json) -> Json:
    """Return the values that are null for want of a measurement, and the triggers that the proxy lacks."""
    rows = files.get(receipts.EVALUATIONS, [])
    is_null = {
        "workspace_state": any(row["workspace_state"]["sha256"] is None for row in rows),
        "prefix_tokens": any(row["prefix_tokens"] is None for row in rows),
    }
    kinds = {trigger["kind"] for row in rows for trigger in row["triggers"]}
    return {
        "not_stored": [key for key, null in is_null.items() if null],
        "other_trigger_kinds": sorted(kinds - TRIGGER_LETTERS.keys()),
    }


def _notes(written: list[Json], left_out: list[Json]) -> Iterator[str]:
    for key, cause in _NULL_BECAUSE.items():
        if trials := sum(key in trial["not_stored"] for trial in written):
            yield f"In {count(trials, 'trial')} the figures and digests of {key} are null, as {cause}."
    if kinds := sorted({kind for trial in written for kind in trial["other_trigger_kinds"]}):
        yield f"Triggers that the proxy lacks keep their names: {', '.join(kinds)}."
    if left_out:
        yield f"{_INDEX} names {count(len(left_out), 'trial')} left out, and says why."


def _save(path: Path, content: Json | list[Json]) -> None:
    values, indent = (content, None) if path.suffix == ".jsonl" else ([content], 2)
    path.write_bytes("".join(json.dumps(value, indent=indent, ensure_ascii=False) + "\n" for value in values).encode())


FORMATS = {"takeover": Format(write)}
