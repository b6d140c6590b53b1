from typing import Any

import click

from proctor.cli import flags


@click.command("export")
@click.argument("run")
@click.option("--format", "format_name", required=True, metavar="NAME", help="One of the formats above.")
@click.option("--out", required=True, metavar="PATH", help="The file or folder to write.")
@click.option("--exclude-suite", multiple=True, metavar="PATH", help="Keep its tasks out of training data. Repeatable.")
@click.option("--overwrite", is_flag=True, default=None, help="Replace an earlier export of training data.")
@flags.set_any
def command(run: str, format_name: str, out: str, **given: Any) -> None:
    """Write a run as a table, as trajectories or as training data.

    \b
    csv, jsonl, parquet             a row for each trial
    html                            the report as one page
    atif                            Harbor's trajectories
    openai, trl, axolotl, sharegpt  training data
    dpo                             preference pairs, for TRL
    naturebench                     a leaderboard entry
    oh-my-pi                        its edit benchmark's JSON report
    editbench                       runs.json and summary.json of Ouroboros's editbench
    takeover                        the takeover proxy's receipts
    swe-bench                       predictions for its harness
    skill-benchmark                 benchmark.json, for skill-creator's viewer

    \b
    Example:
      proctor export proctor-runs/my-run --format csv --out trials.csv
    """
    from proctor import api
    from proctor.core.text import printable

    click.echo(printable(api.export(run, format_name, out, **flags.settings_from(given))), err=True)
