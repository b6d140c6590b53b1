"""Predictions for SWE-bench's harness: a file for each variant and repeat."""

import json
from collections import defaultdict
from pathlib import Path

from proctor.core.diffs import git_patch
from proctor.core.errors import BadInput
from proctor.core.text import count, some
from proctor.core.values import Json, Settings
from proctor.reports.exports import Format, Source, require_empty
from proctor.store.directory import folder_name


def _write(source: Source, out: Path, options: Settings) -> str:
    directory = source.directory
    sets: dict[str, list[Json]] = defaultdict(list)
    without_work = []
    records = sorted(directory.records(), key=lambda record: record.key)
    has_repeats = any(record.repeat for record in records)
    for record in records:
        name = f"{record.variant}.{record.repeat}" if has_repeats else record.variant
        predictions = sets[name]
        if not record.has_work:
            without_work.append(record.task)
            continue
        attempt = record.attempts[-1]
        changes = directory.attempt(record.key, attempt.number).load_changes(len(attempt.steps) - 1)
        patch = git_patch(changes, utf8=True).decode()
        predictions.append({"instance_id": record.task, "model_name_or_path": name, "model_patch": patch})
    if out.suffix not in (".json", ".jsonl"):
        require_empty(out)
        out.mkdir(parents=True, exist_ok=True)
        files = {out / f"{folder_name(name)}.jsonl": predictions for name, predictions in sets.items()}
    elif len(sets) == 1:
        files = {out: next(iter(sets.values()))}
    else:
        raise BadInput(
            f"{out}: one file holds one patch for each instance, and the run's variants and repeats make {len(sets)}. "
            "Give --out a folder."
        )
    for path, predictions in files.items():
        lines = [predictions] if path.suffix == ".json" else predictions
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    left_out = f" No work is stored for {count(len(without_work), 'trial')}, of {some(sorted(set(without_work)))}."
    return f"Wrote {count(sum(map(len, sets.values())), 'prediction')} to {out}.{left_out if without_work else ''}"


FORMATS = {"swe-bench": Format(_write)}
