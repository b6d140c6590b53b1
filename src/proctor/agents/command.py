"""Any program as an agent: a shell command, with the prompt in a file."""

import re
import shlex
from contextlib import suppress

from proctor.agents.base import Assignment
from proctor.agents.external import ExternalAgent, ExternalOptions
from proctor.agents.processes import run_logged
from proctor.core.errors import BadInput, Fault, WorkspaceTooLarge
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import Stop
from proctor.core.trees import Blob
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command, Sandbox

_PROMPT_FILE = ".proctor/prompt.md"
_COULD_NOT_RUN = re.compile(r"exit code 12[67]: ")
_USUAL_TOOLS = {
    "bash": ToolProfile(kind="shell"),
    "read": ToolProfile(kind="read"),
    "edit": ToolProfile(kind="edit", style="replace"),
    "write": ToolProfile(kind="write"),
}


class CommandAgentOptions(ExternalOptions):
    command: str = ""
    """The shell command that starts the agent in the sandbox."""


class CommandAgent(ExternalAgent):
    Options = CommandAgentOptions
    options: CommandAgentOptions
    model_use = "optional"

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        if not self.options.command.strip() and not self.options.executable:
            raise BadInput(f"the {variant.agent} agent has nothing to run. Give it --command.")

    def own_profile(self) -> Profile:
        return Profile(tools=_USUAL_TOOLS)

    def describe(self) -> str:
        return self.options.command or str(self.options.executable)

    async def prepare(self, assignment: Assignment) -> None:
        await assignment.sandbox.home.write_many([(_PROMPT_FILE, Blob(assignment.prompt.encode(), "file"))])
        # The sandbox starts here, so that its start is not on the agent's clock.
        await (assignment.endpoint() if self.variant.model else assignment.sandbox.run(Command.shell(":")))

    async def work(self, assignment: Assignment) -> Stop:
        variables = await self.variables_for(assignment) | self.options.variables
        stop = await run_logged(assignment, Command.shell(self.line_for(assignment.sandbox), variables))
        if _COULD_NOT_RUN.match(stop.detail) and not await _has_worked(assignment):
            fix = "Check the command, and mount a program that is not in the system's folders"
            raise Fault(f"the agent's command could not run ({stop.detail}). {fix}", retry=False)
        return stop

    async def variables_for(self, assignment: Assignment) -> dict[str, str]:
        variables = {"PROCTOR_PROMPT_FILE": f"{assignment.sandbox.home.path}/{_PROMPT_FILE}"}
        if model := self.variant.model:
            variables |= (await assignment.endpoint()).variables | {"PROCTOR_MODEL": model.name}
        return variables

    def line_for(self, sandbox: Sandbox) -> str:
        line = self.options.command
        if program := shlex.join(self.located(sandbox)):
            return f'agent() {{ {program} "$@"; }}\n{line.strip() or "agent"}'
        return line


async def _has_worked(assignment: Assignment) -> bool:
    """Say whether the agent did any work, since its own exit code may look like a shell's failure to start it."""
    if assignment.step or assignment.task.is_resumable or assignment.gateway.spent.calls:
        return True
    return await has_changed_files(assignment)


async def has_changed_files(assignment: Assignment) -> bool:
    with suppress(WorkspaceTooLarge):
        return bool(await assignment.sandbox.workspace.changes())
    return True
