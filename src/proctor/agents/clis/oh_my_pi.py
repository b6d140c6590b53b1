"""oh-my-pi, over RPC."""

from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import Field

from proctor.agents.base import Assignment
from proctor.agents.clis.base import CliOptions, Launch, LaunchContext, as_text, flag, tools_of
from proctor.agents.clis.rpc import RpcCli
from proctor.core.journal import noted_mcp_tools
from proctor.core.profile import Profile, ToolProfile
from proctor.core.values import Json

_CONFIG = ".omp/agent/config.yml"
_INTENT: Json = {"i": "Making the change"}
_EDITS = {
    "replace": ToolProfile(
        kind="edit", style="replace", arguments={"old_text": "old_string", "new_text": "new_string"}, fixed=_INTENT
    ),
    "apply_patch": ToolProfile(kind="edit", style="apply_patch", arguments={"patch": "input"}, fixed=_INTENT),
}
_ERRORS = (
    r"\A(Error\b|Could not find|Found \d+ (occurrences|matches)|No changes made|Validation failed|Failed to"
    r"|Tool \S+ not found|(Path|File) (.* )?not found|E[A-Z]{4,}: |Edit rejected|Edits to .* no change|Invalid )"
    r"|(?m:^Command (exited with code \d+|timed out))"
)


class OhMyPiOptions(CliOptions):
    edit_variant: Literal["replace", "patch", "hashline", "apply_patch"] | None = None
    """Which edit tool oh-my-pi offers. By default it chooses."""
    fuzzy: bool | None = None
    """Whether its edit tool accepts text that nearly matches."""
    fuzzy_threshold: float | None = Field(default=None, gt=0, le=1)
    """How similar a near match must be."""


class OhMyPi(RpcCli):
    name = "oh-my-pi"
    sessions = ".omp/agent/sessions/*/*.jsonl"
    instructions_file = ".omp/agent/AGENTS.md"
    repo_files = ("AGENTS.md",)
    skills_folder = ".omp/agent/skills"
    Options: ClassVar[type[CliOptions]] = OhMyPiOptions
    options: OhMyPiOptions

    def own_profile(self) -> Profile:
        tools = {
            "read": ToolProfile(kind="read", fixed=_INTENT),
            "edit": _EDITS.get(self.options.edit_variant or "", ToolProfile(kind="edit")),
            "write": ToolProfile(kind="write", fixed=_INTENT),
            "bash": ToolProfile(kind="shell", fixed=_INTENT),
            **tools_of("search", "grep glob find ls ast_grep"),
            **tools_of("other", "eval task todo hub lsp web_search browser"),
        }
        return Profile(tools=tools, error_pattern=_ERRORS)

    def awaited_mcp_tools(self, assignment: Assignment) -> int:
        # It gives its servers a quarter of a second, and then begins without them.
        return sum(map(len, noted_mcp_tools(assignment.journal.events()).values()))

    def launch(self, context: LaunchContext) -> Launch:
        options = self.options
        config: Json = {"startup": {"checkUpdate": False}, "disabledProviders": ["ollama", "llama.cpp", "lm-studio"]}
        if not options.web:
            config |= {tool: {"enabled": False} for tool in ("web_search", "fetch", "browser")}
        if context.servers:
            config["tools"] = {"xdevInlineDevices": ["mcp__*"]}
        edits = {
            "VARIANT": options.edit_variant,
            "FUZZY": None if options.fuzzy is None else int(options.fuzzy),
            "FUZZY_THRESHOLD": options.fuzzy_threshold,
        }
        return Launch(
            arguments=[
                *("--mode", "rpc", "--model", f"proctor/{self.model_name}", "--auto-approve", "--no-title", "--no-lsp"),
                *flag("--tools", self.variant.tools),
                *flag("--thinking", self.thinking),
                *flag("--resume", context.session),
                *options.arguments,
            ],
            variables={f"PI_EDIT_{key}": str(value) for key, value in edits.items() if value is not None},
            settings={
                ".omp/agent/models.yml": self.models(context),
                _CONFIG: config,
                ".omp/agent/mcp.json": context.mcp_settings(),
            },
            stdin=as_text(context.prompt),
        )

    def acp_launch(self, context: LaunchContext) -> Launch:
        launch = self.launch(context)
        config = launch.settings[_CONFIG] | {"modelRoles": {"default": f"proctor/{self.model_name}"}}
        return replace(launch, settings={**launch.settings, _CONFIG: config})
