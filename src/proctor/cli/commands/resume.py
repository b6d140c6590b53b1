from typing import Any

import click

from proctor.cli import flags


@click.command("resume")
@click.argument("run")
@click.option(
    "--task", "tasks", multiple=True, metavar="GLOB", help="Only these tasks. Scored ones resume even if they ended."
)
@click.option("--timeout", metavar="DURATION", help="A new limit on a scored task's total time.")
@click.option("--afresh", multiple=True, metavar="GLOB", help="Archive these scored tasks, and start them again.")
@flags.jobs
@flags.workers
@flags.retries
@flags.max_cost
@flags.gpus
@flags.moved_suite
@flags.executor
@flags.ray_address
def command(run: str, **given: Any) -> None:
    """Run the trials that have no verdict yet.

    It refuses if a task or a variant has changed since the run started.
    A scored task goes on with its workspace, conversation, submissions and remaining time.

    \b
    Example:
      proctor resume proctor-runs/my-run --jobs 2
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    conclude(follow(lambda watcher: api.load(run).resume(watcher=watcher, **flags.settings_from(given))))
