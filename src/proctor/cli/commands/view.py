import click


@click.command("view")
@click.argument("run")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="The port.  [default: any free one]"
)
@click.option("--open", "open_browser", is_flag=True, help="Open the pages in a browser.")
def command(run: str, port: int, open_browser: bool) -> None:
    """Serve a run's pages on loopback, live while it runs.

    \b
    Example:
      proctor view proctor-runs/my-run --open
    """
    import gc

    from proctor.api.pages import viewer
    from proctor.cli.tuning import not_collecting

    with not_collecting():
        server = viewer(run, port)
    with server:
        # What was just read lasts as long as the server, so the collector need never search it.
        gc.freeze()
        click.echo(server.url)
        click.echo("Serving until Ctrl-C.", err=True)
        if open_browser:
            click.launch(server.url)
        server.serve_forever()
