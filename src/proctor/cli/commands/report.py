import click


@click.command("report")
@click.argument("run")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with a row for every planned trial.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown.")
def command(run: str, as_json: bool, as_markdown: bool) -> None:
    """Show a run's results.

    \b
    Example:
      proctor report proctor-runs/my-run --markdown > results.md
    """
    from proctor import api
    from proctor.reports import terminal
    from proctor.reports.details import details
    from proctor.reports.overview import overview

    if as_json and as_markdown:
        raise click.UsageError("Choose --json or --markdown, not both.")
    loaded = api.load(run)
    if as_json:
        click.echo(loaded.report.model_dump_json(indent=1).encode())
    elif as_markdown:
        click.echo(loaded.markdown().encode(), nl=False)
    else:
        terminal.show([*overview(loaded.report), *details(loaded.report)])
