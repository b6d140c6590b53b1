"""The tasks of a new request that cannot run: they are refused together, or left out and named."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from proctor.agents import agent_for
from proctor.agents.mcp.servers import require_library
from proctor.core.errors import BadInput
from proctor.core.task import Task
from proctor.core.variant import Variant
from proctor.planning.loading import LoadedSuite


def tasks_to_leave_out(loaded: LoadedSuite, assigned: Sequence[tuple[Variant, Sequence[Task]]]) -> dict[str, str]:
    """Return the tasks that cannot run, each with its reason. Without `skip_refused`, raise `BadInput` for them."""
    if loaded.suite.counts_unusable:
        # Its published figure is out of all tasks, so leaving one out would raise it.
        return {}
    problems: dict[str, str] = {}
    for variant, tasks in assigned:
        problems |= {task.id: why for task in tasks if (why := task.problem or _beyond_agent(task, variant))}
    others = {task.id for _, tasks in assigned for task in tasks} - problems.keys()
    if problems and not others:
        raise BadInput(_listed(problems))
    if problems and not loaded.settings.skip_refused:
        total = len(problems) + len(others)
        raise BadInput(
            f"{len(problems):,} of {total:,} tasks cannot run:\n{_listed(problems)}\n"
            f"To run the other {len(others):,}, add --skip-refused."
        )
    return problems


def _beyond_agent(task: Task, variant: Variant) -> str | None:
    """Return why an agent cannot take a task's MCP servers or skills, or None. One without a model needs neither."""
    given = {"mcp_servers": task.mcp_servers, "skills": task.skills_folder}
    if not any(given.values()) or (agent := agent_for(variant)).model_use == "never":
        return None
    if task.mcp_servers:
        require_library()
    lacking = " or ".join(key for key, value in given.items() if value and key not in agent.takes)
    return f"the {variant.agent} agent cannot take the task's {lacking}. Choose another agent." if lacking else None


def _listed(problems: Mapping[str, str]) -> str:
    """Return a line for each reason, with all the tasks that have it."""
    names = defaultdict(list)
    for name, why in problems.items():
        names[why].append(name)
    return "\n".join(f"{'tasks' if own[1:] else 'task'} {', '.join(own)}: {why}" for why, own in names.items())
