import click

_NEEDS = {
    "acp": "needs --command CMD",
    "command": "needs --command CMD",
    "ouroboros": "needs a checkout: --set checkout=FOLDER",
}


@click.group("agents", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the agents, or install an agent's CLI.

    \b
    Example:
      proctor agents
      proctor agents install claude-code
    """
    if context.invoked_subcommand:
        return
    from proctor.agents import AGENTS
    from proctor.agents.programs import whereabouts
    from proctor.agents.releases import RELEASES

    for name in AGENTS.names():
        found = whereabouts(name) if name in RELEASES else [_NEEDS.get(name, "ready")]
        click.echo(f"{name:<16}{'; '.join(found) or f'not installed: proctor agents install {name}'}")


@command.command("install")
@click.argument("wanted", metavar="NAME[@VERSION]...", nargs=-1, required=True)
@click.option("--platform", help="Such as linux/arm64. By default, this machine's and that of its containers.")
def install(wanted: tuple[str, ...], platform: str | None) -> None:
    """Fetch a CLI once, into the cache that trials mount read-only.

    Without a version it is the one that Proctor's tests run. It needs npm, and micromamba for a runtime
    that also works in a container.

    \b
    Example:
      proctor agents install codex pi@1.10.0
    """
    from proctor.agents import installs
    from proctor.agents.installs import Platform
    from proctor.agents.releases import release_of

    usual = (Platform.of(container=False), Platform.of(container=True))
    targets = [Platform.parse(platform)] if platform else list(dict.fromkeys(usual))
    parts = (item.partition("@") for item in wanted)
    versions = [(name, release_of(name).pinned if not at else version) for name, at, version in parts]
    for name, version in versions:
        for target in targets:
            if not installs.folder_of(name, version, target).exists():
                click.echo(f"Fetching {name} {version} for {target}...", err=True)
            click.echo(f"{name} {version} is in {installs.install(name, version, target)}")
