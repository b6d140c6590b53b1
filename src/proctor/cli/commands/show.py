import click


@click.command("show")
@click.argument("run")
@click.argument("task")
@click.argument("variant", required=False)
@click.argument("repeat", type=int, default=0)
@click.option("--full", is_flag=True, help="Cut no long text short, and add the system prompt and the logs.")
def command(run: str, task: str, variant: str | None, repeat: int, full: bool) -> None:
    """Show one trial's grades, changes and transcript.

    The variant may be left out if only one has the task, and repeats count from 0.

    \b
    Example:
      proctor show proctor-runs/my-run fix-paging
    """
    from proctor import api
    from proctor.cli.showing import TrialText
    from proctor.planning.choosing import one_trial
    from proctor.reports import terminal

    stored = api.load(run)
    terminal.show(TrialText(stored, one_trial(stored.manifest, task, variant, repeat), is_full=full).blocks())
