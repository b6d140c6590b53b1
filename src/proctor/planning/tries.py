"""Checking that a variant and its tasks can have more than one try."""

from collections import defaultdict
from collections.abc import Sequence

from proctor.agents.base import Agent
from proctor.core.errors import BadInput
from proctor.core.task import Task
from proctor.core.text import some
from proctor.graders import grader_for


def refuse_impossible_tries(agent: Agent, tasks: Sequence[Task]) -> None:
    """Raise one `BadInput` with every reason why a variant cannot have the tries that it or its tasks ask for."""
    variant, affected = agent.variant, defaultdict(list)
    for task in tasks:
        if (variant.tries or task.tries) > 1 and (reason := _obstacle(agent, task)):
            affected[reason].append(task.id)
    if affected:
        reasons = "".join(f"\n  {reason} ({some(ids)})" for reason, ids in affected.items())
        raise BadInput(f"variant {variant.name} cannot have more than one try:{reasons}\nAdd --tries 1.")


def _obstacle(agent: Agent, task: Task) -> str | None:
    if agent.model_use != "never" and not agent.continues_conversations:
        return f"the {agent.variant.agent} agent cannot continue a conversation"
    if agent.variant.takeover:
        return "a handoff is judged by the outcome of a single try"
    if task.is_resumable:
        return "a scored task gives its own feedback"
    step, *later = task.steps
    if later:
        return "a batch, or a task of several steps, goes on with its next step"
    if any(grader_for(spec).runs_in(step) == "agent_sandbox" for spec in step.graders):
        return "grading in the agent's own sandbox would leave the hidden tests there"
    return None
