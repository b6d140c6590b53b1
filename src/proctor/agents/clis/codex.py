"""Codex, through `codex exec`."""

import json
from pathlib import Path
from typing import ClassVar

from proctor.agents.base import Assignment
from proctor.agents.clis.base import Cli, CliOptions, Launch, LaunchContext, tools_of
from proctor.agents.clis.login import Login, secrets_in
from proctor.agents.processes import JsonLines, logged
from proctor.core.conversation import Usage
from proctor.core.errors import BadInput, Fault
from proctor.core.journal import CAVEAT
from proctor.core.profile import Profile, ToolProfile
from proctor.core.records import UNKNOWN_SPEND, Spend, Stop
from proctor.core.task import Task
from proctor.core.userfiles import read_json
from proctor.core.values import Json, UserPath
from proctor.core.variant import Variant
from proctor.sandboxes.base import Command

_PROFILE = Profile(
    tools={
        "apply_patch": ToolProfile(kind="edit", style="apply_patch", arguments={"patch": "input"}),
        "exec_command": ToolProfile(kind="shell", arguments={"command": "cmd"}),
        "exec": ToolProfile(kind="shell", arguments={"command": "input"}),
        **tools_of("other", "write_stdin wait update_plan view_image tool_search web_search"),
    },
    error_pattern=(
        r"\A(apply_patch verification failed|unsupported (custom tool )?call|failed to parse|Script failed)"
        r"|\A(.*\n){0,3}(Process exited with code|Exit code:) [1-9]"
    ),
)
_QUIET: Json = {
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "features.plugins": False,
    "features.apps": False,
    "features.unbounded_connection_retries": False,
}
_CAVEAT = (
    "Codex used a subscription login, which the agent could read. Usage came from the CLI and not the gateway, "
    "so there is no transcript, no price, and no limit but time."
)
_USAGE_SO_FAR = ".proctor/codex-usage.json"


class CodexOptions(CliOptions):
    login: UserPath | None = None
    """The folder that holds a subscription's `auth.json`. Codex then calls the model itself."""


