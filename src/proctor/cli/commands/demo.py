import click

from proctor.cli import flags
from proctor.cli.examples import SMALL_MODEL

_MODELS = {"sim/careful": {"price": {"input": 2, "output": 10}}, "sim/careless": {"price": {"input": 0.2, "output": 1}}}
_TOOLS = "read,ls,hashline"


@click.command("demo")
@flags.out
def command(out: str | None) -> None:
    """Compare two simulated models on the starter suite.

    One is built to make few mistakes and the other many, and their prices are made up. The demo needs no key and no
    sandbox, and ends with a verdict and an HTML report.

    \b
    Example:
      proctor demo --out /tmp/proctor-demo
    """
    from proctor import api
    from proctor.cli.following import conclude, follow

    run = follow(
        lambda watcher: api.run(
            "starter", model=list(_MODELS), models=_MODELS, tools=_TOOLS, repeats=5, out=out, watcher=watcher
        )
    )
    page = run.path / "report.html"
    api.export(run, "html", page)
    conclude(
        run,
        "That difference is simulated: sim/careless is built to make more mistakes, and never corrects a refused edit.",
        f"To try a real model: OPENAI_API_KEY=... proctor run starter --model {SMALL_MODEL} --max-cost 1",
        f"HTML report: {page}",
    )
