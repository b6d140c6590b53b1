"""The agents, one module each."""

from proctor.agents.base import Agent
from proctor.core.plugins import Registry
from proctor.core.variant import Variant

__all__ = ["AGENTS", "Agent", "agent_for"]

AGENTS: Registry[type[Agent]] = Registry(
    "agent",
    "agents",
    {
        "builtin": "proctor.agents.builtin:Builtin",
        "oracle": "proctor.agents.controls:Oracle",
        "noop": "proctor.agents.controls:Noop",
        "predictions": "proctor.suites.swe_bench.predictions:Predictions",
        "command": "proctor.agents.command:CommandAgent",
        "acp": "proctor.agents.acp:AcpAgent",
        "claude-code": "proctor.agents.clis.claude_code:ClaudeCode",
        "codex": "proctor.agents.clis.codex:Codex",
        "gemini-cli": "proctor.agents.clis.gemini_cli:GeminiCli",
        "pi": "proctor.agents.clis.pi:Pi",
        "oh-my-pi": "proctor.agents.clis.oh_my_pi:OhMyPi",
        "opencode": "proctor.agents.clis.opencode:Opencode",
        "mini-swe-agent": "proctor.agents.clis.mini_swe_agent:MiniSweAgent",
        "ouroboros": "proctor.agents.ouroboros:Ouroboros",
    },
)


def agent_for(variant: Variant) -> Agent:
    return AGENTS.load(variant.agent)(variant)
