"""The message for an optional dependency that is not installed."""


def needs_extra(what: str, extra: str) -> str:
    """Return sentences that say that `what` needs one of Proctor's extras, and how to install it."""
    return (
        f'{what} needs the {extra} extra. In Proctor\'s clone, run: pip install -e ".[{extra}]". If you installed with '
        f"uv tool or pipx, repeat that command with --force, and with {extra} added to the list in proctor[...]."
    )
