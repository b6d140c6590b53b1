import shlex

import click


@click.command("generate")
@click.argument("source")
@click.option("--out", required=True, metavar="DIR", help="A new or empty folder, outside SOURCE.")
@click.option("--kind", default="bugs", metavar="KIND", show_default=True, help="bugs, or refactors (Python only).")
@click.option("--count", default=20, metavar="N", show_default=True, help="How many tasks to make.")
@click.option("--seed", default=42, metavar="N", show_default=True, help="The same seed gives the same tasks.")
def command(source: str, out: str, kind: str, count: int, seed: int) -> None:
    """Make a private suite from your own code.

    It reads Python, JavaScript, TypeScript, Go and Rust.

    \b
    Example:
      proctor generate src --out my-suite --count 200
    """
    from proctor.api.generating import generate_suite, left_out
    from proctor.core import text

    made = generate_suite(source, out, kind=kind, count=count, seed=seed)
    shortfall = f"That is fewer than the {count:,} asked for: no more were found in {source}."
    lines = [
        f"Wrote {text.count(made.tasks, 'task')} to {out}.",
        shortfall if made.tasks < count else "",
        left_out(made.skipped),
        f"Next: proctor check {shlex.quote(out)}",
    ]
    click.echo(text.printable("\n".join(filter(None, lines))), err=True)
