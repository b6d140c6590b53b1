"""The built-in agent's tools. A user's file adds its own with `tool`, `ToolContext` and `ToolError`."""

from proctor.agents.tools.base import ToolError, tool
from proctor.agents.tools.context import ToolContext
from proctor.agents.tools.toolbox import Toolbox

__all__ = ["ToolContext", "ToolError", "Toolbox", "tool"]
