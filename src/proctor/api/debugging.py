"""Looking into single trials: a shell in a trial's final state, and running some trials again."""

import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from proctor.api.loop import finish
from proctor.api.runs import AnyPath, Run, as_run, take_loaded_suite
from proctor.core.errors import BadInput
from proctor.core.text import printable
from proctor.core.watcher import Watcher
from proctor.planning.choosing import chosen_trials, one_trial
from proctor.store.directory import RunDirectory


def shell(
    run: Run | AnyPath,
    task: str,
    variant: str | None = None,
    repeat: int = 0,
    *,
    command: str | None = None,
    tests: bool = False,
    grade: bool = False,
    **settings: Any,
) -> int:
    """Open a shell, or run `command`, in a copy of a trial's final state. Returns its exit code.

    It uses this process's standard streams. `tests` gives the sandbox as the grader had it, and `grade` runs the
    grader's command there. The settings are `sandbox`, and a moved `suite`.
    """
    from proctor.runner.shell import Visit, shell

    if grade and command is not None:
        raise BadInput(
            "--grade runs the grader's command, so it takes no other. "
            "To run your own command with the hidden tests in place, use --tests."
        )
    stored = as_run(run)
    key, suite = one_trial(stored.manifest, task, variant, repeat), take_loaded_suite(settings)
    return finish(lambda: shell(RunDirectory(stored.path), key, Visit(command, tests, grade), settings, suite, _say))


def rerun(
    run: Run | AnyPath,
    *,
    tasks: Sequence[str],
    variants: Sequence[str] = (),
    out: AnyPath,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Run:
    """Run the trials of some tasks and variants, by their names or by globs, into the new run `out`."""
    from proctor.checks.precheck import Prechecks
    from proctor.planning.rerun import plan_rerun
    from proctor.runner import scrubbing
    from proctor.runner.new_run import NewRun

    stored = as_run(run).manifest
    scrubbing.refuse_scrubbed(stored)
    if not tasks:
        raise BadInput("name the tasks to run again. Use '*' for all of them.")
    trials, suite = chosen_trials(stored, tasks, variants), take_loaded_suite(settings)
    flags = settings | {"out": (path := Path(os.path.abspath(Path(out).expanduser())))}
    plan = partial(plan_rerun, stored, trials, flags, suite)

    async def in_a_new_run() -> str | None:
        async with AsyncExitStack() as stack:
            return await NewRun(stack, Prechecks().check).run_plan(plan, watcher or Watcher())

    return Run(path, finish(in_a_new_run))


def _say(note: str) -> None:
    sys.stderr.write(f"{printable(note)}\n")
    sys.stderr.flush()
