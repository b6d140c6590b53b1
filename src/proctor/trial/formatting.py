"""Formatting the workspace between steps, for a variant with `auto_format`."""

from contextlib import suppress

from proctor.core.errors import WorkspaceError
from proctor.core.journal import Noted
from proctor.core.text import storable
from proctor.core.trees import Blob
from proctor.graders import prettier
from proctor.sandboxes.workspace import Workspace
from proctor.trial.spec import TrialContext


async def format_workspace(workspace: Workspace, context: TrialContext, step: int) -> None:
    """Run Prettier on the task's files, and note each result so that no grader blames the agent for it."""
    formatter, task = await prettier.shared(context.services.resources), context.spec.task
    for path in filter(prettier.parsers_for, task.input.paths() if task.input else ()):
        # The agent may have left anything at that path.
        with suppress(WorkspaceError, UnicodeDecodeError):
            text = (await workspace.read(path) or b"").decode()
            if (formatted := await formatter.format(path, text)) and formatted != text:
                await workspace.write(path, formatted.encode())
                fingerprint = Blob(formatted.encode()).fingerprint().hex()
                data = {"step": step, "path": storable(path), "fingerprint": fingerprint}
                context.journal.append(Noted(topic=prettier.FORMATTED, data=data))
