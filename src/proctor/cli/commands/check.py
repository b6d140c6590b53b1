import sys
from typing import Any

import click

from proctor.cli import flags
from proctor.cli.exits import Exit


@click.command("check")
@click.argument("source", metavar="SUITE")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with a row for every task.")
@click.option("--repeats", type=int, metavar="N", help="How often the reference must pass.  [default: 5]")
@flags.choosing
@flags.jobs
@flags.sandbox
@flags.compare
@flags.set_any
def command(source: str, as_json: bool, **given: Any) -> None:
    """Find broken, flaky and cheatable tasks, with no model.

    The reference must pass, and doing nothing and generic cheats must fail. The answer must not be in
    the input, the input must parse, and the change must not be in comments alone. Any problem exits with 1.

    \b
    Example:
      proctor check tasks/ --repeats 10
    """
    from proctor.api.checks import check
    from proctor.reports import terminal
    from proctor.reports.audit import audit_blocks

    audit = check(source, **flags.settings_from(given))
    if as_json:
        click.echo(audit.model_dump_json(indent=1).encode())
    else:
        terminal.show(audit_blocks(audit))
    sys.exit(Exit.DONE if audit.passed else Exit.GATE_FAILED)
