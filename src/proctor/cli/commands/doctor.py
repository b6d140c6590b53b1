import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from proctor.checks.diagnosis import Diagnosis
from proctor.cli import flags
from proctor.cli.exits import Exit
from proctor.core.errors import BadInput
from proctor.core.text import printable


@click.command("doctor")
@click.argument("experiment", required=False, type=click.Path(path_type=Path))
@click.option("--model", "models", multiple=True, metavar="PROVIDER/NAME", help="Try this model instead. Repeatable.")
@flags.set_any
def command(experiment: Path | None, models: tuple[str, ...], assignments: tuple[str, ...]) -> None:
    """Say what this machine lacks, and how to fix it.

    It shows no key. It exits with 1 if something is broken or no sandbox works; what is merely absent matters
    only to the runs that need it.

    It calls no model but those of --model. Each gets two small calls, with a tool and its result, and with the
    providers and the model's settings of EXPERIMENT and --set.

    \b
    Example:
      proctor doctor
      proctor doctor --model <large model>
    """
    checks: dict[str, Callable[[], Iterable[Diagnosis]]]
    if experiment and experiment.suffix.lower() != ".toml":
        raise BadInput(f"{experiment}: is not an experiment. Name a .toml file, or none.")
    if models:
        settings = flags.settings_from({"assignments": assignments})
        checks = {ref: partial(_model, ref, experiment, settings) for ref in models}
    elif experiment or assignments:
        raise BadInput("an experiment and --set are only for trying a model. Add --model provider/name.")
    else:
        checks = {"Sandboxes": _sandboxes, "Agents": _agents, "Graders": _graders, "Keys": _keys}
    broken = False
    for title, check in checks.items():
        click.echo(printable(title))
        for finding in check():
            click.echo(f"  {finding.state:<8}{finding.subject:<16}{printable(finding.detail)}")
            broken |= finding.state == "broken"
    if broken:
        sys.exit(Exit.GATE_FAILED)


def _model(ref: str, experiment: Path | None, settings: dict[str, Any]) -> list[Diagnosis]:
    import asyncio

    from proctor.checks.model import try_model
    from proctor.planning.settings import make_request

    return asyncio.run(try_model(ref, make_request(experiment, settings)))


def _sandboxes() -> Iterator[Diagnosis]:
    from proctor.sandboxes import SANDBOXES

    problems = {name: SANDBOXES.load(name).unavailable_reason() for name in SANDBOXES.names() if name != "none"}
    for name, problem in problems.items():
        yield Diagnosis("ok" if not problem else "broken" if all(problems.values()) else "absent", name, problem or "")


def _agents() -> Iterator[Diagnosis]:
    from proctor.agents import programs
    from proctor.agents.releases import RELEASES

    for name in RELEASES:
        if not programs.whereabouts(name):
            yield Diagnosis("absent", name, f"Run `proctor agents install {name}`.")
            continue
        try:
            yield Diagnosis("ok", name, programs.try_out(name))
        except BadInput as error:
            yield Diagnosis("broken", name, str(error))


def _graders() -> Iterator[Diagnosis]:
    from proctor.graders import prettier

    if prettier.find():
        yield Diagnosis("ok", "prettier", prettier.VERSION)
    else:
        yield Diagnosis("absent", "prettier", "oh-my-pi's tasks need it. Run `proctor install prettier`.")


def _keys() -> Iterator[Diagnosis]:
    from proctor.gateway import providers

    for name in providers.KNOWN:
        try:
            connection = providers.connect(name, {})
        except BadInput as error:
            yield Diagnosis("broken", name, str(error))
            continue
        if connection.lacks_key:
            yield Diagnosis("absent", name, f"Export {connection.key_variable} to use {name}/ models.")
        else:
            key = f"{connection.credential_names[0]} is set" if connection.has_fixed_credentials else "no key"
            yield Diagnosis("ok", name, f"{key}, for {connection.public_url}")
