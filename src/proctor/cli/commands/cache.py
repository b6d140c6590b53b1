from typing import Any

import click

_KEY_CHARACTERS = 12


@click.group("cache")
def command() -> None:
    """List or prune fetched suites, and the dependencies that tasks' `prepare` installed.

    \b
    Example:
      proctor cache list
      proctor cache prune
    """


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_entries(as_json: bool) -> None:
    """Show each prepared environment and fetched suite, with its size and its last use.

    \b
    Example:
      proctor cache list
    """
    import json

    from proctor.core.text import printable
    from proctor.sandboxes.prepared.cache import Slot
    from proctor.sandboxes.slots import Listed
    from proctor.suites.cache import SuiteSlot

    prepared, suites = Slot.listing(), SuiteSlot.listing()
    found: list[tuple[Listed[Any], dict[str, str]]]
    found = [(item, {"sandbox": item.entry.sandbox, "command": item.entry.command}) for item in prepared]
    found += [(item, {"suite": item.entry.source}) for item in suites]
    if as_json:
        rows = [
            {"key": key, **own, "bytes": entry.size, "last_used": last_used.isoformat(), "in_use": in_use}
            for (key, entry, last_used, in_use), own in found
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for (key, entry, last_used, in_use), own in found:
        used = "in use" if in_use else f"{last_used.astimezone():%Y-%m-%d %H:%M}"
        kind, line = own.get("sandbox", "suite"), printable(" ".join((own.get("suite") or own["command"]).split()))
        click.echo(f"{key[:_KEY_CHARACTERS]}  {kind:<10}  {_megabytes(entry.size):>11}  {used:<16}  {line}")
    click.echo(_totals([item.entry.size for item in prepared], [item.entry.size for item in suites]))


@command.command("prune")
@click.option("--days", type=click.IntRange(0, 36500), default=0, help="Keep those used within this many days.")
def prune(days: int) -> None:
    """Remove the prepared environments and fetched suites that no run is using.

    A run that needs one again builds or fetches it again.

    \b
    Example:
      proctor cache prune --days 30
    """
    import asyncio
    from datetime import timedelta

    from proctor.sandboxes.prepared import upkeep
    from proctor.suites import cache

    removed, kept = asyncio.run(upkeep.prune(timedelta(days=days)))
    suites, in_use = cache.prune(timedelta(days=days))
    for key, reason in (kept | dict.fromkeys(in_use, "a run is using it")).items():
        click.echo(f"Kept {key[:_KEY_CHARACTERS]}: {reason}")
    click.echo(f"Removed {_totals([entry.size for entry in removed], [entry.size for entry in suites])}")


def _totals(prepared: list[int], suites: list[int]) -> str:
    from proctor.core.text import count

    size = _megabytes(sum(prepared + suites))
    return f"{count(len(prepared), 'prepared environment')} and {count(len(suites), 'suite')}, {size}."


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
