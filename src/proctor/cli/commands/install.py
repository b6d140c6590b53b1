import click


@click.command("install")
@click.argument("program", type=click.Choice(["prettier"]))
def command(program: str) -> None:
    """Install the pinned Prettier, which grades oh-my-pi's tasks.

    It goes into Proctor's cache, and needs npm. For an agent's CLI, use `proctor agents install`.

    \b
    Example:
      proctor install prettier
    """
    from proctor.graders import prettier

    click.echo(f"Prettier {prettier.VERSION} is in {prettier.install()}")