class Codex(Cli):
    name = "codex"
    sessions = ".codex/sessions/*/*/*/rollout-*.jsonl"
    rehearsal_model = "gpt-5.5"
    instructions_file = ".codex/AGENTS.md"
    repo_files = ("AGENTS.override.md", "AGENTS.md")
    skills_folder = ".agents/skills"
    Options: ClassVar[type[CliOptions]] = CodexOptions
    options: CodexOptions
    model_use = "optional"

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self._login = Login(self.options.login / "auth.json", ".codex/auth.json") if self.options.login else None
        self._spend = UNKNOWN_SPEND
        if not self._login and not variant.model:
            raise BadInput(
                "the codex agent needs a model. Add --model provider/name, or sim/perfect for a simulated one."
            )
        if self._login and (variant.model or not self.options.cli_model):
            raise BadInput(
                "with a login, Codex calls the model itself. "
                "Name the model in cli_model, such as gpt-5.5, and leave `model` unset."
            )
        for limit in ("tools", "max_trial_tokens", "max_trial_cost", "require_edit") if self._login else ():
            if getattr(variant, limit):
                raise BadInput(
                    f"{limit} needs the gateway, which Codex bypasses when it uses a login. Remove {limit} or login."
                )

    @classmethod
    def secrets(cls, variant: Variant) -> list[str]:
        folder = variant.options.get("login")
        return secrets_in(read_json(Path(str(folder), "auth.json"))) if folder else []

    @classmethod
    def is_given_secrets(cls, variant: Variant) -> bool:
        return bool(variant.options.get("login")) or super().is_given_secrets(variant)

    def own_profile(self) -> Profile:
        return _PROFILE

    def check(self, task: Task) -> None:
        super().check(task)
        if self._login and (self.variant.network or task.environment.network) == "none":
            raise BadInput('with a login, Codex must reach OpenAI. Set network = ["chatgpt.com", "auth.openai.com"].')
        if self._login and any(extension.prompts_again for extension in task.extensions):
            raise BadInput(
                "with a login, the sandbox ends when Codex stops, so Codex cannot be prompted again. "
                "Set continuations = 0."
            )

    def reported_spend(self) -> Spend:
        return self._spend

    def launch(self, context: LaunchContext) -> Launch:
        return Launch(
            arguments=[
                *("exec", "--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"),
                f"--model={self.model_name}",
                *(f"--config={key}={json.dumps(value)}" for key, value in self._config(context).items()),
                *self.options.arguments,
                *(["resume", context.session.removesuffix(".jsonl")[-36:]] if context.session else []),
                "-",
            ],
            variables={"PROCTOR_TOKEN": context.endpoint.token},
            files={} if context.session else {_USAGE_SO_FAR: b"{}"},
            stdin=context.prompt,
        )

    def acp_launch(self, context: LaunchContext) -> Launch:
        variables = {
            "CODEX_CONFIG": json.dumps(self._config(context) | {"model": self.model_name}),
            "MODEL_PROVIDER": "proctor",
            "INITIAL_AGENT_MODE": "agent-full-access",
        }
        return Launch((), {**self.launch(context).variables, **variables})

    def _config(self, context: LaunchContext) -> Json:
        config = _QUIET | ({} if self.options.web else {"web_search": "disabled"})
        if self.thinking:
            config["model_reasoning_effort"] = "none" if self.thinking == "off" else self.thinking
        if not self._login:
            provider = {"name": "proctor", "base_url": f"{context.endpoint.url}/v1", "env_key": "PROCTOR_TOKEN"}
            config |= {"model_provider": "proctor", **{f"model_providers.proctor.{k}": v for k, v in provider.items()}}
        if self.variant.skills:
            config["features.omit_skill_descriptions"] = False
        # By default, it would not wait for a server, and would give the model no sign of its tools.
        given = context.mcp_settings(required=True, startup_timeout_sec=120, omit_tools_from=["deferred"])
        servers = given.get("mcpServers", {})
        return config | {f"mcp_servers.{name}.{key}": value for name in servers for key, value in servers[name].items()}

    async def converse(self, assignment: Assignment, command: Command, stdin: str) -> Stop:
        if not self._login:
            return await super().converse(assignment, command, stdin)
        assignment.gateway.note(CAVEAT, {"text": _CAVEAT})
        self._spend, last = UNKNOWN_SPEND, {}
        lines = JsonLines(lambda event: last.update({event.get("type"): event}))
        async with self._login.lent(assignment) as logs, logged(assignment, command, lines.write, logs) as running:
            stop = await running.finish(stdin.encode())
        if "turn.completed" not in last:
            # With no gateway to judge, a turn that did not end is taken for an outage and not for a failure.
            said = last.get("turn.failed", {}).get("error", {}).get("message") or stop.detail
            raise Fault(self._login.scrub_text(f"Codex did not complete its turn: {said}"))
        await self._count(assignment, last["turn.completed"].get("usage"))
        return Stop(reason=stop.reason, detail=self._login.scrub_text(stop.detail))

    async def _count(self, assignment: Assignment, totals: Json | None) -> None:
        """Work out this step's usage from Codex's totals, which span the conversation and include cached input."""
        home = assignment.sandbox.home
        if totals and totals.get("input_tokens"):
            before = json.loads(await home.read(_USAGE_SO_FAR) or b"{}")
            keys = ("input_tokens", "cached_input_tokens", "output_tokens")
            given, cached, output = (totals.get(key, 0) - before.get(key, 0) for key in keys)
            self._spend = Spend(usage=Usage(input=given - cached, cache_read=cached, output=output), cost_usd=None)
            await home.write(_USAGE_SO_FAR, json.dumps(totals).encode())
