import click

_KEY_CHARACTERS = 12


@click.group("cache")
def command() -> None:
    """List or prune the dependencies that tasks' `prepare` installed.

    \b
    Example:
      proctor cache list
      proctor cache prune
    """


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_entries(as_json: bool) -> None:
    """Show each prepared environment, with its size and its last use.

    \b
    Example:
      proctor cache list
    """
    import json

    from proctor.core.text import printable
    from proctor.sandboxes.prepared.upkeep import listing

    found = listing()
    if as_json:
        rows = [
            {"key": key, "sandbox": entry.sandbox, "command": entry.command, "bytes": entry.size}
            | {"last_used": last_used.isoformat(), "in_use": in_use}
            for key, entry, last_used, in_use in found
        ]
        click.echo(json.dumps(rows, indent=2))
        return
    for key, entry, last_used, in_use in found:
        used = "in use" if in_use else f"{last_used.astimezone():%Y-%m-%d %H:%M}"
        line = printable(" ".join(entry.command.split()))
        click.echo(f"{key[:_KEY_CHARACTERS]}  {entry.sandbox:<10}  {_megabytes(entry.size):>11}  {used:<16}  {line}")
    click.echo(f"{len(found)} prepared environment(s), {_megabytes(sum(item.entry.size for item in found))}.")


@command.command("prune")
@click.option("--days", type=click.IntRange(0, 36500), default=0, help="Keep those used within this many days.")
def prune(days: int) -> None:
    """Remove the prepared environments that no run is using.

    A run that needs one again builds it again.

    \b
    Example:
      proctor cache prune --days 30
    """
    import asyncio
    from datetime import timedelta

    from proctor.sandboxes.prepared import upkeep

    removed, kept = asyncio.run(upkeep.prune(timedelta(days=days)))
    for key, reason in kept.items():
        click.echo(f"Kept {key[:_KEY_CHARACTERS]}: {reason}")
    click.echo(f"Removed {len(removed)} prepared environment(s), {_megabytes(sum(entry.size for entry in removed))}.")


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
