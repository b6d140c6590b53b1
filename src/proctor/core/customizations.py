"""What a variant gives its agent beside the task: instructions, skills and MCP servers."""

import hashlib
from typing import Any, Literal

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from proctor.core.trees import Blob, Tree
from proctor.core.userfiles import read_text
from proctor.core.values import Value

Customization = Literal["instructions", "skills", "mcp_servers"]
CUSTOMIZATIONS: tuple[Customization, ...] = ("instructions", "skills", "mcp_servers")
SKILL_FILE = "SKILL.md"


class Instructions(Value):
    """The text of a variant's instruction files. The run keeps it, so the files may be edited while it goes on."""

    name: str
    text: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @model_serializer(mode="wrap")
    def _by_content(self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        return self.digest if (info.context or {}).get("by_content") else serialise(self)


class Skill(Value):
    """An Agent Skill: a folder with a SKILL.md."""

    name: str
    description: str
    files: Tree
    """The skill's files, without its evals."""
    is_tested: bool = Field(default=False, exclude_if=lambda is_tested: not is_tested)
    """Whether the suite tests it. Only the trials of its own tasks are then given it."""

    @model_serializer(mode="wrap")
    def _by_content(self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        return f"{self.name} {self.files.digest}" if (info.context or {}).get("by_content") else serialise(self)

    def contents(self) -> dict[str, Blob]:
        """Return the skill's files by relative path.

        SKILL.md loses any byte-order mark, which would hide its front matter from agents.
        """
        return dict(self.files.files()) | {SKILL_FILE: Blob(read_text(self.files.root / SKILL_FILE).encode())}


class RemoteServer(Value):
    """The address of an MCP server on HTTP."""

    url: str
    transport: Literal["streamable-http", "sse"]
    headers: dict[str, str] = {}
    """Headers for each request. They may refer to the host variables that the task is allowed."""


class McpServer(Value):
    """An MCP server: a command that runs in the agent's sandbox over stdio, or a remote server."""

    command: tuple[str, ...]
    """The command line, which is empty for a remote server."""
    remote: RemoteServer | None = Field(default=None, exclude_if=lambda remote: remote is None)
    variables: dict[str, str] = {}
    files: dict[str, Tree] = {}
    """The files and folders that are copied into the server's own folder, by their paths there."""
    file_words: tuple[int, ...] = ()
    """The positions in `command` of the words that are paths in that folder."""
