"""pi, over RPC."""

from proctor.agents.clis.base import Launch, LaunchContext, as_text, flag, tools_of
from proctor.agents.clis.rpc import RpcCli
from proctor.core.profile import Profile, ToolProfile

_PROFILE = Profile(
    tools={
        "read": ToolProfile(kind="read"),
        "edit": ToolProfile(
            kind="edit", style="replace", arguments={"old_text": "edits[].oldText", "new_text": "edits[].newText"}
        ),
        "write": ToolProfile(kind="write"),
        "bash": ToolProfile(kind="shell"),
        **tools_of("search", "grep find ls"),
    },
    error_pattern=(
        r"\A(Could not (find|edit)|Found \d+ occurrences|No changes made|Validation failed|Tool \S+ not found"
        r"|E[A-Z]{4,}: |Offset \d+ is beyond|Path not found|edits\[\d+\]|Edit tool input is invalid|oldText must)"
        r"|Command (exited with code \d+|timed out after \d+ seconds)\s*\Z"
    ),
)


class Pi(RpcCli):
    name = "pi"
    sessions = ".pi/agent/sessions/*/*.jsonl"
    instructions_file = ".pi/agent/AGENTS.md"
    repo_files = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
    skills_folder = ".pi/agent/skills"

    def own_profile(self) -> Profile:
        return _PROFILE

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("--mode", "rpc", "--provider", "proctor", "--model", self.model_name),
                *flag("--tools", self.variant.tools),
                *flag("--thinking", self.thinking),
                *flag("--session", context.session),
                *self.options.arguments,
            ],
            variables={"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
            settings={
                ".pi/agent/models.json": self.models(context),
                # By default, it would name a server and none of its tools.
                ".pi/agent/mcp.json": context.mcp_settings(exposure="direct"),
            },
            stdin=as_text(context.prompt),
        )
