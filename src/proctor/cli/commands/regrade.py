from typing import Any

import click

from proctor.cli import flags
from proctor.cli.commands.run import executor, ray_address


@click.command("regrade")
@click.argument("run")
@flags.jobs
@flags.compare
@flags.sandbox
@flags.moved_suite
@flags.max_cost
@click.option("--judge-model", metavar="PROVIDER/NAME", help="The judge of scored tasks.")
@click.option("--skip-judge", is_flag=True, default=None, help="Let the score alone decide, labelled unjudged.")
@executor
@ray_address
@flags.set_any
def command(run: str, **given: Any) -> None:
    """Grade the stored work again, and run no agent.

    The suite's present expected files, tests and graders count. Earlier gradings are kept.
    Scored tasks keep their scores, and are judged again.

    \b
    Example:
      proctor regrade proctor-runs/my-run --compare lines
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    settings = flags.settings_from(given)
    conclude(follow(lambda watcher: api.load(run).regrade(watcher=watcher, **settings), "regrade"))
