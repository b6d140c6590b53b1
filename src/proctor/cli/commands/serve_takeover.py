import sys
from functools import partial
from typing import Any

import click

from proctor.cli import flags
from proctor.cli.exits import Exit


@click.command("serve-takeover")
@click.argument("experiment", metavar="[EXPERIMENT.toml]", required=False)
@click.option("--out", required=True, metavar="DIR", help="A new folder for the journal and the receipts.")
@click.option("--workspace", metavar="DIR", help="The agent's folder. Without it, most triggers are off.")
@click.option("--port", type=int, metavar="N", help="The port on 127.0.0.1.  [default: any free one]")
@click.option(
    "--token-file",
    metavar="FILE",
    help="The file with the agent's token, created if missing.  [default: $PROCTOR_PROXY_TOKEN]",
)
@click.option("--task-id", metavar="ID", help="Names the task in receipts and exports.  [default: --out's name]")
@click.option("--agent", metavar="NAME", help="The agent whose tools the triggers look for.  [default: command]")
@click.option(
    "--any-conversation", is_flag=True, default=None, help="Treat every request as part of the agent's conversation."
)
@click.option("--variant", metavar="NAME", help="The variant to serve, if the experiment has several.")
@click.option("--model", metavar="PROVIDER/NAME", help="The student model.")
@flags.routing
def command(experiment: str | None, **given: Any) -> None:
    """Serve a takeover to another runner's agent.

    It serves one agent on one task, until Ctrl-C or SIGTERM. With no token given, it makes one and prints it.
    `proctor run` needs no such proxy.

    \b
    Example:
      proctor serve-takeover --out receipts --workspace repo --agent codex --model openai/small --teacher openai/large
    """
    from proctor.api.proxy import serve_takeover
    from proctor.core.text import printable

    def say(text: str, *, err: bool = False) -> None:
        click.echo(printable(text), err=err)

    record = serve_takeover(experiment, say=say, warn=partial(say, err=True), **flags.settings_from(given))
    sys.exit(Exit.INCOMPLETE if record.error else Exit.DONE)
