"""The names that another package needs to add an agent, a grader, a suite format or a tool. They keep working."""

from proctor.agents.base import Agent, Assignment
from proctor.agents.tools import ToolContext, ToolError, tool
from proctor.core.conversation import Message, Reply, Request, Text, ToolCall, ToolResult, ToolSpec
from proctor.core.environment import Environment
from proctor.core.errors import BadInput, Fault, WorkspaceError
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import Check, Grade, Stop
from proctor.core.task import GraderSpec, Step, Suite, Task
from proctor.core.transcript import Call, ToolUse, Transcript
from proctor.core.trees import Tree
from proctor.core.userfiles import read_text
from proctor.core.values import Settings
from proctor.graders.base import Evidence, Grader, NoVerdict
from proctor.sandboxes.base import Command
from proctor.suites.base import Reader

__all__ = [
    "Agent",
    "Assignment",
    "BadInput",
    "Call",
    "Check",
    "Command",
    "Environment",
    "Evidence",
    "Fault",
    "Grade",
    "Grader",
    "GraderSpec",
    "Message",
    "NoVerdict",
    "Profile",
    "Reader",
    "Reply",
    "Request",
    "Settings",
    "Step",
    "Stop",
    "Suite",
    "Task",
    "Text",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolProfile",
    "ToolResult",
    "ToolSpec",
    "ToolUse",
    "Transcript",
    "Tree",
    "WorkspaceError",
    "read_text",
    "tool",
]
