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
        "command": "proctor.agents.command:CommandAgent",
    },
)


def agent_for(variant: Variant) -> Agent:
    return AGENTS.load(variant.agent)(variant)
