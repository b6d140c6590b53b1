from typing import Any

import click

from proctor.cli import flags


@click.command("run")
@click.argument("source", metavar="SUITE|EXPERIMENT.toml")
@flags.running
@click.option("--variant", multiple=True, metavar="GLOB", help="Only these variants. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and start nothing.")
def command(source: str, dry_run: bool, **given: Any) -> None:
    """Run a suite, an experiment, or NatureBench's config.yaml.

    A suite is a path, GIT_URL[@REF][#FOLDER], or hf://datasets/OWNER/NAME[@REF][#FOLDER].
    Repeated --agent, --model and --tools flags make their cross product. Flags win over the experiment.

    \b
    Example:
      proctor run tasks/ --model <small model> --tools read,replace --tools read,patch --repeats 3
    """
    from proctor import api
    from proctor.cli.following import conclude, follow
    from proctor.planning.settings import asks_for_dry_run
    from proctor.reports import terminal
    from proctor.reports.preview import preview_blocks

    settings = flags.settings_from(given)
    if dry_run or asks_for_dry_run(source):
        terminal.show(preview_blocks(api.dry_run(source, **settings)))
    else:
        conclude(follow(lambda watcher: api.run(source, watcher=watcher, **settings)))
