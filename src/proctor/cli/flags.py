"""Flags that several commands share. Most set the experiment's key of the same name, and are validated like it."""

import os
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, TypeVar

import click

from proctor.core.errors import BadInput
from proctor.core.text import printable

F = TypeVar("F", bound=Callable[..., Any])

jobs = click.option("--jobs", "-j", type=int, metavar="N", help="Trials at a time.  [default: 8]")
workers = click.option("--workers", metavar="N|auto", help="Processes that run the trials.  [default: auto]")
retries = click.option(
    "--retries", type=int, metavar="N", help="Retries after an error that is not the agent's.  [default: 2]"
)
max_cost = click.option("--max-cost", type=float, metavar="USD", help="Cap the whole run's cost.")
sandbox = click.option("--sandbox", metavar="NAME", help="auto, bubblewrap, docker or none.  [default: auto]")
compare = click.option("--compare", metavar="HOW", help="Compare files as bytes, as lines, or after prettier.")
out = click.option("--out", metavar="DIR", help="The run directory.  [default: a new one in proctor-runs/]")
moved_suite = click.option("--suite", metavar="PATH", help="The suite's path or URL, if it has moved.")
judge_model = click.option(
    "--judge-model", metavar="PROVIDER/NAME", help="The model that judges skills and scored tasks."
)
skip_judge = click.option(
    "--skip-judge", is_flag=True, default=None, help="For scored tasks: let the score decide, with no judge."
)
skip_refused = click.option(
    "--skip-refused", is_flag=True, default=None, help="Leave out the tasks that cannot run, and run the rest."
)
gpus = click.option("--gpus", metavar="LIST", help="The GPUs that trials may lease, such as 0,1.")
executor = click.option("--executor", metavar="local|ray", help="Where trials run.  [default: local]")
ray_address = click.option("--ray-address", metavar="HOST:PORT", help="The head of the Ray cluster.")
set_any = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any other setting, as TOML. KEY may be dotted."
)

_CHOOSING = (
    click.option("--task", "tasks", multiple=True, metavar="GLOB", help="Only these tasks. Repeatable."),
    click.option("--task-set", multiple=True, metavar="FILE", help="Only the tasks listed in this file."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these tasks out. Repeatable."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only tasks with one of these tags."),
    click.option("--since", metavar="DATE", help="Only tasks of this date or later, such as 2025-06-30."),
    click.option("--format", metavar="NAME", help="The suite's format, if it is not recognised."),
)
_LIMITS = (
    click.option("--max-turns", type=int, metavar="N", help="Cap the model calls of each step."),
    click.option("--tries", type=int, metavar="N", help="Send a failed grade back to the agent, for N tries in all."),
    click.option("--max-trial-tokens", type=int, metavar="N", help="Cap a trial's tokens."),
    click.option("--max-trial-cost", type=float, metavar="USD", help="Cap a trial's cost."),
    max_cost,
)
_SAMPLING = (
    click.option("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high or xhigh."),
    click.option("--temperature", type=float, help="The sampling temperature."),
    click.option("--max-output-tokens", type=int, metavar="N", help="Cap each reply."),
)
_TAKEOVER = (
    click.option("--teacher", metavar="PROVIDER/NAME", help="The model that takes over from a --model in trouble."),
    click.option(
        "--teacher-thinking", metavar="LEVEL", help="The teacher's thinking level. --thinking sets the student's."
    ),
    click.option("--takeover", metavar="P1|P2|P3", help="Teacher alone, handoff, or student alone.  [default: P2]"),
    click.option("--tokenizer", metavar="DIR|HUB_ID", help="The student's tokenizer, which counts its prefix."),
    click.option("--prefix-limit", type=int, metavar="N", help="Stop a student past N tokens; 0 is no limit."),
    click.option("--force-takeover-at", type=int, metavar="N", help="Hand off at request N, to test a set-up."),
)
_RUNNING = (
    out,
    click.option("--agent", multiple=True, metavar="NAME", help="The agent to run. Repeatable.  [default: builtin]"),
    click.option("--model", multiple=True, metavar="PROVIDER/NAME", help="The model to use. Repeatable."),
    click.option(
        "--tools", multiple=True, metavar="LIST", help="The agent's tools, such as read,ls,replace,write. Repeatable."
    ),
    click.option(
        "--instructions",
        "instruction_files",
        multiple=True,
        metavar="FILE|none",
        help="An instruction file, in place of the repository's own. Repeatable.",
    ),
    click.option("--command", metavar="CMD", help="The shell command that the command agent runs."),
    click.option("--repeats", type=int, metavar="N", help="Trials of each task and variant.  [default: 1]"),
    *_CHOOSING,
    jobs,
    workers,
    click.option("--timeout", metavar="DURATION", help="The agent's time, such as 90s, 15m or 4h."),
    retries,
    *_LIMITS,
    sandbox,
    click.option("--network", metavar="none|open|HOSTS", help="The agent's network, in place of the task's."),
    *_SAMPLING,
    click.option(
        "--stream/--no-stream", default=None, help="Whether the built-in agent streams its replies.  [default: stream]"
    ),
    *_TAKEOVER,
    click.option("--system-prompt", metavar="TEXT", help="Replace the built-in agent's system prompt."),
    click.option("--tool-file", "tool_files", multiple=True, metavar="FILE.py", help="Add or replace tools."),
    click.option("--fuzzy/--no-fuzzy", default=None, help="Let edit tools accept a near match."),
    click.option(
        "--fuzzy-threshold", type=float, metavar="0..1", help="The least similarity of a near match.  [default: 0.95]"
    ),
    click.option("--require-edit", is_flag=True, default=None, help="Fail a trial that calls no edit tool."),
    click.option("--auto-format", is_flag=True, default=None, help="Run Prettier between the tasks of a batch."),
    compare,
    click.option("--batch", is_flag=True, default=None, help="Join 3 to 5 tasks into each conversation."),
    click.option("--precheck/--no-precheck", default=None, help="Check the tasks before any money is spent."),
    skip_refused,
    click.option("--until-decided", is_flag=True, default=None, help="Stop once the comparison is settled."),
    click.option("--estimate-from", metavar="RUN", help="With --dry-run, estimate the cost from this run."),
    click.option("--mode", metavar="base|reproduce", help="For scored tasks: whether the agent gets the paper."),
    click.option(
        "--old-skill", metavar="DIR|REVISION", help="Compare a skill with this older copy, and not with no skill."
    ),
    judge_model,
    skip_judge,
    gpus,
    click.option("--replay", metavar="RUN", help="Answer from this run's replies, with no key and no cost."),
    click.option("--seed", type=int, metavar="N", help="Fixes the trials' order and simulated models' mistakes."),
    click.option("--require-clean", is_flag=True, default=None, help="Refuse a dirty git checkout."),
    executor,
    ray_address,
    set_any,
)


