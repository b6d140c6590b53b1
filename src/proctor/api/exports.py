"""Writing a run in another format."""

from pathlib import Path
from typing import Any

from proctor.api.runs import AnyPath, Run, as_run
from proctor.core.errors import BadInput
from proctor.core.userfiles import validate
from proctor.reports.exports import Source, format_named
from proctor.store.directory import RunDirectory


def export(run: Run | AnyPath, format: str, out: AnyPath, **options: Any) -> str:
    """Write a run in another format, and return a sentence on what was written."""
    if out == "-":
        raise BadInput("an export cannot go to stdout. Name a file or a folder in place of -.")
    loaded, chosen = as_run(run), format_named(format)
    settings = validate(chosen.options, options, f"the {format} format")
    directory, target = RunDirectory(loaded.path), Path(out).expanduser().resolve()
    if directory.owns(target):
        raise BadInput(f"{target}: belongs to the run itself. Choose another --out.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        return chosen.write(Source(directory, loaded.report), target, settings)
    except OSError as error:
        raise BadInput(f"{error.filename or target}: cannot be written ({error.strerror}).") from None
