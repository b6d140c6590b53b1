import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from proctor.cli import flags
from proctor.cli.exits import Exit


@click.command("optimize")
@click.argument("source", metavar="EXPERIMENT.toml|SUITE")
@click.option("--target", required=True, metavar="FILE", help="The text to improve. It is never changed.")
@click.option("--part", metavar="body|description", help="Which part of a SKILL.md.  [default: body]")
@click.option("--reflect-model", metavar="PROVIDER/NAME", help="The model that reads failures and writes new texts.")
@click.option("--sections", is_flag=True, default=None, help="Test the text without each section, and do no search.")
@click.option("--out", required=True, metavar="DIR", help="A new folder, or that of a search to resume.")
@click.option("--objective", metavar="pass_rate|cost|check:NAME", help="What to improve.  [default: pass_rate]")
@click.option(
    "--max-loss", type=float, metavar="SHARE", help="For cost: the largest drop in pass rate allowed.  [default: 0.1]"
)
@click.option("--max-length", type=int, metavar="N", help="Cap the text's characters.")
@click.option(
    "--max-trials", type=int, metavar="N", help="Cap the trials, including the final test's.  [default: ten rounds]"
)
@flags.max_cost
@click.option(
    "--show-output", multiple=True, metavar="NAME", help="Let the reflecting model read this grader's output."
)
@click.option("--seed", type=int, metavar="N", help="Fixes the splits and the search.  [default: 0]")
@click.option("--variant", multiple=True, metavar="GLOB", help="The variant, if several use the target.")
@click.option("--agent", metavar="NAME", help="Use this agent in place of the experiment's.")
@click.option("--model", metavar="PROVIDER/NAME", help="Use this model in place of the experiment's.")
@click.option("--repeats", type=int, metavar="N", help="Trials of each task and text.  [default: 1]")
@flags.choosing
@flags.judge_model
@flags.jobs
@flags.workers
@flags.retries
@flags.sandbox
@click.option("--precheck/--no-precheck", default=None, help="Check the tasks before any money is spent.")
@flags.set_any
@click.option("--dry-run", is_flag=True, help="Show the splits and the caps, and start nothing.")
def command(source: str, target: str, out: str, dry_run: bool, **given: Any) -> None:
    """Improve instructions, a skill or a prompt, and test the gain on unseen tasks.

    Run the same command again to resume after a stop.

    \b
    Example:
      proctor optimize rules.toml --target AGENTS.md --reflect-model <large model> --out improved --max-cost 50
    """
    from proctor.api.optimizing import optimize, plan_optimization
    from proctor.cli.following import hint, say_interrupted
    from proctor.core.text import printable
    from proctor.optimizer import output
    from proctor.reports import terminal

    def say(text: str) -> None:
        # Paid work must outlast whatever reads its progress.
        with suppress(OSError):
            click.echo(printable(text), err=True)

    settings = flags.settings_from(given) | {"target": target, "out": out}
    if dry_run:
        terminal.show(output.plan_blocks(plan_optimization(source, **settings)))
        return
    try:
        result = optimize(source, progress=say, **settings)
    except KeyboardInterrupt:
        say_interrupted(Path(out), resumable=False)
        raise
    terminal.show(output.summary(result))
    hint("The best text, its diff and the page:", *(Path(out, n) for n in (output.BEST, output.DIFF, output.PAGE)))
    sys.exit(Exit.INCOMPLETE if result.errors else Exit.DONE)
