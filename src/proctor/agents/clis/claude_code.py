"""Claude Code, in print mode."""

from dataclasses import replace

from proctor.agents.clis.base import Cli, Launch, LaunchContext, as_text, flag, tools_of
from proctor.core.profile import Profile, ToolProfile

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


class ClaudeCode(Cli):
    name = "claude-code"
    sessions = ".claude/projects/*/*.jsonl"
    rehearsal_model = "claude-sonnet-4-6"
    instructions_file = ".claude/CLAUDE.md"
    repo_files = ("CLAUDE.md", "AGENTS.md")
    skills_folder = ".claude/skills"

    def own_profile(self) -> Profile:
        return _PROFILE

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("--print", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"),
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
