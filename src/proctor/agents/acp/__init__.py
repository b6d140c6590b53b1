"""Any agent that speaks the Agent Client Protocol. Only `session` and `client` need the acp extra."""

import importlib
import re
import shlex
import shutil
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from proctor.agents import AGENTS, programs
from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, LaunchContext, write_launch_files
from proctor.agents.command import CommandAgent, CommandAgentOptions, has_changed_files
from proctor.agents.mcp import servers as mcp_servers
from proctor.agents.programs import Program
from proctor.agents.releases import RELEASES
from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.profile import Profile
from proctor.core.records import Stop
from proctor.core.values import Duration
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command, Sandbox

_FIRST_WORD = re.compile(r"""\s*(?:\w+=[^\s'"]*\s+)*(?:exec\s+)?([\w./@+-]+)(?=\s|$)""")
_CLIS = {
    "gemini": "gemini-cli",
    "opencode": "opencode",
    "omp": "oh-my-pi",
    "claude-agent-acp": "claude-code",
    "claude-code-acp": "claude-code",
    "codex-acp": "codex",
}
"""Maps a program's name to the agent CLI whose settings and tools it uses."""


def _in_home(path: str) -> str:
    inner = PurePosixPath(path.removeprefix("~/"))
    if not path.startswith("~/") or inner.is_absolute() or ".." in inner.parts or not inner.parts:
        raise ValueError(f"{path!r} is not inside the agent's home folder. Write a path that starts with ~/.")
    return path


_HomePath = Annotated[str, AfterValidator(_in_home)]


class AcpOptions(CommandAgentOptions):
    agent_version: str | None = None
    """The installed version to run, if the command names a CLI that Proctor installs."""
    cli_model: str | None = None
    """The model name that the agent is told. By default the real name."""
    auth_method: str | None = None
    """How to log in, if the agent asks. By default its method that takes an API key."""
    start_timeout: Duration = 120
    """How long the agent may take to open a session. This counts towards `timeout`."""
    instructions_file: _HomePath | None = None
    """Where an agent that Proctor does not know looks for instructions, as a path under `~/`."""
    skills_folder: _HomePath | None = None
    """Where such an agent looks for skills, as a path under `~/`."""


class AcpAgent(CommandAgent):
    Options = AcpOptions
    options: AcpOptions
    takes_mcp_servers = True
    continues_conversations = True
    customization_advice = "Set instructions_file and skills_folder to the paths it reads, such as ~/.agents/skills."

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        try:
            # It is slow, so it happens while no trial's clock runs.
            importlib.import_module("proctor.agents.acp.session")
        except ImportError:
            raise BadInput(needs_extra("the acp agent", "acp")) from None
        first = None if self.options.executable else _FIRST_WORD.match(self.options.command)
        self._word, self._span = (first[1], first.span(1)) if first else ("", (0, 0))
        self._cli = cli = self._known_cli()
        # Only a CLI's bare name stands for Proctor's install of it.
        self._is_cli = bool(cli and self._word == RELEASES[cli.name].command)
        if self.options.agent_version and not self._is_cli:
            raise BadInput("agent_version needs a command that starts with gemini, opencode or omp. Remove it.")
        file, folder = self.options.instructions_file, self.options.skills_folder
        self.instructions_file = file.removeprefix("~/") if file else cli.instructions_file if cli else None
        self.skills_folder = folder.removeprefix("~/").rstrip("/") if folder else cli.skills_folder if cli else None
        self.repo_files = cli.repo_files if cli else ()
        self._variables: dict[str, str] = {}
        self._session_id: str | None = None

    def own_profile(self) -> Profile:
        return self._cli.own_profile() if self._cli else super().own_profile()

    def own_program(self, *, in_container: bool) -> Program:
        if self._cli and self._is_cli:
            return self._cli.own_program(in_container=in_container)
        found = None if in_container else self._on_this_machine()
        return programs.from_installed(found) if found else Program((), ())

    def facts(self) -> dict[str, str]:
        if self._cli and self._is_cli:
            return self._cli.facts() | super().facts()
        found = self._on_this_machine()
        is_package = found and "node_modules" in found.resolve().parts
        return super().facts() | ({"version": programs.version_of(found.resolve())} if found and is_package else {})

    async def prepare(self, assignment: Assignment) -> None:
        await super().prepare(assignment)
        await mcp_servers.try_out(self.variant, assignment)
        if self._cli and self.variant.model:
            context = LaunchContext(await assignment.endpoint(), assignment.sandbox.home.path, None, assignment.prompt)
            launch = self._cli.acp_launch(context)
            await write_launch_files(assignment.sandbox, launch)
            self._variables = dict(launch.variables)

    async def work(self, assignment: Assignment) -> Stop:
        from proctor.agents.acp.session import Session

        variables = await self.variables_for(assignment) | self._variables | self.options.variables
        session = Session(
            assignment,
            Command.shell(self.line_for(assignment.sandbox), variables),
            mcp_servers.commands(self.variant, assignment.sandbox),
            auth_method=self.options.auth_method,
            start_timeout=self.options.start_timeout,
        )
        try:
            return await self.checked(session.run(self._session_id), assignment)
        finally:
            self._session_id = session.id

    def line_for(self, sandbox: Sandbox) -> str:
        if self.options.executable:
            return super().line_for(sandbox)
        (start, end), line = self._span, self.options.command
        return line[:start] + (shlex.join(self.located(sandbox)) or self._word) + line[end:]

    async def needed_no_model(self, assignment: Assignment) -> bool:
        return await has_changed_files(assignment)

    def _known_cli(self) -> Cli | None:
        """Return the adapter of the CLI that the command starts, if Proctor has one."""
        name = _CLIS.get(Path(self.options.executable or self._word).name)
        if not name:
            return None
        options = {key: self.variant.options.get(key) for key in ("agent_version", "cli_model")}
        cli = AGENTS.load(name)(self.variant.model_copy(update={"agent": name, "options": options}))
        assert isinstance(cli, Cli)
        return cli

    def _on_this_machine(self) -> Path | None:
        """Find the command's program as the user's shell would, unless the variant mounts it or the task has it."""
        is_mounted = any(Path(self._word).is_relative_to(mount.seen_at) for mount in self.options.mounts)
        is_relative = "/" in self._word.lstrip("/") and not self._word.startswith("/")
        found = None if is_mounted or is_relative or not self._word else shutil.which(self._word)
        return Path(found).absolute() if found and programs.is_installed(Path(found).resolve()) else None
