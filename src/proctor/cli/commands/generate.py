import shlex
from typing import Any

import click

from proctor.cli import flags


@click.command("generate")
@click.argument("source")
@click.option("--out", required=True, metavar="DIR", help="The suite's folder, outside SOURCE.")
@click.option("--kind", default="bugs", metavar="KIND", show_default=True, help="bugs, refactors or history.")
@click.option("--count", default=20, metavar="N", show_default=True, help="How many tasks to make.")
@click.option("--seed", default=42, metavar="N", show_default=True, help="The same seed gives the same tasks.")
@click.option("--test", metavar="CMD", help="History: the command that runs the tests and writes $PROCTOR_TEST_REPORT.")
@click.option("--prepare", metavar="CMD", help="History: the command that installs the dependencies, or '' for none.")
@click.option("--since", metavar="REV|DATE", help="History: use only later commits.")
@click.option("--model", metavar="PROVIDER/NAME", help="History: have this model write each prompt as an issue.")
@click.option(
    "--max-lines", type=int, metavar="N", help="History: the most source lines a commit may change.  [default: 300]"
)
@click.option("--test-timeout", metavar="DURATION", help="History: the limit for one run of the tests.  [default: 15m]")
@click.option("--jobs", "-j", type=int, metavar="N", help="History: commits at a time.  [default: cores, up to 8]")
@flags.set_any
def command(source: str, out: str, kind: str, count: int, seed: int, **given: Any) -> None:
    """Make a private suite from your own code, or from its history.

    Bugs are made in Python, JavaScript, TypeScript, Go and Rust, and refactors in Python. For history, SOURCE is a
    git repository's path or URL, and the same --out can be given again to add new commits.

    \b
    Example:
      proctor generate src --out my-suite --count 200
      proctor generate . --kind history --out ../my-tasks
    """
    from proctor.api.generating import generate_suite
    from proctor.core.text import printable

    def say(text: str) -> None:
        click.echo(printable(text), err=True)

    made = generate_suite(source, out, kind=kind, count=count, seed=seed, progress=say, **flags.settings_from(given))
    say(made.summary)
    if kind == "history":
        run = f"proctor run {shlex.quote(out)} --agent NAME --model PROVIDER/NAME"
        say(f"Next: read the prompts in {out}, then: {run}")
        say("To learn whether an instruction file helps, add: --instructions FILE --instructions none")
    else:
        say(f"Next: proctor check {shlex.quote(out)}")
