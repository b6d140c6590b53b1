"""References that need a sandbox: a script, or a patch of files that the task does not ship."""

import shlex

from proctor.core import patches
from proctor.core.task import Step
from proctor.sandboxes.base import Command, Sandbox

_APPLY = "if command -v git >/dev/null; then git apply --whitespace=nowarn; else patch -p1 --batch; fi >&2"


async def solving(sandbox: Sandbox, step: Step) -> tuple[Command, bytes]:
    """Return the command that solves a step, and its input. A script is first put into the sandbox."""
    if step.patch:
        return Command.shell(_APPLY), patches.text_of(step.patch)
    assert step.solution
    path = await sandbox.put_script(step.solution)
    # Harbor runs the path as a line of bash, which also starts a script that has no #! line.
    return Command.bash(shlex.quote(path), sandbox.spec.filled(step.solution.variables)), b""
