"""Following a command that works on a run: progress while it lasts, then the overview and the exit code."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from proctor.api.runs import Run
from proctor.cli.exits import Exit
from proctor.core.git import shown
from proctor.core.text import printable
from proctor.core.watcher import Watcher
from proctor.reports import terminal
from proctor.reports.blocks import Paragraph
from proctor.reports.overview import overview
from proctor.reports.progress import ProgressDisplay


def follow(act: Callable[[Watcher], Run], *, resumable: bool = True) -> Run:
    """Do the work with a progress display, and say how to continue if it is interrupted."""
    progress = ProgressDisplay()
    try:
        return act(progress)
    except KeyboardInterrupt:
        say_interrupted(progress.path, resumable=resumable)
        raise
    finally:
        progress.close()


def say_interrupted(run: Path | None, *, resumable: bool = True) -> None:
    if run:
        # A run remembers its settings. Any other command needs its flags again.
        words = ["resume", run] if resumable else list(map(shown, sys.argv[1:]))
        hint("\nInterrupted. Finished trials are kept. Go on with: proctor", *words)


def conclude(run: Run, *last_words: str) -> NoReturn:
    """Print a run's overview and the next command, and exit with the run's code."""
    terminal.show([*overview(run.report), *map(Paragraph, last_words)])
    hint("The whole report: proctor report", run.path)
    if failed := next((row for row in run.report.trials if row.status == "failed"), None):
        hint("One failed trial: proctor show", run.path, failed.task, failed.variant, failed.repeat)
    if run.stopped and not any(run.stopped in note for note in run.report.notes):
        click.echo(f"proctor: {printable(run.stopped)}", err=True)
    if run.report.complete:
        sys.exit(Exit.INCOMPLETE if run.stopped else Exit.DONE)
    # Under the same cap, a plain resume would start nothing.
    higher_cap = ("--max-cost", "USD") if "--max-cost" in (run.stopped or "") else ()
    hint("Some trials have no verdict. Go on with: proctor resume", run.path, *higher_cap)
    sys.exit(Exit.INCOMPLETE)


def hint(text: str, *words: object) -> None:
    """Print some text to standard error, followed by words quoted for a shell."""
    click.echo(f"{text} {printable(shlex.join(map(str, words)))}", err=True)
