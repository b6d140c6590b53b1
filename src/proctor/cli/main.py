"""The `proctor` command: finding its commands, and turning errors into messages and exit codes."""

import io
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import proctor
from proctor.cli.examples import with_models
from proctor.cli.exits import Exit
from proctor.cli.tuning import show_debug_log, tune_process
from proctor.core.errors import BadInput, ProctorError
from proctor.core.text import printable

_PATHS = ("DIR", "FILE", "FOLDER", "PATH", "RUN", "SUITE")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = Path(__file__).with_name("commands").glob("[a-z]*.py")
        return sorted(module.stem.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"proctor.cli.commands.{cmd_name.replace('-', '_')}").command
        command.help = command.help and with_models(command.help)
        for parameter in command.params:
            is_path = isinstance(parameter, click.Argument) or (parameter.metavar or "").startswith(_PATHS)
            if is_path and parameter.type is click.STRING:
                # A shell that asks Proctor for completions offers file names only where a path is expected.
                parameter.type = click.Path(readable=False)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            from proctor.core.userfiles import unknown

            ctx.fail(unknown("command", args[0], self.list_commands(ctx)))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A character that the terminal's encoding lacks must not cost the user the report.
            sys.stdout.reconfigure(errors="backslashreplace")
        tune_process()
        debug = ctx.params["debug"] or os.environ.get("PROCTOR_DEBUG")
        if debug:
            show_debug_log()
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except BrokenPipeError:
            # Click would exit with 1, which says that a gate failed. Python would complain as it flushes.
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            sys.exit(Exit.PIPE_CLOSED)
        except KeyboardInterrupt:
            sys.exit(Exit.INTERRUPTED)
        except Exception as error:
            if debug:
                raise
            unexpected = f"{type(error).__name__}: {error}. `proctor --debug ...` shows the traceback."
            click.echo(f"proctor: {printable(str(error) if isinstance(error, ProctorError) else unexpected)}", err=True)
            sys.exit(Exit.BAD_INPUT if isinstance(error, BadInput) else Exit.INCOMPLETE)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(proctor.__version__, prog_name="proctor")
@click.option("--debug", is_flag=True, help="Log what each trial is doing, and show a traceback for an error.")
def main(debug: bool) -> None:
    """Run coding agents on task suites, grade their work, and say which set-up is better.

    \b
    Example:
      proctor demo

    \b
    Shell completion, for your shell's start-up file:
      eval "$(_PROCTOR_COMPLETE=bash_source proctor)"    # or zsh_source
      _PROCTOR_COMPLETE=fish_source proctor | source
    """
