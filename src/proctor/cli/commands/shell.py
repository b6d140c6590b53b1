import signal
import sys
from typing import Any

import click

from proctor.cli import flags


@click.command("shell")
@click.argument("run")
@click.argument("task")
@click.argument("variant", required=False)
@click.argument("repeat", type=int, default=0)
@click.option("--command", "line", metavar="CMD", help="Run this in place of a shell.")
@click.option("--tests", is_flag=True, help="Add the hidden tests, with the grader's command in $PROCTOR_GRADER.")
@click.option("--grade", is_flag=True, help="Add the hidden tests, and run the grader's command.")
@flags.sandbox
@flags.moved_suite
def command(
    run: str, task: str, variant: str | None, repeat: int, line: str | None, tests: bool, grade: bool, **given: Any
) -> None:
    """Open a throw-away sandbox in a trial's final state.

    It has the task's dependencies and repository, and changes nothing in the run. The exit code is the shell's.
    The variant may be left out if only one has the task, and repeats count from 0.

    \b
    Example:
      proctor shell proctor-runs/my-run fix-paging --tests
    """
    from proctor import api

    # A container would outlive a closed window.
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    settings = flags.settings_from(given)
    sys.exit(api.shell(run, task, variant, repeat, command=line, tests=tests, grade=grade, **settings))
