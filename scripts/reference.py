"""Write the manual's two generated pages: the settings from their models, and the commands from their help.

Run `make reference` after you change a setting or a flag. The tests fail while a page is out of date.
"""

import ast
import inspect
import json
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from datetime import date
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from proctor.agents import AGENTS
from proctor.agents.clis.base import CliOptions
from proctor.agents.external import ExternalOptions
from proctor.cli.main import main
from proctor.core.machine import MachineSettings
from proctor.core.task import GraderSpec
from proctor.core.values import parse_duration
from proctor.core.variant import ModelSettings, TakeoverRules
from proctor.graders import GRADERS, SharedOptions
from proctor.planning.customizations import CustomizationSettings
from proctor.planning.settings import AGENT_DEFAULTS, RunSettings, VariantSettings
from proctor.planning.variants import Choices, Replaying
from proctor.reports.exports import all_formats
from proctor.suites import READERS
from proctor.suites.filters import TaskFilter
from proctor.suites.native import TaskFile
from proctor.takeover.settings import TakeoverChoice

FOLDER = Path(__file__).parents[1] / "docs/reference"
GENERATED = "<!-- Written by scripts/reference.py. Change the source, and run `make reference`. -->"
SET_BY_PROCTOR = {"own", "scored", "judged"}
PLAIN_TYPES = {bool: "true or false", int: "integer", float: "number", str: "text", Path: "path", date: "date"}

SETTINGS_INTRODUCTION = """\
This page lists every key that Proctor reads from experiments and tasks. [Experiments](experiments.md) explains how
the keys combine. You can set a key in an experiment file:

```toml
suite = "starter"
model = "sim/perfect"
repeats = 3
```

You can also set it on the command line, with its own [flag](commands.md) or with `--set`, and in
[Python](python.md) as a keyword argument:

```sh
proctor run starter --model sim/perfect --set repeats=3 --dry-run
```

A duration is a number of seconds, or text such as `"90s"`, `"15m"` or `"4h"`. A relative path starts in the folder of
the file that names it. Most lists also accept a single value. An empty default means that the key is not set."""

COMMANDS_INTRODUCTION = """\
This page shows the help of every command, as `proctor COMMAND --help` prints it. Most flags set the
[key](settings.md) of the same name, as `--model` and `--repeats` do here:

```sh
proctor run starter --model sim/perfect --repeats 3 --dry-run
```"""


class Section(NamedTuple):
    title: str
    introduction: str
    models: list[type[BaseModel]]
    defaults: Mapping[str, Any] = {}
    """Those that a new run takes in place of the models' own."""
    inherits: type[BaseModel] = BaseModel
    """A base class whose keys another section lists."""


def sections() -> Iterator[Section]:
    yield Section("The run", "These keys apply to the whole run.", [RunSettings], inherits=MachineSettings)
    yield Section("Choosing tasks", "A task must pass every filter that is given.", [TaskFilter])
    yield Section("The machine", "These keys describe the machine that runs the trials.", [MachineSettings])
    yield Section(
        "Variants",
        "These keys, and those of models, takeover and agents below, describe a set-up. At the top of an experiment "
        "they apply to every variant. In a `[[variants]]` table or a factor's level, they apply to that one.",
        [Choices, CustomizationSettings, VariantSettings, Replaying],
    )
    yield Section(
        "Models",
        'A variant can have these keys, and so can a `[models."provider/name"]` table.',
        [ModelSettings],
        AGENT_DEFAULTS["builtin"],
    )
    yield Section(
        "Takeover",
        "A key of [models](#models) with `teacher_` before it, such as `teacher_thinking`, applies to the teacher.",
        [TakeoverChoice, TakeoverRules],
    )
    yield from agent_sections()
    for name in READERS.names():
        reader = READERS.load(name)
        yield Section(f"The {name} format", "", [reader.Options], reader.new_run_options)
    yield Section("A task", "These are the keys of `task.toml`. In `suite.toml` they apply to every task.", [TaskFile])
    yield Section("Every grader", "A `[[grade]]` table has a `type`, these keys, and its type's keys.", [SharedOptions])
    for grader, name in {GRADERS.load(name): name for name in sorted(GRADERS.names())}.items():
        yield Section(f"The {name} grader", "", [grader.Options])
    exports = all_formats()
    for options in dict.fromkeys(export.options for export in exports.values()):
        names = ", ".join(name for name, export in exports.items() if export.options is options)
        yield Section(f"Exporting as {names}", "Give these to `proctor export` with `--set`.", [options])


