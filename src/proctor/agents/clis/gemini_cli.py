"""Gemini CLI, without its terminal interface."""

from dataclasses import replace

from proctor.agents.clis.base import Cli, Launch, LaunchContext, as_text, flag, tools_of
from proctor.core.errors import BadInput
from proctor.core.profile import Profile, ToolProfile
from proctor.core.task import Task
from proctor.core.values import Json

_PATH = {"path": "file_path"}
_WEB_TOOLS = "google_web_search web_fetch"
_PROFILE = Profile(
    tools={
        "read_file": ToolProfile(kind="read", arguments=_PATH),
        "replace": ToolProfile(
            kind="edit",
            style="replace",
            arguments=_PATH | {"old_text": "old_string", "new_text": "new_string"},
            fixed={"instruction": "Make the change that the task asks for."},
        ),
        "write_file": ToolProfile(kind="write", arguments=_PATH),
        "run_shell_command": ToolProfile(kind="shell"),
        **tools_of("search", "list_directory glob grep_search"),
        **tools_of("other", f"read_many_files write_todos activate_skill invoke_agent {_WEB_TOOLS}"),
    },
    error_pattern=r'\A\{"error":|(?m:^Exit Code: [1-9])',
)
_MAX_STDIN = 8 << 20


class GeminiCli(Cli):
    name = "gemini-cli"
    sessions = ".gemini/tmp/*/chats/session-*.json*"
    rehearsal_model = "gemini-2.5-pro"
    instructions_file = ".gemini/GEMINI.md"
    repo_files = ("GEMINI.md",)
    skills_folder = ".gemini/skills"

    def own_profile(self) -> Profile:
        return _PROFILE

    def check(self, task: Task) -> None:
        super().check(task)
        if any(len(step.prompt.encode()) > _MAX_STDIN for step in task.steps):
            raise BadInput(f"task {task.id!r}: Gemini CLI would cut its prompt at 8 MiB. Shorten it, or --exclude it.")

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("--output-format", "stream-json", "--approval-mode", "yolo", "--skip-trust"),
                *flag("--model", self.model_name),
                *flag("--resume", context.session and "latest"),
                *self.options.arguments,
            ],
            variables={
                "GOOGLE_GEMINI_BASE_URL": context.endpoint.url,
                "GEMINI_API_KEY": context.endpoint.token,
                "GEMINI_CLI_NO_RELAUNCH": "true",
            },
            settings={".gemini/settings.json": self._settings() | context.mcp_settings()},
            stdin=as_text(context.prompt),
        )

    def acp_launch(self, context: LaunchContext) -> Launch:
        launch = self.launch(context)
        flags = {"GEMINI_MODEL": self.model_name, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return replace(launch, variables={**launch.variables, **flags})

    def _settings(self) -> Json:
        settings: Json = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {} if self.options.web else {"exclude": _WEB_TOOLS.split()},
        }
        if self.variant.tools is not None:
            settings["tools"]["core"] = self.variant.tools
        return settings
