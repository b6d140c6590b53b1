"""The repository's own instruction files, and hiding them from the agent."""

import os
import re
from collections.abc import Sequence

from proctor.sandboxes.base import Command, Sandbox

_INSTRUCTION_FILE = re.compile(
    r"(?:.*/)?(?:(?:AGENTS?|CLAUDE|GEMINI)(?:\.local|\.override)?\.(?:md|MD)"
    r"|\.(?:cursor|windsurf|cline)rules|\.github/copilot-instructions\.md"
    r"|(?:\.(?:claude|cursor|windsurf|omp|agents?)/rules|\.github/instructions|\.clinerules)/.+)",
    re.DOTALL,
)


async def hide_repo_instructions(sandbox: Sandbox) -> Sequence[str]:
    """Take every agent's instruction files out of the workspace, and return their paths."""
    return await sandbox.workspace.withhold(lambda path: bool(_INSTRUCTION_FILE.fullmatch(path)))


async def hide_from_git(sandbox: Sandbox, paths: Sequence[str]) -> None:
    """Keep git from showing these files as deleted, and from putting them back. There may be no repository."""
    line = "xargs -0 git --literal-pathspecs ls-files -z -- | git update-index -z --skip-worktree --stdin"
    await sandbox.run(Command.shell(line), stdin=b"\0".join(map(os.fsencode, paths)))