def agent_sections() -> Iterator[Section]:
    options = {name: AGENTS.load(name).Options for name in AGENTS.names()}
    shared = {"External agents": (ExternalOptions, BaseModel), "Agent CLIs": (CliOptions, ExternalOptions)}
    for title, (model, inherits) in shared.items():
        names = ", ".join(f"`{name}`" for name in options if issubclass(options[name], model))
        yield Section(title, f"These keys apply to {names}.", [model], inherits=inherits)
    for name, model in options.items():
        inherits = next(base for base in (CliOptions, ExternalOptions, BaseModel) if issubclass(model, base))
        yield Section(f"The {name} agent", "", [model], AGENT_DEFAULTS.get(name, {}), inherits)


def meaning(model: type[BaseModel], key: str) -> str:
    """Return the docstring under a field, which every setting must have."""
    owner = next(base for base in model.__mro__ if key in inspect.get_annotations(base))
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    for line, following in pairwise(definition.body):
        if isinstance(line, ast.AnnAssign) and line.target.id == key and isinstance(following, ast.Expr):
            return " ".join(following.value.value.split())
    raise SystemExit(f"{owner.__module__}.{owner.__name__}.{key} is a setting, and needs a docstring under it.")


def type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        is_duration = any(getattr(mark, "func", None) is parse_duration for mark in arguments)
        return "duration" if is_duration else type_name(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(type_name(choice) for choice in arguments if choice is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(choice)}`" for choice in arguments)
    if origin is tuple:
        return "list"
    return PLAIN_TYPES.get(annotation, "table")


def default_text(value: Any) -> str:
    if value in (None, (), {}, "", Path()) or isinstance(value, BaseModel):
        return ""
    return f"`{json.dumps(value, default=str)}`"


def nested_table(annotation: Any, path: str) -> tuple[type[BaseModel], str] | None:
    """Return the model of the tables that a key holds, if it holds any, and the path to their keys."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return None if annotation is GraderSpec else (annotation, path)
    if get_origin(annotation) is dict:
        path += ".NAME"
    return next(filter(None, (nested_table(argument, path) for argument in get_args(annotation))), None)


def row(key: str, field: FieldInfo, default: Any, text: str) -> str:
    kind = type_name(Annotated[(field.annotation, None, *field.metadata)])
    cells = f"`{key}`", kind, "required" if field.is_required() else default_text(default), text
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def rows(model: type[BaseModel], section: Section, prefix: str = "", within: Any = None) -> Iterator[str]:
    """Yield a row for each key, each followed by the keys of its own table. `within` is such a table's default."""
    for key, field in model.model_fields.items():
        if key in SET_BY_PROCTOR or (not prefix and key in getattr(section.inherits, "model_fields", ())):
            continue
        default = getattr(within, key, field.default) if prefix else section.defaults.get(key, field.default)
        yield row(prefix + key, field, default, meaning(model, key))
        nested = nested_table(field.annotation, prefix + key)
        # The keys of a model have a section of their own.
        if nested and nested[0] is not ModelSettings:
            yield from rows(nested[0], section, f"{nested[1]}.", default if isinstance(default, BaseModel) else None)


def settings_page() -> str:
    parts = [GENERATED, "# Settings", SETTINGS_INTRODUCTION]
    for section in sections():
        if found := [line for model in section.models for line in rows(model, section)]:
            table = "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *found])
            parts += [f"## {section.title}", textwrap.fill(section.introduction, 120, break_on_hyphens=False), table]
    return "\n\n".join(filter(None, parts)) + "\n"


def command_sections(command: click.Command, context: click.Context) -> Iterator[str]:
    text = re.sub(r"(?m) +$", "", command.get_help(context))
    yield f"## {context.command_path}\n\n```text\n{text}\n```"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            yield from command_sections(child, click.Context(child, parent=context, info_name=name))


def commands_page() -> str:
    context = click.Context(main, info_name="proctor", terminal_width=110, **main.context_settings)
    return "\n\n".join([GENERATED, "# Commands", COMMANDS_INTRODUCTION, *command_sections(main, context)]) + "\n"


PAGES = {"settings.md": settings_page, "commands.md": commands_page}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else FOLDER
    for name, page in PAGES.items():
        (folder / name).write_text(page())
