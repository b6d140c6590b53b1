import shlex

import click

from proctor.cli import flags

_TOOL_SETS = ("read,ls,replace", "read,ls,patch", "read,ls,hashline")


@click.command("demo")
@flags.out
def command(out: str | None) -> None:
    """Compare three edit tools on a simulated model.

    It needs no key and no sandbox, and ends with a verdict and an HTML report.

    \b
    Example:
      proctor demo --out /tmp/proctor-demo
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    run = follow(lambda w: api.run("starter", model="sim/sloppy", tools=_TOOL_SETS, repeats=3, out=out, watcher=w))
    tools = shlex.join(word for tools in _TOOL_SETS for word in ("--tools", tools))
    real = f"OPENAI_API_KEY=... proctor run starter --model openai/gpt-5.6-luna {tools} --max-cost 1"
    page = run.path / "report.html"
    api.export(run, "html", page)
    conclude(run, f"The same with a real model: {real}", f"HTML report: {page}")
