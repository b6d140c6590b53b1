import click


@click.command("report")
@click.argument("run")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with a row for every planned trial.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown.")
@click.option("--html", metavar="FILE", help="Write one HTML file that works offline, with every transcript.")
def command(run: str, as_json: bool, as_markdown: bool, html: str | None) -> None:
    """Show a run's results.

    \b
    Example:
      proctor report proctor-runs/my-run --html results.html
    """
    from proctor import api
    from proctor.cli.tuning import not_collecting
    from proctor.core.text import printable
    from proctor.reports import terminal
    from proctor.reports.details import details
    from proctor.reports.overview import overview

    if as_json + as_markdown + (html is not None) > 1:
        raise click.UsageError("Choose one of --json, --markdown and --html.")
    loaded = api.load(run)
    with not_collecting():
        report = loaded.report
    if html is not None:
        click.echo(printable(api.export(loaded, "html", html)), err=True)
    elif as_json:
        click.echo(report.model_dump_json(indent=1).encode())
    elif as_markdown:
        click.echo(loaded.markdown().encode(), nl=False)
    else:
        terminal.show([*overview(report), *details(report)])
