from typing import Any

import click

from proctor.cli import flags


@click.command("serve-scores")
@click.option("--host", metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")
@click.option(
    "--port",
    type=int,
    metavar="N",
    help="The port to listen on, or 0 for any free one.  [default: the mapping's, or 8321]",
)
@click.option("--state", metavar="DIR", help="The folder for clocks and submissions.  [default: eval_logs]")
@click.option(
    "--control-token-file",
    "--eval-control-token-file",
    metavar="FILE",
    help="The file with the control token, created if missing.  [default: eval_control_token in the state folder]",
)
@click.option("--eval-env-mapping", metavar="FILE", help="Routes each task to a Python environment and a port.")
@click.option("--evaluator-python", metavar="PATH", help="Without a mapping, the Python of every evaluator.")
@click.option("--sandbox", metavar="NAME", help="For evaluators: bubblewrap or none.  [default: bubblewrap]")
@flags.set_any
def command(**given: Any) -> None:
    """Serve NatureBench's routes to another runner's agents.

    `proctor run` needs no such service.

    \b
    Example:
      proctor serve-scores --port 8321 --eval-env-mapping eval_env_mapping.json
    """
    from proctor.api.scores import serve_scores

    serve_scores(listening=click.echo, **flags.settings_from(given))
