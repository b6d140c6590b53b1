import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

import click

from proctor.cli.exits import Exit
from proctor.core.errors import BadInput
from proctor.core.text import printable


class _Diagnosis(NamedTuple):
    state: Literal["ok", "absent", "broken"]
    subject: str
    detail: str


@click.command("doctor")
def command() -> None:
    """Say what this machine lacks, and how to fix it.

    It calls no model and shows no key. It exits with 1 if something is broken or no sandbox works; what is
    merely absent matters only to the runs that need it.

    \b
    Example:
      proctor doctor
    """
    broken = False
    for title, check in {"Sandboxes": _sandboxes, "Agents": _agents, "Graders": _graders, "Keys": _keys}.items():
        click.echo(title)
        for finding in check():
            click.echo(f"  {finding.state:<8}{finding.subject:<16}{printable(finding.detail)}")
            broken |= finding.state == "broken"
    if broken:
        sys.exit(Exit.GATE_FAILED)


def _sandboxes() -> Iterator[_Diagnosis]:
    from proctor.sandboxes import SANDBOXES

    problems = {name: SANDBOXES.load(name).unavailable_reason() for name in SANDBOXES.names() if name != "none"}
    for name, problem in problems.items():
        yield _Diagnosis("ok" if not problem else "broken" if all(problems.values()) else "absent", name, problem or "")


def _agents() -> Iterator[_Diagnosis]:
    from proctor.agents import programs
    from proctor.agents.releases import RELEASES

    for name in RELEASES:
        if not programs.whereabouts(name):
            yield _Diagnosis("absent", name, f"Run `proctor agents install {name}`.")
            continue
        try:
            yield _Diagnosis("ok", name, programs.try_out(name))
        except BadInput as error:
            yield _Diagnosis("broken", name, str(error))


def _graders() -> Iterator[_Diagnosis]:
    from proctor.graders import prettier

    if prettier.find():
        yield _Diagnosis("ok", "prettier", prettier.VERSION)
    else:
        yield _Diagnosis("absent", "prettier", "oh-my-pi's tasks need it. Run `proctor install prettier`.")


def _keys() -> Iterator[_Diagnosis]:
    from proctor.gateway import providers

    for name in providers.KNOWN:
        try:
            connection = providers.connect(name, {})
        except BadInput as error:
            yield _Diagnosis("broken", name, str(error))
            continue
        if connection.lacks_key:
            yield _Diagnosis("absent", name, f"Export {connection.key_variable} to use {name}/ models.")
        else:
            key = f"{connection.key_variable} is set" if connection.key else "no key"
            yield _Diagnosis("ok", name, f"{key}, for {connection.public_url}")
