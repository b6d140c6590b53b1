import click


@click.command("compare")
@click.argument("run")
@click.argument("other", metavar="[RUN]", required=False)
@click.option("--variant", "variants", multiple=True, metavar="GLOB", help="Only these variants. Repeatable.")
@click.option("--pairs", is_flag=True, help="Show every pair of variants in full, however many there are.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Each difference is a - b.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown.")
def command(
    run: str, other: str | None, variants: tuple[str, ...], pairs: bool, as_json: bool, as_markdown: bool
) -> None:
    """Say which variant is better, and at what cost.

    One run: the effect of each factor, or else every two of its variants.
    Two runs: each variant and its counterpart, on the tasks that did not change.
    A report of oh-my-pi's edit benchmark, in JSON or Markdown, can stand for a run.

    \b
    Example:
      proctor compare proctor-runs/before proctor-runs/after
    """
    from proctor.api.comparisons import compare
    from proctor.reports import markdown, terminal
    from proctor.reports.comparison import comparison_blocks

    if as_json and as_markdown:
        raise click.UsageError("Choose --json or --markdown, not both.")
    comparison = compare(run, other, variants=variants)
    if as_json:
        click.echo(comparison.model_dump_json(indent=1).encode())
    elif as_markdown:
        click.echo(markdown.render(comparison_blocks(comparison, every_pair=pairs)).encode(), nl=False)
    else:
        terminal.show(comparison_blocks(comparison, every_pair=pairs))
