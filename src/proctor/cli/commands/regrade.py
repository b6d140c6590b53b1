from typing import Any

import click

from proctor.cli import flags


@click.command("regrade")
@click.argument("run")
@flags.jobs
@flags.compare
@flags.sandbox
@flags.moved_suite
def command(run: str, **given: Any) -> None:
    """Grade the stored work again, and run no agent.

    The suite's present expected files, tests and graders count. Earlier gradings are kept.

    \b
    Example:
      proctor regrade proctor-runs/my-run --compare lines
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    settings = flags.settings_from(given)
    conclude(follow(lambda watcher: api.load(run).regrade(watcher=watcher, **settings), "regrade"))
