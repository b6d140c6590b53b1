from typing import Any

import click

from proctor.cli import flags
from proctor.cli.tuning import importing


@click.command("run")
@click.argument("source", metavar="SUITE|EXPERIMENT.toml")
@flags.running
@click.option("--variant", multiple=True, metavar="GLOB", help="Only these variants. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and start nothing.")
def command(source: str, dry_run: bool, **given: Any) -> None:
    """Run a suite, an experiment, or NatureBench's config.yaml.

    A suite is a path, GIT_URL[@REF][#FOLDER], or hf://datasets/OWNER/NAME[@REF][#FOLDER].
    Repeat --agent, --model, --tools or --instructions to compare every combination. Flags win over the experiment.

    \b
    Example:
      proctor run tasks/ --model <small model> --tools read,replace --tools read,patch --repeats 3
    """
    with importing():
        from proctor.api import session
        from proctor.cli.following import conclude, follow
        from proctor.planning.settings import asks_for_dry_run

    settings = flags.settings_from(given)
    if dry_run or asks_for_dry_run(source):
        from proctor.api import runs
        from proctor.reports import terminal
        from proctor.reports.preview import preview_blocks

        terminal.show(preview_blocks(runs.dry_run(source, **settings)))
    else:
        conclude(follow(lambda watcher: session.run(source, watcher=watcher, **settings)))
