"""The tool with which the built-in agent loads a skill."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from proctor.agents.tools.base import Tool, ToolError, tool
from proctor.agents.tools.browse import MAX_CHARACTERS
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.document import Document
from proctor.core.customizations import SKILL_FILE, Skill
from proctor.core.text import some
from proctor.core.threads import offload
from proctor.core.trees import size_of

SKILLS_FOLDER = ".agents/skills"
_LISTED_FILES = 100


def skill_list(skills: Sequence[Skill]) -> str:
    """Return the part of the system prompt that names the skills."""
    rows = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
    return f"These skills hold instructions for certain tasks. If one fits, first load it with the skill tool.{rows}"


def skill_tool(skills: Sequence[Skill]) -> Tool:
    by_name = {skill.name: skill for skill in skills}

    @tool("other")
    async def skill(
        context: ToolContext,
        name: str,
        file: Annotated[str, Field(description="Another file of the skill, in place of its SKILL.md.")] = SKILL_FILE,
        offset: Annotated[int, Field(ge=0, description="How many characters to pass over.")] = 0,
    ) -> str:
        """Load a skill's instructions, or a file that they refer to."""
        if name not in by_name:
            raise ToolError(f"there is no skill {name!r}. The skills are: {', '.join(by_name)}.")
        files = await offload(by_name[name].contents, size_of(by_name[name].files))
        file, listed = file.removeprefix("./"), some(sorted(files), _LISTED_FILES)
        if file not in files:
            raise ToolError(f"the skill has no file {file!r}. It has: {listed}.")
        if (document := Document.decode(files[file].data)) is None:
            raise ToolError(f"{file} is not a text file.")
        text, end = document.text, offset + MAX_CHARACTERS
        notes = [f"Read on with offset={end}."] if len(text) > end else []
        if file == SKILL_FILE and len(files) > 1:
            notes.append(f"This tool also shows the skill's other files: {listed}.")
            notes.append(f"Commands find them in ~/{SKILLS_FOLDER}/{name}/.")
        return text[offset:end] + (f"\n[{' '.join(notes)}]" if notes else "")

    return skill
