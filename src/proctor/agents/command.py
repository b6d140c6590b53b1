"""Any program as an agent: a shell command, with the prompt in a file."""

from proctor.agents.base import Agent, Assignment
from proctor.core.errors import BadInput
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import Stop
from proctor.core.trees import Blob
from proctor.core.values import Settings
from proctor.core.variant import Variant
from proctor.sandboxes.base import BothEnds, Command

_PROMPT_FILE = ".proctor/prompt.md"
_USUAL_TOOLS = {
    "bash": ToolProfile(kind="shell"),
    "read": ToolProfile(kind="read"),
    "edit": ToolProfile(kind="edit", style="replace"),
    "write": ToolProfile(kind="write"),
}


class CommandOptions(Settings):
    command: str = ""


class CommandAgent(Agent):
    Options = CommandOptions
    options: CommandOptions
    model_use = "optional"

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        if not self.options.command.strip():
            raise BadInput("the command agent has nothing to run. Give it --command.")

    @property
    def profile(self) -> Profile:
        return Profile(tools=_USUAL_TOOLS)

    def describe(self) -> str:
        return self.options.command

    async def prepare(self, assignment: Assignment) -> None:
        await assignment.sandbox.home.lay([(_PROMPT_FILE, Blob(assignment.prompt.encode(), "file"))])
        # The sandbox starts here, so that its start is not on the agent's clock.
        await (assignment.endpoint() if self.variant.model else assignment.sandbox.run(Command.shell(":")))

    async def work(self, assignment: Assignment) -> Stop:
        variables = {"PROCTOR_PROMPT_FILE": f"{assignment.sandbox.home.path}/{_PROMPT_FILE}"}
        if model := self.variant.model:
            variables |= (await assignment.endpoint()).variables | {"PROCTOR_MODEL": model.name}
        return await run_logged(assignment, Command.shell(self.options.command, variables))


async def run_logged(assignment: Assignment, command: Command, stdin: bytes = b"") -> Stop:
    """Run an agent's process to its end, with its output in the attempt's logs."""
    complaints = BothEnds(1000)
    with assignment.journal.log("stdout.log") as stdout, assignment.journal.log("stderr.log") as stderr:

        def complain(data: bytes) -> None:
            stderr.write(data)
            complaints.write(data)

        process = await assignment.sandbox.start(command, stdout.write, complain)
        try:
            await process.send(stdin)
            process.close_stdin()
            exit_code = await process.wait()
        except BaseException:
            # What it printed last belongs in the logs, which close here.
            await assignment.sandbox.halt()
            raise
    if exit_code == 0:
        return Stop()
    said = complaints.value().decode(errors="replace").strip()
    return Stop(reason="crashed", detail=f"exit code {exit_code}" + (f": {said}" if said else ""))
