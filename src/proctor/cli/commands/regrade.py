from typing import Any

import click

from proctor.cli import flags


@click.command("regrade")
@click.argument("run")
@click.option("--task", "tasks", multiple=True, metavar="GLOB", help="Only these tasks. Repeatable.")
@flags.jobs
@flags.workers
@flags.compare
@flags.sandbox
@flags.moved_suite
@flags.max_cost
@flags.judge_model
@flags.skip_judge
@flags.executor
@flags.ray_address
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
    conclude(follow(lambda watcher: api.load(run).regrade(watcher=watcher, **settings), resumable=False))
