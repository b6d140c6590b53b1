"""What an agent's tools do. Statistics, failure causes, takeover and the simulated model all read it."""

import re
from typing import Literal

from pydantic import JsonValue

from proctor.core.conversation import ToolResult
from proctor.core.values import Settings

ToolKind = Literal["read", "search", "edit", "write", "shell", "other"]
EditStyle = Literal["replace", "patch", "hashline", "batch", "apply_patch", "lines"]


class ToolProfile(Settings):
    kind: ToolKind
    """What the tool does. Tool statistics, causes of failure and takeover triggers depend on it."""
    style: EditStyle | None = None
    """Which form of arguments an edit tool takes, so that a simulated model can call it."""
    arguments: dict[str, str] = {}
    """This tool's names for the built-in tools' arguments, such as `path = "file_path"`."""
    fixed: dict[str, JsonValue] = {}
    """Further arguments that the tool requires, with values that a simulated model may send."""

    @property
    def changes_files(self) -> bool:
        return self.kind in ("edit", "write")

    def argument(self, name: str) -> str:
        return self.arguments.get(name, name)


_UNKNOWN_TOOL = ToolProfile(kind="other")


class Profile(Settings):
    tools: dict[str, ToolProfile] = {}
    """The agent's tools by name, each a table."""
    error_pattern: str | None = r"\A\s*Error:"
    """A regular expression that marks a tool's result as a failure, where the protocol has no flag for that."""

    def tool(self, name: str) -> ToolProfile:
        return self.tools.get(name, _UNKNOWN_TOOL)

    def failed(self, result: ToolResult) -> bool:
        return result.is_error or bool(self.error_pattern and re.search(self.error_pattern, result.text))
