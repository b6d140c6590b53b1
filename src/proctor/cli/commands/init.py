import shlex

import click


@click.command("init")
@click.argument("folder", default=".")
def command(folder: str) -> None:
    """Write a small suite and an experiment to start from. Nothing is overwritten.

    \b
    Example:
      proctor init my-benchmark
    """
    from proctor.api.generating import init
    from proctor.core.text import printable

    experiment = init(folder)
    written = f"Wrote {experiment} and {experiment.with_name('suite')}."
    click.echo(printable(f"{written}\nNext: proctor run {shlex.quote(str(experiment))}"), err=True)
