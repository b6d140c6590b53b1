from typing import Any

import click

_KEY_CHARACTERS = 12


@click.group("cache")
def command() -> None:
    """List or prune the cache: prepared environments, fetched suites and large inputs.

    \b
    Example:
      proctor cache list
      proctor cache prune
    """


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_entries(as_json: bool) -> None:
    """Show each prepared environment, fetched suite and large input, with its size and its last use.

    \b
    Example:
      proctor cache list
    """
    import json

    from proctor.core import memo
    from proctor.core.text import printable
    from proctor.sandboxes.inputs import InputSlot
    from proctor.sandboxes.prepared.cache import Slot
    from proctor.sandboxes.slots import Listed
    from proctor.suites.cache import SuiteSlot

    prepared, suites, copies = Slot.listing(), SuiteSlot.listing(), InputSlot.listing()
    found: list[tuple[Listed[Any], dict[str, str]]]
    found = [(item, {"sandbox": item.entry.sandbox, "command": item.entry.command}) for item in prepared]
    found += [(item, {"suite": item.entry.source}) for item in suites]
    found += [(item, {"input": item.entry.source}) for item in copies]
    if as_json:
        rows = [
            {"key": key, **own, "bytes": entry.size, "last_used": last_used.isoformat(), "in_use": in_use}
            for (key, entry, last_used, in_use), own in found
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for (key, entry, last_used, in_use), own in found:
        used = "in use" if in_use else f"{last_used.astimezone():%Y-%m-%d %H:%M}"
        kind = own.get("sandbox") or next(iter(own))
        line = printable(" ".join(own.get("command", own.get(kind, "")).split()))
        click.echo(f"{key[:_KEY_CHARACTERS]}  {kind:<10}  {_megabytes(entry.size):>11}  {used:<16}  {line}")
    click.echo(_totals(*([item.entry.size for item in items] for items in (prepared, suites, copies)), memo.sizes()))


@command.command("prune")
@click.option("--days", type=click.IntRange(0, 36500), default=0, help="Keep those used within this many days.")
def prune(days: int) -> None:
    """Remove the prepared environments, fetched suites, large inputs and hashes that no run is using.

    A run that needs one again builds or fetches it again.

    \b
    Example:
      proctor cache prune --days 30
    """
    import asyncio
    from datetime import timedelta

    from proctor.core import memo
    from proctor.sandboxes import inputs
    from proctor.sandboxes.prepared import upkeep
    from proctor.suites import cache

    removed, kept = asyncio.run(upkeep.prune(timedelta(days=days)))
    suites, in_use = cache.prune(timedelta(days=days))
    copies, kept_copies = asyncio.run(inputs.prune(timedelta(days=days)))
    for key, reason in (kept | kept_copies | dict.fromkeys(in_use, "a run is using it")).items():
        click.echo(f"Kept {key[:_KEY_CHARACTERS]}: {reason}")
    sizes = ([entry.size for entry in entries] for entries in (removed, suites, copies))
    click.echo(f"Removed {_totals(*sizes, memo.prune(timedelta(days=days)))}")


def _totals(*sizes: list[int]) -> str:
    from proctor.core.text import count

    prepared, suites, inputs, hashes = sizes
    size = _megabytes(sum(map(sum, sizes)))
    others = f", {count(len(inputs), 'input')}, {count(len(hashes), 'hash record')}" if inputs or hashes else ""
    return f"{count(len(prepared), 'prepared environment')}{others} and {count(len(suites), 'suite')}, {size}."


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