def _all_of(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def choosing(function: F) -> F:
    return _all_of(*_CHOOSING)(function)


def running(function: F) -> F:
    return _all_of(*_RUNNING)(function)


def routing(function: F) -> F:
    return _all_of(*_TAKEOVER, *_SAMPLING, *_LIMITS, set_any)(function)


def settings_from(flags: dict[str, Any]) -> dict[str, Any]:
    """Turn parsed flags into settings. A flag wins over a `--set` of the same key."""
    settings = {key: value for key, value in flags.items() if value not in (None, ())}
    if "tools" in settings:
        settings["tools"] = [[name.strip() for name in names.split(",") if name.strip()] for names in flags["tools"]]
    assigned = _assigned(settings.pop("assignments", ()))
    if files := settings.pop("instruction_files", None):
        return {"repo_instructions": False} | assigned | _instructions(files) | settings
    return assigned | settings


def _instructions(files: Sequence[str]) -> dict[str, Any]:
    """Return the setting for one instruction file, or for several a factor with a level for each."""
    # A level's relative path would start at the experiment's folder.
    levels = {file: {"instructions": file != "none" and os.path.abspath(os.path.expanduser(file))} for file in files}
    return {"factors.instructions": levels} if len(levels) > 1 else levels[files[0]]


def _assigned(assignments: Sequence[str]) -> dict[str, Any]:
    assigned: dict[str, Any] = {}
    for key, value in map(_assignment, assignments):
        if assigned.get(key, value) != value:
            warning = f"--set gives {key} more than once, and only the last value counts. A factor compares values."
            click.echo(f"proctor: {printable(warning)}", err=True)
        assigned[key] = value
    return assigned


def _assignment(text: str) -> tuple[str, Any]:
    import tomllib

    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise BadInput(f"--set {text!r} must be written KEY=VALUE.")
    # Only the first part is Proctor's own. A later one may be the name of a header or a model.
    first, dot, rest = key.partition(".")
    key = first.replace("-", "_") + dot + rest
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except ValueError:
        # The shell has already taken the quotes from plain text.
        return key, value
    # No setting is a date, but an API's version may look like one.
    return key, value if isinstance(parsed, date) else parsed
