"""The tool that runs commands in the sandbox."""

from typing import Annotated

from pydantic import Field

from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext

# Linux passes no longer argument to a program.
_MAX_COMMAND_BYTES = 128 * 1024 - 1


@tool("shell")
async def bash(
    context: ToolContext,
    command: str,
    timeout: Annotated[float, Field(gt=0, description="Seconds after which the command is ended.")] = 600,
) -> str:
    """Run a shell command in the project folder, and show its output. Each call gets a new shell."""
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError("a command must be under 128 KiB, and hold no NUL character.")
    finished = await context.run(command, timeout=timeout)
    if finished.exit_code is None:
        raise ToolError(f"the command was ended after {timeout:g} seconds.\n{finished.text}")
    if finished.exit_code:
        raise ToolError(f"exit code {finished.exit_code}.\n{finished.text}")
    return finished.text or "[No output.]"
