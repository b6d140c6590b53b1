from typing import Any

import click

from proctor.cli import flags


@click.command("handoffs")
@click.argument("run")
@flags.set_any
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each trigger's evidence.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown.")
def command(run: str, as_json: bool, as_markdown: bool, **given: Any) -> None:
    """Say where other takeover triggers would have handed off.

    It reads a run that was made with --takeover P3, and calls no model. Settings that are not given stay the run's.

    \b
    Example:
      proctor handoffs proctor-runs/student --set triggers=L,S --set stall_window=10
    """
    from proctor.api.forecasts import handoffs
    from proctor.reports import markdown, terminal
    from proctor.reports.forecast import forecast_blocks

    if as_json and as_markdown:
        raise click.UsageError("Choose --json or --markdown, not both.")
    forecast = handoffs(run, **flags.settings_from(given))
    if as_json:
        click.echo(forecast.model_dump_json(indent=1).encode())
    elif as_markdown:
        click.echo(markdown.render(forecast_blocks(forecast)).encode(), nl=False)
    else:
        terminal.show(forecast_blocks(forecast))
