"""The base class of agents that run as a process, with their executable, variables, mounts and profile."""

import asyncio
import os
import re
from collections.abc import Awaitable, Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, field_validator

from proctor.agents import programs, snapshots
from proctor.agents.base import Agent, Assignment
from proctor.agents.customizations import install_skills, repo_text
from proctor.agents.programs import Program
from proctor.core.customizations import CUSTOMIZATIONS, Customization
from proctor.core.errors import BadInput, Fault
from proctor.core.journal import CAVEAT, CallAsked, ToolsSeen
from proctor.core.profile import Profile
from proctor.core.records import Stop
from proctor.core.task import Task
from proctor.core.trees import Blob
from proctor.core.userfiles import unknown
from proctor.core.values import Settings, Texts, UserPath
from proctor.core.variant import Variant
from proctor.sandboxes.base import Mount, Sandbox

_NO_CALL = "The agent changed files with no call through the gateway. Tokens that it used elsewhere are not counted."
_SECRET_NAME = re.compile(r"(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.IGNORECASE)
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
VariableValue = Annotated[str, Field(pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]


class MountSettings(Settings):
    source: UserPath
    """The file or folder on this machine."""
    target: str | None = None
    """Its path in the sandbox. By default the same path."""
    snapshot: bool = True
    """Copy and hash it when the run starts, so that later edits cannot change the variant."""
    exclude: Texts = ()
    """Patterns of files to leave out, relative to the source."""

    @field_validator("target")
    @classmethod
    def _is_absolute(cls, target: str | None) -> str | None:
        path = PurePosixPath(target or "")
        if target is not None and (not path.is_absolute() or ".." in path.parts or not path.name):
            raise ValueError(
                f"{target!r} is not a valid target for a mount. Write an absolute path such as /opt/agent."
            )
        return target

    @property
    def seen_at(self) -> str:
        return self.target or str(self.source)


def _as_mounts(value: object) -> object:
    given = value if isinstance(value, list | tuple) else [value]
    return [{"source": item} if isinstance(item, str | Path) else item for item in given]


class ExternalOptions(Settings):
    executable: UserPath | None = None
    """The program to run, in place of an installed one."""
    variables: dict[VariableName, VariableValue] = {}
    """Environment variables for the agent. They are stored with the run, so put no secret here."""
    mounts: Annotated[tuple[MountSettings, ...], BeforeValidator(_as_mounts)] = ()
    """Files or folders that the agent sees read-only, each a path or a table."""
    profile: Profile | None = None
    """What the agent's tools do, where that differs from what Proctor knows of the agent."""


class ExternalAgent(Agent):
    Options: ClassVar[type[Settings]] = ExternalOptions
    options: ExternalOptions
    instructions_file: str | None = None
    """The file in the agent's home that it reads for instructions, in addition to the repository's."""
    repo_files: tuple[str, ...] = ()
    """The instruction files that it reads at the top of a repository. It takes the first that exists."""
    skills_folder: str | None = None
    """The folder in the agent's home where it finds skills."""
    takes_mcp_servers: ClassVar[bool] = False
    _in_container = False

    @classmethod
    def is_given_secrets(cls, variant: Variant) -> bool:
        variables = variant.options.get("variables")
        names = variables if isinstance(variables, dict) else ()
        return super().is_given_secrets(variant) or any(map(_SECRET_NAME.search, names))

    def own_profile(self) -> Profile:
        return Profile()

    def own_mounts(self) -> Iterable[MountSettings]:
        return ()

    def own_program(self, *, in_container: bool) -> Program:
        """Return the program to run when the variant names no executable."""
        return Program((), ())

    @property
    def profile(self) -> Profile:
        own, given = self.own_profile(), self.options.profile
        if given is None:
            return own
        keeps_pattern = given.error_pattern == Profile().error_pattern
        return own.model_copy(
            update={"tools": own.tools | given.tools}
            | ({} if keeps_pattern else {"error_pattern": given.error_pattern})
        )

    @property
    def takes(self) -> Collection[Customization]:
        places = (self.instructions_file, self.skills_folder, self.takes_mcp_servers)
        return [name for name, place in zip(CUSTOMIZATIONS, places, strict=True) if place]

    async def customize(self, sandbox: Sandbox) -> None:
        if self.skills_folder:
            await install_skills(self.variant.skills, sandbox.home, self.skills_folder)
        given = self.variant.instructions
        if given and self.instructions_file and given.text != await repo_text(sandbox.workspace, self.repo_files):
            installed = await sandbox.home.read(self.instructions_file)
            text = b"\n\n".join(filter(None, [installed, f"{given.text}\n".encode()]))
            await sandbox.home.write_many([(self.instructions_file, Blob(text))])

    def facts(self) -> dict[str, str]:
        """Snapshot the mounts, and return their hashes, by which trials find the snapshots again."""
        executable = self.options.executable
        if executable and not executable.is_file():
            raise BadInput(f"the executable {executable} is not a file. Write its path.")
        facts = {}
        for mount in self._wanted_mounts():
            if not mount.source.exists():
                raise BadInput(f"the mount's source {mount.source} does not exist. Check the path.")
            if Path.home().is_relative_to(mount.source):
                raise BadInput(f"{mount.source} holds your home folder and its keys. Mount a folder within it.")
            if mount.snapshot:
                facts[f"mount {mount.seen_at}"] = snapshots.take(mount.source, mount.exclude)
        if executable:
            entry = self._frozen(executable, facts)
            if not entry.exists():
                raise BadInput(
                    f"the executable {executable} is left out of its mount. "
                    "Remove the `exclude` pattern that matches it."
                )
            if not programs.shebang(entry) and not os.access(entry, os.X_OK):
                raise BadInput(f"{executable} cannot be run. Give it a #! line, or chmod +x.")
        return facts

    def check(self, task: Task) -> None:
        # A sandbox hides the suite where it lies, but cannot know of a copy.
        for mount in (mount for mount in self._wanted_mounts() if mount.snapshot):
            for tree in (tree for tree in task.hidden_trees() if tree.root.is_relative_to(mount.source)):
                name = tree.root.relative_to(mount.source)
                if not snapshots.leaves_out(name, mount.exclude):
                    raise BadInput(
                        f"the mount {mount.source} holds {name}, which the agent must not see. "
                        "Add the suite's folder to that mount's exclude."
                    )

    def mounts(self, *, in_container: bool) -> tuple[Mount, ...]:
        self._in_container = in_container
        return self._program().mounts

    def located(self, sandbox: Sandbox) -> list[str]:
        """Return the words that start the agent's program, with paths as the sandbox sees them."""
        program = self._program()
        return [_locate(word, program.mounts, sandbox) if isinstance(word, Path) else word for word in program.argv]

    def require_known(self, tools: Iterable[str]) -> None:
        known = self.profile.tools
        for tool in tools:
            if tool not in known and not tool.startswith("mcp"):
                said = unknown(f"{self.variant.agent} tool", tool, known)
                raise BadInput(f"{said} To use another tool, declare it in the variant's `profile`.")

    async def checked(self, working: Awaitable[Stop], assignment: Assignment) -> Stop:
        """Await the agent's work, and raise `Fault` if it never called the model, since the set-up is then to blame."""
        gateway, calls_before = assignment.gateway, assignment.gateway.spent.calls
        try:
            stop = await working
        except asyncio.CancelledError:
            asked = (event for event in assignment.journal.events() if isinstance(event, CallAsked))
            if self.metered and not any(event.step == assignment.step for event in asked):
                text = f"{self.variant.agent} had not called the model when its time ran out"
                gateway.halt(Fault(text, stop_reason="timeout"))
            raise
        if self.metered and gateway.spent.calls == calls_before:
            # The gateway has the last word if it turned a call away.
            stop = gateway.conclude(stop)
            if stop.reason in ("finished", "crashed"):
                text = f"{self.variant.agent} ended before it called the model. {stop.detail}".strip()
                if not await self.needed_no_model(assignment):
                    raise Fault(text, retry=False)
                gateway.note(CAVEAT, {"text": _NO_CALL})
        if self.variant.tools and gateway.spent.calls:
            self._check_offer(self.variant.tools, assignment)
        return stop

    async def needed_no_model(self, assignment: Assignment) -> bool:
        """Say whether a step in which the gateway saw no call may still be graded."""
        return False

    def _check_offer(self, wanted: Sequence[str], assignment: Assignment) -> None:
        """Report wanted tools that the agent never offered to the model. Its tools may depend on the model's name."""
        seen = (event for event in assignment.journal.events() if isinstance(event, ToolsSeen))
        offered = {tool.name for event in seen for tool in event.tools}
        if missing := [tool for tool in wanted if tool not in offered]:
            text = f"{self.variant.agent} never offered {', '.join(missing)} to the model. Check tools and cli_model."
            if not offered:
                raise Fault(text, retry=False)
            assignment.gateway.note(CAVEAT, {"text": text})

    def _program(self) -> Program:
        facts = self.variant.facts
        mounts = tuple(Mount(self._frozen(m.source, facts), m.seen_at) for m in self._wanted_mounts())
        if self.options.executable:
            return programs.from_file(self._frozen(self.options.executable, facts), mounts, self._in_container)
        own = self.own_program(in_container=self._in_container)
        return Program(own.argv, (*own.mounts, *mounts))

    def _wanted_mounts(self) -> Iterator[MountSettings]:
        yield from self.own_mounts()
        yield from self.options.mounts
        executable = self.options.executable
        if executable and not any(executable.is_relative_to(mount.source) for mount in self.options.mounts):
            yield MountSettings(source=executable, target=f"/opt/proctor/executable/{executable.name}")

    def _frozen(self, path: Path, facts: dict[str, str]) -> Path:
        holders = (mount for mount in self._wanted_mounts() if path.is_relative_to(mount.source))
        mount = max(holders, key=lambda mount: len(mount.source.parts))
        if not mount.snapshot:
            return path
        return snapshots.path_of(facts[f"mount {mount.seen_at}"], mount.source) / path.relative_to(mount.source)


def _locate(path: Path, mounts: tuple[Mount, ...], sandbox: Sandbox) -> str:
    for mount in mounts:
        for root in (mount.source, Path(mount.target)):
            if path.is_relative_to(root):
                return str(sandbox.locate(mount) / path.relative_to(root))
    return str(path)
