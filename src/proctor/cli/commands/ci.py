import json
import os
import re
import sys
from typing import TYPE_CHECKING, Any

import click

from proctor.cli import flags

if TYPE_CHECKING:
    from proctor.analysis.gates import Gate

_RATE = click.FloatRange(0, 1)
_THRESHOLDS = ("min_task_rate", "min_pass_rate", "min_score", "min_gain", "max_cost_increase")
_GATE_FLAGS = ("baseline", *_THRESHOLDS, "changed_files", "watch", "force")


def _file_list(_context: click.Context, _flag: click.Parameter, text: str | None) -> list[str] | None:
    """Split a list of files. An empty one counts as not given, since it most likely comes from a failed step."""
    return [name.strip() for name in re.split("[,\n]", text or "") if name.strip()] or None


def _share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


@click.command("ci")
@click.argument("source", metavar="SUITE|EXPERIMENT.toml|RUN")
@click.option("--tier", type=click.Choice(["all", "required", "advisory"]), default="all", help="The tasks to run.")
@click.option("--min-task-rate", type=_RATE, metavar="0..1", help="The share of each task's repeats that must pass.")
@click.option("--min-pass-rate", type=_RATE, metavar="0..1", help="The least pass rate over the required tasks.")
@click.option("--min-score", type=_RATE, metavar="0..1", help="The least share of a skill's assertions that pass.")
@click.option("--min-gain", type=click.FloatRange(-1, 1), metavar="-1..1", help="A skill's least gain in that share.")
@click.option("--baseline", metavar="RUN", help="Fail on a drop from this run that chance does not explain.")
@click.option(
    "--max-cost-increase",
    type=_share,
    metavar="SHARE",
    help="The rise allowed over the baseline's cost, as 0.2 or 20%.",
)
@click.option("--changed-files", callback=_file_list, metavar="LIST", help="Comma-separated; replaces the CI event's.")
@click.option("--watch", multiple=True, metavar="GLOB", help="A further path whose change runs the gate. Repeatable.")
@click.option("--force", is_flag=True, help="Run the gate even if no watched file has changed.")
@click.option("--list", "only_list", is_flag=True, help="Print the task ids as JSON, for a job matrix.")
@click.option(
    "--heartbeat",
    type=click.FloatRange(0.1, 86400),
    default=30,
    metavar="SECONDS",
    help="Time between progress lines.  [default: 30]",
)
@flags.running
@click.option("--dry-run", is_flag=True, help="Show the plan, and start nothing.")
def command(source: str, tier: str, only_list: bool, heartbeat: float, dry_run: bool, **given: Any) -> None:
    """Gate a change on a suite, or on a stored run.

    Required tasks gate, and advisory ones only report. Without a threshold or a baseline, every required trial must
    pass. It exits with 1 if the gate fails, and with 3 if errors keep it from a verdict.

    \b
    Example:
      proctor ci tasks/ --model <small model> --repeats 5 --min-task-rate 0.8 --out results
      proctor ci results --baseline main-results --max-cost-increase 0.2
    """
    from proctor import api
    from proctor.api import gates
    from proctor.cli.following import say_interrupted
    from proctor.reports import terminal
    from proctor.reports.heartbeat import Heartbeat
    from proctor.reports.preview import preview_blocks

    rules = {name: given.pop(name) for name in _GATE_FLAGS}
    settings = flags.settings_from(given)
    if only_list:
        click.echo(json.dumps(gates.gate_tasks(source, tier=tier, **settings)))
    elif dry_run:
        terminal.show(preview_blocks(api.dry_run(source, **gates.gate_settings(source, tier=tier, **settings))))
    else:
        for name in settings.keys() & {"tier", *_GATE_FLAGS}:
            raise click.UsageError(f"{name} cannot be given with --set. Use --{name.replace('_', '-')}.")
        with Heartbeat(heartbeat) as watcher:
            try:
                gate = gates.ci(source, tier=tier, watcher=watcher, **rules, **settings)
            except KeyboardInterrupt:
                say_interrupted(watcher.path)
                raise
        _publish(gate)
        sys.exit(gate.exit_code)


def _publish(gate: "Gate") -> None:
    from proctor.reports import markdown, terminal
    from proctor.reports.gates import annotations, gate_blocks, log_line

    terminal.show(gate_blocks(gate))
    if gate.exit_code > 1:
        click.echo(log_line(f"proctor: {gate.reason}"), err=True)
    if os.environ.get("GITHUB_ACTIONS"):
        for line in annotations(gate):
            click.echo(line)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(f"\n{markdown.render(gate_blocks(gate))}")
        except OSError as error:
            click.echo(log_line(f"proctor: the step summary cannot be written: {error}"), err=True)
