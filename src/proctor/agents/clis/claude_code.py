"""Claude Code, in print mode."""

from collections.abc import Collection
from dataclasses import replace

from pydantic import Field

from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, CliOptions, Launch, LaunchContext, as_text, flag, tools_of
from proctor.agents.processes import JsonLines, logged
from proctor.core.customizations import Customization
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import Stop
from proctor.core.task import Task
from proctor.core.values import Json
from proctor.gateway.guards import TURN_LIMIT
from proctor.sandboxes.base import Command

_PATH = {"path": "file_path"}
_PROFILE = Profile(
    tools={
        "Read": ToolProfile(kind="read", arguments=_PATH),
        "Edit": ToolProfile(
            kind="edit", style="replace", arguments=_PATH | {"old_text": "old_string", "new_text": "new_string"}
        ),
        "Write": ToolProfile(kind="write", arguments=_PATH),
        "Bash": ToolProfile(kind="shell"),
        "NotebookEdit": ToolProfile(kind="edit", arguments={"path": "notebook_path"}),
        **tools_of("search", "Glob Grep"),
        **tools_of("other", "Agent Task TaskOutput TaskStop Skill TodoWrite ToolSearch WebFetch WebSearch"),
    },
    error_pattern=r"\A\s*<tool_use_error>",
)
_MCP_CONFIG = ".proctor/claude-mcp.json"
_EFFORTS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "max"}


class ClaudeCodeOptions(CliOptions):
    bare: bool = False
    """Start Claude Code with `--bare`. It then has fewer tools, and takes no instructions or skills."""
    subagent_turns: int | None = Field(default=None, ge=0)
    """Let a task's own turn limit count the main conversation alone, and allow this many calls on top."""


class ClaudeCode(Cli):
    Options = ClaudeCodeOptions
    options: ClaudeCodeOptions
    name = "claude-code"
    sessions = ".claude/projects/*/*.jsonl"
    rehearsal_model = "claude-sonnet-4-6"
    instructions_file = ".claude/CLAUDE.md"
    repo_files = ("CLAUDE.md", "AGENTS.md")
    skills_folder = ".claude/skills"

    def own_profile(self) -> Profile:
        return _PROFILE

    @property
    def takes(self) -> Collection[Customization]:
        return [name for name in super().takes if name == "mcp_servers" or not self.options.bare]

    def call_limit(self, task: Task) -> int | None:
        own = self._main_turns(task)
        return own + (self.options.subagent_turns or 0) if own else super().call_limit(task)

    def _main_turns(self, task: Task) -> int | None:
        """Return the limit that Claude Code keeps itself, as only it knows which calls are the main conversation's."""
        return None if self.variant.max_turns or self.options.subagent_turns is None else task.max_turns

    async def converse(self, assignment: Assignment, command: Command, stdin: str) -> Stop:
        if not (turns := self._main_turns(assignment.task)):
            return await super().converse(assignment, command, stdin)
        ending: Json = {}
        events = JsonLines(lambda event: ending.update(event if event.get("type") == "result" else {}))
        limited = replace(command, argv=[*command.argv, "--max-turns", str(turns)])
        async with logged(assignment, limited, events.write) as running:
            stop = await running.finish(stdin.encode())
        if ending.get("subtype") != "error_max_turns":
            return stop
        return Stop(
            reason=TURN_LIMIT, detail=f"{stop.detail or 'exit code 0'}: the main conversation had {turns} turns"
        )

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("--print", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"),
                *(["--bare"] if self.options.bare else []),
                *flag("--mcp-config", f"{context.home}/{_MCP_CONFIG}" if context.servers else None),
                *flag("--model", self.model_name),
                *flag("--tools", self.variant.tools),
                *flag("--disallowedTools", None if self.options.web else "WebSearch,WebFetch"),
                *flag("--effort", _EFFORTS.get(self.thinking or "")),
                *flag("--resume", context.session),
                *self.options.arguments,
            ],
            variables={
                "ANTHROPIC_BASE_URL": context.endpoint.url,
                "ANTHROPIC_API_KEY": context.endpoint.token,
                "IS_SANDBOX": "1",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "DISABLE_AUTOUPDATER": "1",
                **({"MAX_THINKING_TOKENS": "0"} if self.thinking == "off" else {}),
            },
            settings={_MCP_CONFIG: context.mcp_settings(alwaysLoad=True)},
            stdin=as_text(context.prompt),
        )

    def acp_launch(self, context: LaunchContext) -> Launch:
        launch = self.launch(context)
        return replace(launch, variables={**launch.variables, "ANTHROPIC_MODEL": self.model_name})
