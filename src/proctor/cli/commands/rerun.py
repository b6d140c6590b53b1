from typing import Any

import click

from proctor.cli import flags


@click.command("rerun")
@click.argument("run")
@click.option("--task", "tasks", multiple=True, required=True, metavar="GLOB", help="These tasks. Repeatable.")
@click.option("--variant", "variants", multiple=True, metavar="GLOB", help="Only these variants. Repeatable.")
@click.option("--out", required=True, metavar="DIR", help="The new run's directory.")
@click.option("--repeats", type=int, metavar="N", help="Trials of each task and variant.  [default: as before]")
@flags.jobs
@flags.max_cost
@flags.sandbox
@flags.moved_suite
@flags.set_any
def command(run: str, **given: Any) -> None:
    """Run chosen trials again, into a new run.

    The suite and the experiment are read as they are now. The first run is unchanged, so no retry lifts its rate.

    \b
    Example:
      proctor rerun proctor-runs/my-run --task fix-paging --repeats 5 --out again
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    settings = flags.settings_from(given)
    conclude(follow(lambda watcher: api.rerun(run, watcher=watcher, **settings)))
