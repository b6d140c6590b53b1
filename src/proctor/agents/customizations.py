"""Helpers that install skills in a sandbox and read a repository's instruction file."""

from collections.abc import Iterable
from contextlib import suppress

from proctor.agents.tools.document import Document
from proctor.core.customizations import Skill
from proctor.core.errors import WorkspaceError
from proctor.core.threads import offload
from proctor.core.trees import size_of
from proctor.sandboxes.workspace import Files


async def install_skills(skills: Iterable[Skill], home: Files, folder: str) -> None:
    for skill in skills:
        files = await offload(skill.contents, size_of(skill.files))
        await home.write_many((f"{folder}/{skill.name}/{path}", blob) for path, blob in files.items())


async def repo_text(workspace: Files, names: Iterable[str]) -> str:
    """Return the text of the first of these files that the workspace has, or nothing."""
    for name in names:
        with suppress(WorkspaceError):
            if (data := await workspace.read(name)) and (document := Document.decode(data)):
                return document.text.strip()
    return ""
