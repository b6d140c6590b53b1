from typing import Any

import click

from proctor.cli import flags


@click.command("extend")
@click.argument("run")
@click.option("--repeats", type=int, metavar="N", help="The new total of trials for each task and variant.")
@click.option("--model", multiple=True, metavar="PROVIDER/NAME", help="Add this model. Repeatable.")
@click.option("--agent", multiple=True, metavar="NAME", help="Add this agent. Repeatable.")
@click.option("--tools", multiple=True, metavar="LIST", help="Add this set of tools. Repeatable.")
@click.option("--task", "tasks", multiple=True, metavar="GLOB", help="These tasks, in place of the run's own choice.")
@click.option("--task-set", multiple=True, metavar="FILE", help="The tasks in this file, in place of the run's choice.")
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG",
    help="The tasks with one of these tags, in place of the run's choice.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Add nothing for these tasks. Repeatable.")
@flags.skip_refused
@click.option("--precheck/--no-precheck", default=None, help="Check new tasks before any money is spent.")
@flags.jobs
@flags.workers
@flags.retries
@flags.max_cost
@flags.gpus
@flags.moved_suite
@flags.executor
@flags.ray_address
@flags.set_any
@click.option("--dry-run", is_flag=True, help="Show what is missing and what it would cost, and change nothing.")
def command(run: str, dry_run: bool, **given: Any) -> None:
    """Add new variants, tasks and repeats to a run.

    It reads the suite and the experiment again, and runs only the trials that are missing.
    It refuses if a task or a variant that the run holds has changed.

    \b
    Example:
      proctor extend proctor-runs/my-run --model <small model> --repeats 4 --dry-run
    """
    from proctor import api
    from proctor.cli.following import conclude, follow
    from proctor.reports import terminal
    from proctor.reports.preview import extension_blocks

    settings = flags.settings_from(given)
    if dry_run:
        terminal.show(extension_blocks(api.load(run).preview_extension(**settings)))
    else:
        conclude(follow(lambda watcher: api.load(run).extend(watcher=watcher, **settings)))
