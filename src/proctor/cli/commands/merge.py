import click


@click.command("merge")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", required=True, metavar="DIR", help="The new run's directory.")
@click.option("--planned-together", is_flag=True, help="Declare that no run was started because of another's result.")
def command(runs: tuple[str, ...], out: str, planned_together: bool) -> None:
    """Join runs from other days or machines into a new one.

    Variants with the same settings become one, and no trial counts twice. The runs stay unchanged.
    It refuses if a task or a variant of one name differs between them.

    \b
    Example:
      proctor merge monday tuesday --out week
    """
    from proctor import api
    from proctor.cli.following import conclude

    conclude(api.merge(*runs, out=out, planned_together=planned_together))
