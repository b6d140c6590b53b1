"""opencode, through `opencode run`."""

from dataclasses import replace

from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, Launch, LaunchContext, flag, tools_of
from proctor.core.journal import CAVEAT
from proctor.core.profile import Profile, ToolProfile
from proctor.core.values import Json
from proctor.sandboxes.base import Command

_PATH = {"path": "filePath"}
_WEB_TOOLS = "webfetch websearch codesearch"
_PROFILE = Profile(
    tools={
        "read": ToolProfile(kind="read", arguments=_PATH),
        "edit": ToolProfile(
            kind="edit", style="replace", arguments=_PATH | {"old_text": "oldString", "new_text": "newString"}
        ),
        "apply_patch": ToolProfile(kind="edit", style="apply_patch", arguments={"patch": "patchText"}),
        "write": ToolProfile(kind="write", arguments=_PATH),
        "bash": ToolProfile(kind="shell"),
        **tools_of("search", "glob grep"),
        **tools_of("other", f"task skill todowrite {_WEB_TOOLS}"),
    },
    error_pattern=(
        r"\A(Error:|File (.* )?not found|Could not find oldString|Found multiple matches|No changes to apply"
        r"|The \S+ tool was called with invalid|The arguments provided to the tool are invalid"
        r"|apply_patch verification failed|ripgrep execution failed)"
    ),
)
_CONFIG = ".proctor/opencode.json"
_SWITCHED_OFF = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
_NO_RIPGREP = "The sandbox has no ripgrep, which opencode's skill, grep and glob tools need. Install `rg` there."


class Opencode(Cli):
    name = "opencode"
    sessions = ".local/share/opencode/opencode.db*"
    instructions_file = ".config/opencode/AGENTS.md"
    repo_files = ("AGENTS.md", "CLAUDE.md")
    skills_folder = ".config/opencode/skills"

    def own_profile(self) -> Profile:
        return _PROFILE

    async def prepare(self, assignment: Assignment) -> None:
        await super().prepare(assignment)
        if (await assignment.sandbox.run(Command(("sh", "-c", "command -v rg")))).exit_code:
            assignment.gateway.note(CAVEAT, {"text": _NO_RIPGREP})

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("run", "--format", "json", "--auto", "--pure", "--title", "Task"),
                *flag("--model", f"proctor/{self.model_name}"),
                *(["--continue"] if context.session else []),
                *self.options.arguments,
            ],
            variables={
                "OPENCODE_CONFIG": f"{context.home}/{_CONFIG}",
                **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF},
            },
            settings={_CONFIG: self._config(context)},
            stdin=context.prompt,
        )

    def acp_launch(self, context: LaunchContext) -> Launch:
        # It would otherwise ask the model for a title.
        config = self._config(context) | {"agent": {"title": {"disable": True}}}
        return replace(self.launch(context), settings={_CONFIG: config})

    def _config(self, context: LaunchContext) -> Json:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{context.endpoint.url}/v1", "apiKey": context.endpoint.token},
            "models": {self.model_name: {"reasoning": self.thinking is not None}},
        }
        return {
            "autoupdate": False,
            "model": f"proctor/{self.model_name}",
            "share": "disabled",
            "enabled_providers": ["proctor"],
            "provider": {"proctor": provider},
            "mcp": {name: {"type": "local", "command": list(c.argv)} for name, c in context.servers.items()},
            "permission": {} if self.options.web else dict.fromkeys(_WEB_TOOLS.split(), "deny"),
        }
