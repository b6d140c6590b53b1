"""Reading the instruction files, skills and MCP servers that a variant's settings name."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from proctor.agents import programs
from proctor.agents.base import Agent
from proctor.agents.external import VariableName, VariableValue
from proctor.agents.mcp.servers import require_library
from proctor.core.customizations import CUSTOMIZATIONS, SKILL_FILE, Instructions, McpServer, Skill
from proctor.core.errors import BadInput
from proctor.core.task import Task
from proctor.core.userfiles import read_text
from proctor.core.values import Settings, UserPath, UserPaths
from proctor.core.variant import VARIABLE_IN_TEXT, Variant
from proctor.suites.given_files import EVALS, given_files, read_skill

_SCRIPT = re.compile(r"[^\s=:@-][^\s=:]*\.(py|[cm]?js|ts|sh|rb)")


def _as_paths(value: object) -> object:
    return () if value is False or value == "" else [value] if isinstance(value, str | Path) else value


def _as_words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


_Paths = Annotated[tuple[UserPath, ...], BeforeValidator(_as_paths)]
"""A path or a list of paths. `false` clears those of an earlier layer."""


class McpServerSettings(Settings):
    command: Annotated[tuple[VariableValue, ...], BeforeValidator(_as_words), Field(min_length=1)]
    """The command that starts the server, as one line or as a list of words."""
    args: tuple[VariableValue, ...] = ()
    """Further words of the command."""
    env: dict[VariableName, VariableValue] = {}
    """The server's environment variables. They are stored with the run, so put no secret here."""
    files: UserPaths = ()
    """Files and folders that the server needs, besides those that its command names."""
    directory: UserPath = Field(default=Path(), validate_default=True)
    """Where the relative paths in the command start. By default the experiment file's folder."""

    @model_validator(mode="before")
    @classmethod
    def _is_local(cls, given: object) -> object:
        if isinstance(given, dict) and "url" in given:
            raise ValueError("a server runs in the sandbox, so it has no url. Give the command that starts it.")
        return given

    @field_validator("env")
    @classmethod
    def _names_no_variable(cls, env: dict[str, str]) -> dict[str, str]:
        for name in (name for name, value in env.items() if VARIABLE_IN_TEXT.search(value)):
            raise ValueError(
                f"{name} names a variable, but this machine's variables do not enter the sandbox. "
                "Write the value itself."
            )
        return env


class CustomizationSettings(Settings):
    instructions: _Paths = ()
    """A text file such as an `AGENTS.md`, or several to join. The agent gets it beside the repository's own."""
    skills: _Paths = ()
    """Skills to give the agent: a skill's folder or a folder of skills, or a list of them."""
    mcp_servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")], McpServerSettings] = {}
    """MCP servers to start in the sandbox, each an `[mcp_servers.NAME]` table."""
    repo_instructions: bool = True
    """With `false`, the repository's own instruction files are hidden from the agent."""


def read_customizations(settings: CustomizationSettings, agent: type[Agent]) -> dict[str, Any]:
    """Read the files that these settings name, and return them as fields of a `Variant`.

    An agent without a model, such as `oracle`, gets none.
    """
    if agent.model_use == "never":
        return {}
    return {
        "instructions": _instructions(settings.instructions),
        "skills": _skills(settings.skills),
        "mcp_servers": {name: _server(name, server) for name, server in sorted(settings.mcp_servers.items())},
        "repo_instructions": settings.repo_instructions,
    }


def refuse_unsupported(agent: Agent) -> None:
    """Raise `BadInput` if the variant has a customization that its agent cannot take."""
    variant = agent.variant
    if lacking := [key for key in CUSTOMIZATIONS if getattr(variant, key) and key not in agent.takes]:
        raise BadInput(f"the {variant.agent} agent cannot take {' or '.join(lacking)}. {agent.customization_advice}")
    if variant.mcp_servers:
        require_library()


def refuse_given_answers(variant: Variant, tasks: Sequence[Task]) -> None:
    """Raise `BadInput` if a skill or a server's files hold a task's answers."""
    for given in variant.customization_files:
        for hidden in (tree.root for task in tasks for tree in task.hidden_trees()):
            if hidden.is_relative_to(given.root) and not given.leaves_out(hidden.relative_to(given.root).as_posix()):
                raise BadInput(
                    f"variant {variant.name}: {given.root} is given to the agent, and holds {hidden}, which it "
                    f"must not see. Move the suite out of that folder, or into its {EVALS}/."
                )


def _instructions(files: Sequence[Path]) -> Instructions | None:
    texts = {file: read_text(file).strip() for file in files}
    for file in (file for file, text in texts.items() if not text):
        raise BadInput(f"{file}: is blank. Write the instructions in it, or leave the setting out.")
    return Instructions(name=", ".join(f.name for f in texts), text="\n\n".join(texts.values())) if texts else None


def _skills(paths: Sequence[Path]) -> tuple[Skill, ...]:
    skills: dict[str, Skill] = {}
    for folder in dict.fromkeys(folder for path in paths for folder in _skill_folders(path)):
        skill = read_skill(folder)
        if other := skills.get(skill.name):
            raise BadInput(
                f"{other.files.root} and {folder} are both the skill {skill.name!r}. Give a variant only one of them."
            )
        skills[skill.name] = skill
    return tuple(skills[name] for name in sorted(skills))


def _skill_folders(path: Path) -> list[Path]:
    """Return the skills that a path names: a skill's folder, its SKILL.md, or a folder of skills."""
    if not path.exists():
        raise BadInput(f"{path}: no such skill. Name the folder that holds its {SKILL_FILE}.")
    if path.name == SKILL_FILE:
        return [path.parent]
    if (path / SKILL_FILE).exists():
        return [path]
    if folders := sorted(file.parent.resolve() for file in path.glob(f"*/{SKILL_FILE}")):
        return folders
    raise BadInput(f"{path}: is not a skill, as neither it nor a folder in it has a {SKILL_FILE}. Check the path.")


def _server(name: str, settings: McpServerSettings) -> McpServer:
    words, named = [*settings.command, *settings.args], {}
    for position, word in enumerate(words):
        # Not resolved, as a virtual environment's Python is a link.
        path = Path(os.path.abspath(settings.directory / os.path.expanduser(word)))
        if position == 0 and "/" not in word:
            continue
        if not os.path.isfile(path):
            if not os.path.isabs(word) and (position == 0 or _SCRIPT.fullmatch(word)):
                raise BadInput(
                    f"mcp_servers.{name}: {path} does not exist. Check the path. "
                    "For a file that is already in the sandbox, write its absolute path there."
                )
        elif programs.is_installed(path):
            words[position] = str(path)
        else:
            named[position] = path
    for path in (path for path in settings.files if not path.exists()):
        raise BadInput(f"mcp_servers.{name}: {path} does not exist. Check the path.")
    places = _places([*named.values(), *settings.files])
    return McpServer(
        command=tuple(places[named[n]] if n in named else word for n, word in enumerate(words)),
        variables=settings.env,
        files={place: given_files(path.resolve()) for path, place in places.items()},
        file_words=tuple(named),
    )


def _places(paths: Sequence[Path]) -> Mapping[Path, str]:
    """Return each file's path relative to the files' common folder, so that their layout is kept."""
    top = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return {path: path.relative_to(top).as_posix() for path in paths}
