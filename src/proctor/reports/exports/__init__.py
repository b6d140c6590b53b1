"""Export formats. Each module here lists its own in `FORMATS`, by name."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from proctor.analysis.report import Report
from proctor.core.errors import BadInput, DamagedJournal
from proctor.core.records import TrialRecord
from proctor.core.text import count
from proctor.core.userfiles import unknown
from proctor.core.values import Settings
from proctor.store.attempts import AttemptFolder
from proctor.store.directory import RunDirectory


@dataclass(frozen=True)
class Source:
    directory: RunDirectory
    report: Report
    omissions: list[str] = field(default_factory=list)
    """A sentence on each transcript that was left out, for the export's message."""

    def last_attempt(self, record: TrialRecord) -> AttemptFolder | None:
        """Return the folder of a trial's last attempt. If its journal is damaged, add to `omissions` instead."""
        try:
            return self.directory.last_attempt(record)
        except DamagedJournal as damage:
            trial = f"task {record.task}, variant {record.variant}, repeat {record.repeat}"
            self.omissions.append(f"The transcript of {trial} is left out, as {damage}")
            return None


@dataclass(frozen=True)
class Format:
    write: Callable[[Source, Path, Any], str]
    """Takes its options, writes to the path, and says in a sentence what it wrote."""
    options: type[Settings] = Settings


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out}: is a file, or is not empty. Give --out a new or empty folder.")


NO_VERDICT = "no trial has a verdict yet. Finish the run with `proctor resume`."


def undecided_notes(number: int, noun: str = "trial") -> list[str]:
    """Return a sentence on the trials that an export leaves out for having no verdict, if there are any."""
    return [f"Left out for having no verdict: {count(number, noun)}."] if number else []


def all_formats() -> dict[str, Format]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {name: found for module in modules for name, found in getattr(module, "FORMATS", {}).items()}


def format_named(name: str) -> Format:
    formats = all_formats()
    if name not in formats:
        raise BadInput(unknown("export format", name, formats))
    return formats[name]
