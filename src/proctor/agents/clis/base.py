"""The base class of agent CLI adapters, which finds a CLI, writes its settings files and runs it."""

import json
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from proctor.agents import programs
from proctor.agents.base import Assignment
from proctor.agents.external import ExternalAgent, ExternalOptions
from proctor.agents.mcp import servers as mcp_servers
from proctor.agents.processes import run_logged
from proctor.agents.programs import Program
from proctor.core.errors import BadInput, Fault
from proctor.core.journal import CAVEAT
from proctor.core.profile import ToolKind, ToolProfile
from proctor.core.records import Stop
from proctor.core.trees import Blob
from proctor.core.values import Json, Settings, Texts
from proctor.core.variant import Thinking, Variant
from proctor.sandboxes.base import Command, Sandbox

if TYPE_CHECKING:
    from proctor.gateway.endpoint import Endpoint


class CliOptions(ExternalOptions):
    agent_version: str | None = None
    """The installed version of the CLI to run."""
    cli_model: str | None = None
    """The model name that the CLI is told, from which it may choose its tools. By default the real name."""
    arguments: Texts = ()
    """Further command-line arguments."""
    web: bool = False
    """Leave the CLI's web tools on. They also need a `network`."""


@dataclass(frozen=True)
class LaunchContext:
    """What an adapter is told about one step."""

    endpoint: "Endpoint"
    home: str
    session: str | None
    """The session file of the conversation to continue."""
    prompt: str
    servers: Mapping[str, Command] = field(default_factory=dict)
    """The command of each MCP server."""

    def mcp_settings(self, **more: object) -> Json:
        """Return the servers in the form that most CLIs' settings have, each with these further keys."""
        servers = {name: {"command": c.argv[0], "args": list(c.argv[1:]), **more} for name, c in self.servers.items()}
        return {"mcpServers": servers} if servers else {}


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Json] = field(default_factory=dict)
    """JSON or YAML files in the home folder, merged over those that the variant installed there."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    stdin: str = ""


class Cli(ExternalAgent):
    Options: ClassVar[type[Settings]] = CliOptions
    options: CliOptions
    takes_tools = True
    takes_mcp_servers = True
    continues_conversations = True

    name: ClassVar[str]
    sessions: ClassVar[str]
    """A glob for the CLI's session files in the home folder. The first match is the main conversation."""
    rehearsal_model: ClassVar[str] = "simulated"
    """The model name that the CLI is given when the model is simulated."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        if self.options.executable and self.options.agent_version:
            raise BadInput("executable and agent_version are both set. Keep one.")
        self.require_known(variant.tools or ())
        self._launch = Launch(())

    @abstractmethod
    def launch(self, context: LaunchContext) -> Launch: ...

    def acp_launch(self, context: LaunchContext) -> Launch:
        """Return the variables and files that the CLI needs as an ACP agent. The user supplies the arguments."""
        return self.launch(context)

    @property
    def session_folder(self) -> str | None:
        folder, found, _ = self.sessions.partition("/*/")
        return folder if found else None

    @property
    def model_name(self) -> str:
        model = self.variant.model
        return self.options.cli_model or (model.name if model and not model.simulated else self.rehearsal_model)

    @property
    def thinking(self) -> Thinking | None:
        return self.variant.model.thinking if self.variant.model else None

    def own_program(self, *, in_container: bool) -> Program:
        if self.variant.facts.get("source") == "cache":
            return programs.from_cache(self.name, self.variant.facts["version"], in_container=in_container)
        return programs.from_path(self.name, in_container=in_container)

    def facts(self) -> dict[str, str]:
        if self.options.executable:
            return {"source": "executable", **super().facts()}
        if version := programs.choose_version(self.name, self.options.agent_version):
            return {"source": "cache", "version": version, **super().facts()}
        programs.from_path(self.name)
        return {"source": "PATH", "version": programs.version_of(programs.on_path(self.name)), **super().facts()}

    def describe(self) -> str:
        facts = self.variant.facts
        program = self.options.executable or f"{self.name} {facts.get('version')} ({facts.get('source')})"
        return " ".join([str(program), *self.options.arguments])

    async def prepare(self, assignment: Assignment) -> None:
        sandbox = assignment.sandbox
        session = await self._session(assignment)
        await mcp_servers.try_out(self.variant, assignment)
        servers = mcp_servers.commands(self.variant, sandbox)
        self._launch = self.launch(
            LaunchContext(await assignment.endpoint(), sandbox.home.path, session, assignment.prompt, servers)
        )
        await write_launch_files(sandbox, self._launch)

    async def work(self, assignment: Assignment) -> Stop:
        argv = [*self.located(assignment.sandbox), *self._launch.arguments]
        command = Command(argv, {**self._launch.variables, **self.options.variables})
        return await self.checked(self.converse(assignment, command, self._launch.stdin), assignment)

    async def converse(self, assignment: Assignment, command: Command, stdin: str) -> Stop:
        return await run_logged(assignment, command, stdin.encode())

    async def _session(self, assignment: Assignment) -> str | None:
        """Return the session file to continue, if any.

        A new conversation removes the old files, so the one that remains is always the latest.
        """
        action = '[ ! -s "$file" ] || { printf %s "$file"; break; }' if assignment.continues else 'rm -f "$file"'
        line = f'for file in "$1"/{self.sessions}; do {action}; done'
        found = await assignment.sandbox.run(Command(("sh", "-c", line, "sh", assignment.sandbox.home.path)))
        if assignment.continues and not found.stdout:
            assignment.gateway.note(CAVEAT, {"text": f"{self.name} had saved no conversation, so it began a new one."})
        return os.fsdecode(found.stdout) or None


async def write_launch_files(sandbox: Sandbox, launch: Launch) -> None:
    files = {path: await _merged(sandbox, path, values) for path, values in launch.settings.items() if values}
    await sandbox.home.write_many((path, Blob(data)) for path, data in {**files, **launch.files}.items())


def tools_of(kind: ToolKind, names: str) -> dict[str, ToolProfile]:
    return dict.fromkeys(names.split(), ToolProfile(kind=kind))


def flag(name: str, value: str | Sequence[str] | None) -> list[str]:
    return [] if value is None else [name, value if isinstance(value, str) else ",".join(value)]


def as_text(prompt: str) -> str:
    """Put a heading before a prompt that starts with `/` or `!`, which a CLI would take for its own command."""
    return f"Task:\n{prompt}" if prompt.lstrip().startswith(("/", "!")) else prompt


async def _merged(sandbox: Sandbox, path: str, values: Json) -> bytes:
    import yaml

    data = await sandbox.home.read(path) or b"{}"
    try:
        given = json.loads(data) if path.endswith(".json") else yaml.safe_load(data)
    except (ValueError, yaml.YAMLError) as error:
        raise Fault(f"~/{path} cannot be read: {error}", retry=False) from None
    return json.dumps(_over(given, values), ensure_ascii=False).encode()


def _over(under: object, over: object) -> object:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _over(under.get(key), value) for key, value in over.items()}
    return over
